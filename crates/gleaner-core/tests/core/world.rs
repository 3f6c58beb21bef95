use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use gleaner_core::trace::WorkGang;
use gleaner_core::world::World;

fn world_with_gang<T>(workers: usize) -> (World<T>, Arc<WorkGang>) {
    let gang = Arc::new(WorkGang::new(workers));
    (World::new(Duration::from_secs(600), Arc::clone(&gang)), gang)
}

#[test]
fn no_thread_runs_while_the_world_is_stopped() {
    let (world, gang) = world_with_gang::<AtomicUsize>(3);
    let pauses = AtomicUsize::new(0);
    thread::scope(|scope| {
        for seed in 0..6 {
            let (world, gang, pauses) = (&world, &gang, &pauses);
            scope.spawn(move || {
                let mut random = fastrand::Rng::with_seed(seed);
                for _ in 0..20 {
                    // Odd while the thread is between safepoints.
                    let me = world.attach(AtomicUsize::new(0));
                    for _ in 0..100 {
                        me.fetch_add(1, Relaxed);
                        thread::yield_now();
                        me.fetch_add(1, Relaxed);
                        match random.u8(..10) {
                            0 => {
                                world.park(Some(&me));
                                thread::yield_now();
                                world.unpark(&me);
                            }
                            1 => {
                                let Some(stopped) = world.stop(&me) else { continue };
                                let counts = || {
                                    stopped
                                        .members()
                                        .iter()
                                        .map(|each| each.load(Relaxed))
                                        .collect::<Vec<_>>()
                                };
                                let before = counts();
                                let helpers = Mutex::new(Vec::new());
                                gang.run(&|index| helpers.lock().unwrap().push(index), thread::yield_now);
                                let helpers = helpers.into_inner().unwrap();
                                assert!(matches!(helpers[..], [] | [1 | 2] | [1, 2] | [2, 1]), "{helpers:?}");
                                assert!(before.iter().all(|count| count % 2 == 0) && before == counts());
                                pauses.fetch_add(1, Relaxed);
                            }
                            _ if me.poll_flag().load(Relaxed) => world.safepoint(&me),
                            _ => {}
                        }
                    }
                    world.detach(&me);
                }
            });
        }
    });
    assert!(pauses.load(Relaxed) > 100);
    assert_eq!(world.thread_count(), 0);
}

#[test]
fn stopping_if_alone_never_waits() {
    let (world, _) = world_with_gang(1);
    let _other = world.attach(());
    assert!(world.try_unpark());
    assert!(world.stop_if_alone().is_none());
    world.park(None);
    assert_eq!(world.stop_if_alone().map(|stopped| stopped.members().len()), Some(1));
}
