//! What a heap takes from its process and gives back. Each test runs in a process of its own.

use std::time::{Duration, Instant};

use gleaner_core::os;
use gleaner_precise::{Bytes, Mutator, Request};

use crate::passes_alone;
use crate::runtime::{Program, Shape, Test, options, start};

/// On Windows it is the committed memory, which is more, and is what runs out there.
fn resident() -> Bytes {
    #[cfg(windows)]
    return os::committed_memory();
    #[cfg(unix)]
    os::resident_memory().unwrap()
}

/// The threads that the collector has started.
fn threads_started() -> u64 {
    gleaner_core::faults::count(gleaner_core::faults::Call::Thread)
}

/// The collector's threads, and the bytes of address space that are mapped.
#[cfg(target_os = "linux")]
fn footprint() -> (usize, Bytes) {
    let names = std::fs::read_dir("/proc/self/task")
        .unwrap()
        .map(|task| std::fs::read_to_string(task.unwrap().path().join("comm")));
    let pages: usize =
        std::fs::read_to_string("/proc/self/statm").unwrap().split(' ').next().unwrap().parse().unwrap();
    (
        names.filter(|name| name.as_ref().is_ok_and(|name| name.starts_with("gleaner"))).count(),
        os::page_size() * pages,
    )
}

fn use_every_thread(workers: usize) -> Mutator<Test<u64>> {
    let (mut m, _) = start::<u64>(options(&format!("heap=1g,workers={workers}")), 1);
    m.set_root(0, Some(m.tree(15, 1)));
    m.collect(Request::Concurrent);
    m.idle(Duration::from_secs(600));
    m
}

/// Waits for a condition that a background thread brings about. The limit only turns a hang into a failure.
fn eventually(mut is_true: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_true() {
        assert!(start.elapsed() < Duration::from_secs(120), "{} is still resident", resident());
    }
}

#[test]
fn a_new_heap_with_one_object_is_small_and_has_no_thread() {
    passes_alone(|| {
        let before = resident();
        let (m, _) = start::<u64>(options(""), 0);
        m.make(Shape::Node, 0, 0);
        // Windows counts the first chunk and the table of regions before they are touched.
        let (taken, most) =
            (resident().saturating_sub(before), Bytes::mib(if cfg!(windows) { 8 } else { 4 }));
        println!("a heap with one object takes {taken}");
        assert!(taken < most && threads_started() == 0);
    });
}

#[test]
fn one_worker_means_no_thread() {
    passes_alone(|| {
        let m = use_every_thread(1);
        assert_eq!((m.heap().statistics().marking_cycles, threads_started()), (1, 0));
    });
}

#[test]
fn dropped_heaps_give_back_their_threads_and_memory() {
    passes_alone(|| {
        for _ in 0..100 {
            std::thread::scope(|scope| {
                (0..3).for_each(|_| {
                    _ = scope.spawn(|| assert!(use_every_thread(3).heap().statistics().collections > 1))
                });
            });
        }
        #[cfg(target_os = "linux")]
        {
            // A joined thread can linger in /proc for a moment.
            eventually(|| footprint().0 == 0);
            // One leaked reservation alone would be 3 GiB.
            assert!(footprint().1 < Bytes::gib(2), "{:?}", footprint());
        }
        assert!(threads_started() > 0);
        eventually(|| resident() < Bytes::mib(32));
    });
}

#[test]
fn resident_memory_stays_near_the_limit_as_small_and_large_objects_take_turns() {
    passes_alone(|| {
        let (mut m, _) = start::<u64>(options("heap=128m"), 1);
        for length in [20, 300_000, 2000, 9000, 20, 1_000_000] {
            m.set_root(0, None);
            while m.try_push(Shape::Array, length, 0).is_ok() {}
        }
        assert!(
            os::peak_resident_memory() < Bytes::mib(128).scale(1.15) + Bytes::mib(16),
            "{}",
            os::peak_resident_memory()
        );
    });
}

/// On Windows the stacks and the side tables stay committed, so the spike is larger there.
const SPIKE_OBJECTS: u64 = if cfg!(windows) { 800_000 } else { 400_000 };
const SPIKE: Bytes = Bytes::mib(if cfg!(windows) { 380 } else { 190 });
const SHRUNK: Bytes = Bytes::mib(if cfg!(windows) { 95 } else { 48 });

/// Leaves one object in a thousand of a spike alive, so that no region is empty.
fn dropped_spike(list: &str) -> Mutator<Test<u64>> {
    let (mut m, _) = start::<u64>(options(list), 2);
    m.set_root(1, Some(m.make(Shape::Array, SPIKE_OBJECTS as usize / 1000, 0)));
    for id in 0..SPIKE_OBJECTS {
        m.try_push(Shape::Array, 61, id).unwrap();
        if id % 1000 == 0 {
            m.set(m.root(1).unwrap(), id as usize / 1000, Some(m.make(Shape::Node, 0, id)));
        }
    }
    assert!(resident() > SPIKE);
    m.set_root(0, None);
    m
}

#[test]
fn a_spike_goes_back_while_the_program_sleeps() {
    passes_alone(|| {
        let mut m = dropped_spike("workers=2");
        m.blocking(|| {
            eventually(|| {
                std::thread::sleep(Duration::from_millis(50));
                resident() < SHRUNK
            });
        });
        assert_eq!(m.heap().statistics().full_collections, 0);
    });
}

fn goes_on_lightly(list: &str) {
    let mut m = dropped_spike(list);
    eventually(|| {
        std::thread::sleep(Duration::from_millis(10));
        m.tree(8, 1);
        m.safepoint().unwrap();
        resident() < SHRUNK
    });
    assert_eq!(m.heap().statistics().full_collections, 0);
}

#[test]
fn a_spike_goes_back_while_the_program_goes_on_lightly() {
    passes_alone(|| goes_on_lightly("workers=2,heap=1g"));
}

#[test]
fn a_spike_goes_back_with_no_thread_to_help() {
    passes_alone(|| goes_on_lightly("workers=1"));
}

#[test]
fn a_spike_goes_back_through_the_idle_hook() {
    passes_alone(|| {
        let mut m = dropped_spike("workers=1");
        m.idle(Duration::from_secs(600));
        assert!(resident() < SHRUNK, "{}", resident());
    });
}

#[test]
fn a_spike_goes_back_on_request() {
    passes_alone(|| {
        let mut m = dropped_spike("heap=1g");
        let peak = resident();
        m.release_memory();
        println!("a spike of {peak} leaves {}", resident());
        assert!(resident() < if cfg!(windows) { peak / 6 } else { Bytes::mib(16) });
    });
}

#[test]
fn stores_alone_do_not_grow_the_grey_list() {
    passes_alone(|| {
        let (mut m, _) = start::<u64>(options("heap=16m,workers=1"), 1);
        m.set_root(0, Some(m.make(Shape::Array, 1000, 0)));
        (0..1000).for_each(|index| m.set(m.root(0).unwrap(), index, Some(m.make(Shape::Node, 0, 1))));
        m.collect(gleaner_precise::Request::Concurrent);
        let (before, slots) = (resident(), m.slot(m.root(0).unwrap(), 0));
        // SAFETY: the slots are the array's, and nothing moves without a safepoint.
        (0..4_000_000)
            .for_each(|count| unsafe { m.store(slots.add(count % 1000), *slots.add(count % 1000)) });
        assert!(resident() < before + Bytes::mib(8), "{before} grew to {}", resident());
    });
}
