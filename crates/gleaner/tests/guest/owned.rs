//! Dead objects do not use up the process's memory or its files.

use std::cell::RefCell;
use std::fs::File;

use gleaner::{Leaf, Lock};

use crate::*;

/// Runs `step` on a heap with no limit, and returns the most memory that the process ever had.
fn peak_mib(options: Options, steps: usize, mut step: impl FnMut(&mut Mutator, usize)) -> usize {
    with(options, |m| {
        for count in 0..steps {
            step(m, count);
            m.safepoint().unwrap();
            assert!(count % 64 != 0 || status_mib("VmRSS") < 1000, "it has run away");
        }
    });
    status_mib("VmHWM")
}

/// Left to itself, eden would grow with the time that pauses take.
fn fixed_eden() -> Options {
    options().eden(gleaner::Bytes::mib(4))
}

#[test]
fn strings_that_die_at_once_do_not_pile_up() {
    alone(|| {
        let step = |m: &mut Mutator, _| _ = m.alloc("x".repeat(32 << 10));
        let most = peak_mib(fixed_eden(), 10_000, step);
        assert!(most < 64, "{most} MiB");
        peak_mib(options(), 100_000, step);
    });
}

#[test]
fn memory_that_no_trace_can_see_does_not_pile_up() {
    alone(|| {
        let mut recent = None;
        let most = peak_mib(fixed_eden(), 20_000, |m, count| {
            let cell = m.alloc(RefCell::new(Vec::new()));
            cell.borrow_mut().resize(128 << 10, 1_u8);
            // Every other one lives long enough to grow old.
            let recent = recent.get_or_insert_with(|| m.root([None::<Gc<RefCell<Vec<u8>>>>; 400]));
            recent.get_mut(m)[count / 2 % 400] = Some(cell);
        });
        assert!(most < 400, "{most} MiB");
    });
}

#[test]
fn huge_values_that_no_trace_can_see_do_not_pile_up() {
    alone(|| {
        let most = peak_mib(fixed_eden(), 40, |m, _| _ = m.alloc(Leaf(vec![1_f32; 10 << 20])));
        assert!(most < 600, "{most} MiB");
    });
}

fn open() -> File {
    File::open("/dev/null").expect("a descriptor is free")
}

#[test]
fn files_that_die_young_or_old_are_closed_in_time() {
    alone(|| {
        limits::set(libc::RLIMIT_NOFILE, 1024);
        for live in [1, 300, 900] {
            with(options(), |m| {
                let mut recent = m.root(vec![None::<Gc<Leaf<File>>>; live]);
                for count in 0..100_000 {
                    recent.get_mut(m)[count % live] = Some(m.alloc(Leaf(open())));
                    m.safepoint().unwrap();
                }
            });
        }
        with(options(), |m| {
            for _ in 0..2000 {
                let files = m.alloc(Lock::new(Vec::new()));
                (0..10).for_each(|_| files.write(m).push(open()));
                m.safepoint().unwrap();
            }
        });
    });
}

#[test]
fn resources_that_are_not_files_bring_no_collection_for_the_files_of_others() {
    alone(|| {
        limits::set(libc::RLIMIT_NOFILE, 1024);
        let _others: Vec<File> = (0..900).map(|_| open()).collect();
        with(options(), |m| {
            let shared = std::rc::Rc::new(());
            for _ in 0..20_000 {
                m.alloc(shared.clone());
                m.safepoint().unwrap();
            }
            let statistics = m.heap().statistics();
            assert!(statistics.full_collections <= 1 && statistics.collections < 20, "{statistics:?}");
        });
    });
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
