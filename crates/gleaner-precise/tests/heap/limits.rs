//! The hard limit, and requests that cannot be met.

use std::sync::Barrier;

use gleaner_precise::{Bytes, Heap, Request};

use crate::runtime::{Program, Shape, Test, id_of, options, start};

#[test]
fn running_out_comes_after_a_full_collection_and_loses_nothing() {
    for list in ["heap=1m,verify", "heap=8m,workers=1", "heap=8m,workers=4,region=4k"] {
        let (mut m, _) = start::<u64>(options(list), 1);
        for _ in 0..2 {
            let full_before = m.heap().statistics().full_collections;
            let (count, error) = (0..)
                .find_map(|id| {
                    let error = m.safepoint().err();
                    error.is_none().then(|| m.push(Shape::Node, 0, id));
                    error.map(|error| (id, error))
                })
                .unwrap();
            assert!(m.heap().statistics().full_collections > full_before);
            assert!(
                error.to_string().contains("after a full collection") && error.to_string().contains("`heap`")
            );
            assert!(Bytes::new(32) * count as usize > m.heap().limit().scale(0.6), "{list}: {count}");
            assert!(m.list().into_iter().eq((0..count).rev()));
            assert!(m.safepoint().is_err(), "nothing was dropped");
            m.set_root(0, None);
            m.safepoint().unwrap();
        }
    }
}

#[test]
fn allocation_without_safepoints_stops_at_the_limit() {
    let (mut m, _) = start::<u64>(options("heap=4m"), 0);
    let (count, full) =
        (0..).find_map(|id| m.try_make(Shape::Node, 0, id).err().map(|full| (id, full))).unwrap();
    assert_eq!(Bytes::new(32) * count as usize, Bytes::mib(4));
    assert!(!full.is_too_large() && m.should_yield() && m.heap().statistics().collections == 0);
    m.safepoint().unwrap();
    m.tree(12, 1);
}

#[test]
fn impossible_requests_are_refused_without_a_collection() {
    let (mut m, _) = start::<u64>(options("heap=4m"), 0);
    let array = Test::<u64>::info(Shape::Array);
    // SAFETY: an array of zeros is valid.
    let mut allocate = |length| unsafe { m.allocate(array, length) };
    assert!(allocate(usize::MAX).unwrap_err().to_string().contains("overflows"));
    assert!(
        allocate(1 << 20).unwrap_err().to_string().contains("8.0 MiB is above the heap limit of 4.0 MiB")
    );
    assert!(m.reserve(Bytes::new(usize::MAX)).unwrap_err().to_string().contains("above the heap limit"));
    assert!(m.try_make(Shape::Leaf, 1 << 50, 0).unwrap_err().is_too_large());
    assert_eq!(m.heap().statistics().collections, 0);
}

#[test]
fn options_that_do_not_fit_together_are_named() {
    let error = |list| Heap::new(Test::<u32>::default(), options(list)).unwrap_err().to_string();
    assert!(error("heap=33g").contains("compressed references reach only 32.0 GiB"));
    assert!(error("heap=2m,region=1m").contains("`region=1.0 MiB`"));
    assert!(error("heap=2m,headroom=2m").contains("`headroom=2.0 MiB`"));
}

#[test]
fn compressed_references_reach_the_top_of_32_gib() {
    let (mut m, _) = start::<u32>(options("heap=32g,workers=1"), 1);
    let large = m.make(Shape::Array, 100_000, 1);
    assert!(Bytes::new(large.address() - m.heap().base()) > Bytes::gib(31));
    m.set_root(0, Some(m.make(Shape::Node, 0, 0)));
    m.set(m.root(0).unwrap(), 0, Some(large));
    m.set(large, 99_999, Some(m.tree(4, 1)));
    for request in [Request::Young, Request::Full] {
        m.collect(request);
        assert!(m.is_tree(m.get(m.get(m.root(0).unwrap(), 0).unwrap(), 99_999), 4, 1));
    }
}

#[test]
fn objects_of_any_one_size_fill_most_of_the_heap() {
    let region = 256 << 10;
    for size in
        [40, 520, 4104, region / 9 + 8, region / 8, region / 8 + 8, region / 2 + 8, region + 8, 3 * region]
    {
        let (mut m, _) = start::<u64>(options("heap=64m"), 1);
        let count = (0..).take_while(|&id| m.try_push(Shape::Array, (size - 24) / 8, id).is_ok()).count();
        assert!(Bytes::new(size * count) >= m.heap().limit().scale(0.8), "{count} of {size} bytes");
    }
}

#[test]
fn one_object_can_take_most_of_a_heap_that_was_full_of_garbage() {
    let (mut m, _) = start::<u64>(options("heap=32m,verify"), 1);
    (0..20_000).for_each(|id| m.try_push(Shape::Array, 100, id).unwrap());
    m.set_root(0, None);
    m.try_push(Shape::Array, (28 << 20) / 8, 1).unwrap();
}

#[test]
fn another_thread_cannot_take_what_was_reserved() {
    let (mut m, _) = start::<u64>(options("heap=16m"), 0);
    m.reserve(Bytes::mib(6)).unwrap();
    let heap = m.heap().clone();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let greedy = heap.attach(Vec::new());
            while greedy.try_make(Shape::Node, 0, 0).is_ok() {}
        });
    });
    assert_eq!(id_of(m.make(Shape::Leaf, (6 << 20) - 24, 5)), 5);
}

#[test]
fn hundreds_of_threads_share_a_small_heap() {
    const THREADS: usize = 200;
    let heap = Heap::new(Test::<u64>::default(), options("heap=16m")).unwrap();
    let together = Barrier::new(THREADS);
    std::thread::scope(|scope| {
        for _ in 0..THREADS {
            scope.spawn(|| {
                let mut m = heap.attach(vec![0]);
                m.blocking(|| together.wait());
                for id in 0..300 {
                    m.try_push(Shape::Node, 0, id).unwrap();
                    m.tree(4, 1);
                }
                assert!(m.list().into_iter().eq((0..300).rev()));
            });
        }
    });
    assert!(heap.statistics().collections > 3);
}

#[test]
fn a_very_deep_graph_overflows_no_stack() {
    let (mut m, _) = start::<u32>(options("heap=128m,eden=100m"), 1);
    (0..2_000_000).for_each(|id| m.try_push(Shape::Node, 0, id).unwrap());
    m.collect(Request::Concurrent);
    m.idle(std::time::Duration::from_secs(600));
    m.collect(Request::Full);
    assert_eq!(m.list().len(), 2_000_000);
}

#[test]
fn pins_in_every_page_are_named_as_the_cause() {
    let (mut m, _) = start::<u64>(options("heap=16m,workers=1"), 1);
    (0..).find(|&id| m.try_push(Shape::Array, 30, id).is_err());
    let list = std::iter::successors(m.root(0), |&object| m.get(object, 0));
    let objects: Vec<_> = list.step_by(10).collect();
    // SAFETY: there has been no safepoint since the list was read.
    let mut pins: Vec<_> = objects.iter().map(|&object| unsafe { m.pin(object) }).collect();
    objects.into_iter().for_each(|object| m.set(object, 0, None));
    m.set_root(0, None);
    let message = m.reserve(Bytes::mib(8)).unwrap_err().to_string();
    assert!(message.contains("between pinned objects"), "{message}");
    pins.clear();
    m.reserve(Bytes::mib(8)).unwrap();
}
