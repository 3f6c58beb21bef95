//! The collector's threads must not show: not in a fork, a sandbox, a namespace or a listener.

use std::os::unix::process::ExitStatusExt;
use std::sync::{Arc, Barrier, Mutex};
use std::thread;

use gleaner::observe::{Cause, Event, Listener};
use gleaner::{Heap, Request};

use crate::{alone, assert_intact, big_lists, eventually, forked, options, replace_lists, status, with};

#[test]
fn the_child_of_a_plain_fork_works_whatever_the_heap_was_doing() {
    alone(|| {
        with(options(), |m| {
            let mut lists = big_lists(m);
            for round in 0..12 {
                replace_lists(m, &mut lists, 300 + 37 * round);
                if round % 2 == 0 {
                    m.collect(Request::Concurrent);
                }
                let child = forked(|| {
                    replace_lists(m, &mut lists, 2500);
                    assert_intact(m, &lists);
                    assert!(status("Threads") > 1, "the child started no thread of its own");
                });
                assert!(child.success(), "round {round}: {child}");
            }
            assert_intact(m, &lists);
        });
    });
}

#[test]
fn a_plain_fork_forgets_a_thread_that_is_blocking_and_names_the_remedy_for_one_that_is_not() {
    let Some(messages) = alone(|| {
        for is_blocking in [true, false] {
            let (heap, meeting) = (Heap::new_shared(options()).unwrap(), Barrier::new(2));
            let meet_twice = || (0..2).for_each(|_| _ = meeting.wait());
            thread::scope(|scope| {
                scope.spawn(|| {
                    heap.attach(|m| {
                        m.alloc(1_u64);
                        if is_blocking { m.blocking(meet_twice) } else { meet_twice() }
                    })
                });
                meeting.wait();
                let child = heap.attach(|m| forked(|| m.collect(Request::Full))).unwrap();
                meeting.wait();
                assert_eq!(
                    (child.success(), child.signal()),
                    (is_blocking, (!is_blocking).then_some(libc::SIGABRT))
                );
            });
        }
    }) else {
        return;
    };
    assert_eq!(messages.matches("Mutator::fork").count(), 1, "{messages}");
}

#[test]
fn the_child_of_a_fork_forgets_that_another_thread_was_holding_destructors_off() {
    alone(|| {
        let (heap, step) = (Heap::new_shared(options()).unwrap(), std::sync::Barrier::new(2));
        let (witness, mut status) = (std::sync::Arc::new(()), 0);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                heap.attach(|m| m.without_destructors(|m| m.blocking(|| [step.wait(), step.wait()])))
            });
            step.wait();
            // SAFETY: the child uses only the heap, and never returns.
            heap.attach(|m| unsafe {
                let child = m.fork().unwrap();
                if child == 0 {
                    m.alloc(witness.clone());
                    m.collect(gleaner::Request::Young);
                    libc::_exit((std::sync::Arc::strong_count(&witness) != 1).into());
                }
                libc::waitpid(child.cast_signed(), &mut status, 0);
            })
            .unwrap();
            step.wait();
        });
        assert_eq!(status, 0);
    });
}

/// Adds a filter that kills the process for any of these system calls.
fn forbid(calls: &[libc::c_long]) {
    let rule = |code: u32, skip: u8, k: u32| libc::sock_filter { code: code as u16, jt: 0, jf: skip, k };
    let mut rules = vec![rule(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0)];
    for &call in calls {
        rules.push(rule(libc::BPF_JMP | libc::BPF_JEQ, 1, call as u32));
        rules.push(rule(libc::BPF_RET, 0, libc::SECCOMP_RET_KILL_PROCESS));
    }
    rules.push(rule(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW));
    let program = libc::sock_fprog { len: rules.len() as u16, filter: rules.as_mut_ptr() };
    // SAFETY: the kernel copies the program, which is valid during the call.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program), 0);
    }
}

#[test]
fn a_sandbox_may_forbid_threads_and_files_before_or_after_a_heap_is_made() {
    alone(|| {
        let earlier = Heap::new(options()).unwrap();
        forbid(&[libc::SYS_clone, libc::SYS_clone3, libc::SYS_openat]);
        for heap in [earlier, Heap::new(gleaner::Options::new()).unwrap()] {
            heap.attach(|m| {
                let lists = big_lists(m);
                assert_intact(m, &lists);
            })
            .unwrap();
            assert!(heap.statistics().marking_cycles > 0);
        }
    });
}

#[test]
fn unshare_and_setgid_work_in_the_middle_of_a_cycle() {
    alone(|| {
        // SAFETY: this flag needs no privilege and changes nothing, but fails in a process with threads.
        let unshare = || unsafe { libc::unshare(libc::CLONE_THREAD) };
        let without_a_heap = unshare();
        with(options(), |m| {
            let mut lists = big_lists(m);
            for _ in 0..10 {
                m.collect(Request::Concurrent);
                assert!(status("Threads") > 1);
                // SAFETY: the group stays the same.
                assert_eq!((unsafe { libc::setgid(libc::getgid()) }, unshare()), (0, without_a_heap));
                replace_lists(m, &mut lists, 500);
            }
            assert_intact(m, &lists);
        });
    });
}

/// Notes each collection's start and end, and checks which thread it is called on.
struct Watcher {
    thread: thread::ThreadId,
    heard: Arc<Mutex<Vec<(u64, Cause)>>>,
}

impl Listener for Watcher {
    fn event(&self, event: &Event<'_>) {
        assert_eq!(thread::current().id(), self.thread, "{event:?}");
        match *event {
            Event::CollectionStarted { number, cause, .. } => {
                self.heard.lock().unwrap().push((number, cause))
            }
            Event::CollectionEnded(it) => self.heard.lock().unwrap().push((it.number, it.cause)),
            _ => {}
        }
    }

    fn wants_object_events(&self) -> bool {
        true
    }
}

#[test]
fn a_program_with_one_thread_hears_every_event_on_that_thread() {
    alone(|| {
        let heard = Arc::new(Mutex::new(Vec::new()));
        let watcher = Watcher { thread: thread::current().id(), heard: Arc::clone(&heard) };
        with(options().listener(watcher), |m| {
            let _lists = big_lists(m);
            m.collect(Request::Full);
            let (heap, before) = (m.heap().clone(), m.heap().statistics().collections);
            m.blocking(|| {
                let _as_a_prompt_holds_stdout = heard.lock().unwrap();
                eventually(|| heap.statistics().collections >= before + 2);
            });
            let heard = heard.lock().unwrap();
            assert!(
                heard
                    .iter()
                    .map(|&(number, _)| number)
                    .take(2 * before as usize + 3)
                    .eq((2..2 * before + 5).map(|at| at / 2))
            );
            assert_eq!(heard[2 * before as usize].1, Cause::Idle);
        });
    });
}

#[link(name = "m")]
unsafe extern "C" {
    safe fn feclearexcept(flags: i32) -> i32;
    safe fn fetestexcept(flags: i32) -> i32;
    #[cfg(target_env = "gnu")]
    safe fn feenableexcept(flags: i32) -> i32;
}

#[test]
fn floating_point_flags_and_traps_are_left_alone() {
    const ALL: i32 = if cfg!(target_arch = "x86_64") { 0x3d } else { 0x1f };
    alone(|| {
        let file = std::env::temp_dir().join(format!("gleaner-floats-{}", std::process::id()));
        feclearexcept(ALL);
        // musl has no way to ask for traps.
        #[cfg(target_env = "gnu")]
        feenableexcept(ALL);
        for workers in [1, 2] {
            let options = options().workers(workers).apply("heap=0.1g,log=details,record=/dev/null").unwrap();
            with(options, |m| {
                let _lists = big_lists(m);
                m.idle(std::time::Duration::from_secs(100));
                m.write_snapshot(&file).unwrap();
                assert!(m.reserve(90 * crate::MIB).unwrap_err().to_string().contains("out of memory"));
                assert!(m.heap().statistics().collections > 0);
            });
        }
        assert_eq!(fetestexcept(ALL), 0);
        std::fs::remove_file(file).unwrap();
    });
}
