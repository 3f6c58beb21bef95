//! The parallel tracer and the polled world under loom. `scripts/external/models` runs them.

#![cfg(loom)]

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use gleaner_core::sync::model::{UnsafeCell, check, modelled, race, spawn};
use gleaner_core::sync::{Condvar, Mutex, yield_now};
use gleaner_core::trace::{Job, ParallelTracer, Tracer, WorkGang, Worklist};
use gleaner_core::world::{Member, World};

/// Loom fails the check if two uses of it are not ordered.
#[derive(Default)]
struct Guarded(UnsafeCell<usize>);

// SAFETY: loom runs one thread at a time, and fails the check if two uses of the cell are not ordered.
unsafe impl Sync for Guarded {}

impl Guarded {
    fn add(&self, amount: usize) -> usize {
        // SAFETY: loom does not switch threads inside this closure, so nothing else uses the count meanwhile.
        self.0.with_mut(|count| unsafe {
            *count += amount;
            *count
        })
    }
}

/// Visits a binary tree a node at a time. A worker writes to each task that it queues, as with a copy.
struct Tree {
    nodes: Vec<Guarded>,
}

/// Over all executions.
static DONE_BY_HELPERS: AtomicUsize = AtomicUsize::new(0);

impl Job for Tree {
    type Root = usize;
    type Task = usize;
    type Worker = usize;

    fn new_worker(&self, index: usize) -> usize {
        index
    }

    fn trace_root(&self, node: usize, _: &mut usize, tasks: &mut Worklist<usize>) {
        self.nodes[node].add(1);
        tasks.push(node);
    }

    /// It makes no progress alone, so that the gang is called.
    fn trace_tasks<const SHARED: bool>(&self, worker: &mut usize, tasks: &mut Worklist<usize>, _: usize) {
        if let Some(node) = SHARED.then(|| tasks.pop()).flatten() {
            DONE_BY_HELPERS.fetch_add(usize::from(*worker > 0), Relaxed);
            assert_eq!(self.nodes[node].add(1), 2, "a task was done twice");
            (2 * node + 2..self.nodes.len().min(2 * node + 4))
                .for_each(|child| self.trace_root(child, worker, tasks));
        }
    }
}

fn trace(workers: usize, nodes: usize, stop_at: Option<usize>) {
    let tree = Tree { nodes: (0..nodes).map(|_| Guarded::default()).collect() };
    modelled(|| {
        let mut tracer = ParallelTracer::new(Arc::new(WorkGang::new(workers)));
        tracer.prepare(&tree);
        (0..2).for_each(|root| tracer.add_root(root));
        let mut asked = 0;
        let finished = tracer.trace_until(&tree, &mut || {
            asked += 1;
            stop_at.is_some_and(|limit| asked >= limit)
        });
        assert!(finished || stop_at.is_some());
        while !tracer.leader().1.is_empty() {
            let (worker, tasks) = tracer.leader();
            tree.trace_tasks::<true>(worker, tasks, 1);
        }
        assert!(tree.nodes.iter().all(|node| node.add(0) == 2), "a task was lost");
        tracer.release(&mut |_, _| {});
    });
}

#[test]
fn two_workers_do_each_task_once_and_end() {
    check(3, || trace(2, 6, None));
    assert!(DONE_BY_HELPERS.load(Relaxed) > 0);
}

#[test]
fn three_workers_do_each_task_once_and_end() {
    check(1, || trace(3, 6, None));
}

#[test]
fn a_stopped_trace_loses_no_task() {
    // The leader asks 16 times before it calls the gang.
    check(2, || trace(2, 6, Some(19)));
}

fn world() -> World<Guarded> {
    World::new(Duration::from_secs(3600), Arc::new(WorkGang::new(1)))
}

/// Uses every thread's data, as a pause does.
fn pause(world: &World<Guarded>, leader: &Member<Guarded>) -> bool {
    world.stop(leader).map(|stopped| stopped.members().iter().for_each(|member| _ = member.add(1))).is_some()
}

#[test]
fn a_thread_that_only_polls_is_stopped() {
    check(3, || {
        let world = world();
        let [leader, other] = [(); 2].map(|()| world.attach(Guarded::default()));
        let lead = || {
            assert!(pause(&world, &leader) && pause(&world, &leader));
            world.detach(&leader);
        };
        let poll = &mut || {
            while other.add(0) < 2 {
                if other.poll_flag().load(Relaxed) { world.safepoint(&other) } else { yield_now() }
            }
        };
        race(lead, [poll]);
    });
}

/// The leader waits for help here, which the real one never does, so that a lost wake-up cannot pass.
#[test]
fn a_stopped_thread_helps_or_leaves_its_place_to_a_sleeper() {
    check(2, || {
        modelled(|| {
            let gang = Arc::new(WorkGang::new(2));
            let world = Arc::new(World::new(Duration::from_secs(3600), Arc::clone(&gang)));
            let [leader, other] = [(); 2].map(|()| world.attach(Guarded::default()));
            let (its_world, itself) = (Arc::clone(&world), Arc::clone(&other));
            let poller = spawn(c"poller", move || {
                while itself.add(0) == 0 {
                    if itself.poll_flag().load(Relaxed) { its_world.safepoint(&itself) } else { yield_now() }
                }
                assert_eq!(itself.add(0), 2, "it ran before the pause was over");
            });

            let stopped = world.stop(&leader).expect("no other thread leads");
            let (is_taken, taken) = (Mutex::new(false), Condvar::default());
            let help = |index| {
                assert_eq!(other.add(index), 1, "the place was taken twice");
                *is_taken.lock() = true;
                taken.notify_one();
            };
            gang.run(&help, || {
                let mut is_taken = is_taken.lock();
                while !*is_taken {
                    is_taken = taken.wait(is_taken);
                }
            });
            other.add(1);
            drop(stopped);
            poller.expect("it is inside the model").join();
        });
    });
}

#[test]
fn a_thread_that_attaches_between_two_pauses_is_stopped() {
    check(3, || {
        let (world, is_over) = (world(), AtomicBool::new(false));
        let leader = world.attach(Guarded::default());
        let lead = || {
            assert!(pause(&world, &leader) && pause(&world, &leader));
            is_over.store(true, Relaxed);
            world.detach(&leader);
        };
        let arrive = &mut || {
            let other = world.attach(Guarded::default());
            while !is_over.load(Relaxed) {
                if other.poll_flag().load(Relaxed) { world.safepoint(&other) } else { yield_now() }
            }
        };
        race(lead, [arrive]);
    });
}

#[test]
fn threads_that_lead_park_and_attach_never_overlap_a_pause() {
    check(2, || {
        let world = world();
        let [first, second] = [(); 2].map(|()| world.attach(Guarded::default()));
        let lead = || {
            pause(&world, &first);
            first.add(1);
            world.detach(&first);
        };
        let park = &mut || {
            world.park(Some(&second));
            world.unpark(&second);
            second.add(1);
            world.detach(&second);
        };
        let arrive = &mut || {
            let third = world.attach(Guarded::default());
            third.add(1);
            pause(&world, &third);
            world.detach(&third);
        };
        race(lead, [park, arrive]);
    });
}

#[test]
fn a_background_thread_pauses_only_while_the_mutator_is_parked() {
    check(4, || {
        let world = world();
        let mutator = world.attach(Guarded::default());
        let block = || {
            world.park(Some(&mutator));
            world.unpark(&mutator);
            mutator.add(1);
            pause(&world, &mutator);
            world.detach(&mutator);
        };
        let background = &mut || {
            if !world.try_unpark() {
                return;
            }
            if let Some(stopped) = world.stop_if_alone() {
                stopped.members().iter().for_each(|member| _ = member.add(1));
            }
            world.park(None);
        };
        race(block, [background]);
    });
}
