//! Pins and ambiguous roots.

use std::hint::black_box;

use gleaner_precise::observe::Kind;
use gleaner_precise::{Bytes, Request};

use crate::runtime::{Program, Shape, Width, id_of, options, start};
use crate::weak::in_every_way;

#[test]
fn a_pinned_object_stays_alive_and_in_place_while_the_rest_moves() {
    in_every_way::<u32>(1, |m, way| {
        m.tree(8, 1);
        // SAFETY: the object is current.
        let pin = unsafe { m.pin(m.make(Shape::Owner, 1, 7)) };
        m.set(pin.object(), 0, Some(m.tree(4, 1)));
        way.collect(m, |_| {});
        assert!(id_of(pin.object()) == 7 && m.is_tree(m.get(pin.object(), 0), 4, 1));
        assert!(m.heap().runtime().destroyed.lock().unwrap().is_empty());
        std::thread::spawn(move || drop(pin)).join().unwrap();
        m.collect(Request::Full);
        assert_eq!(*m.heap().runtime().destroyed.lock().unwrap(), [7]);
    });
}

#[test]
fn a_word_that_points_into_an_object_pins_it_and_no_neighbour() {
    in_every_way::<u64>(0, |m, way| {
        let owners = [1, 2, 3].map(|id| m.make(Shape::Owner, 1, id));
        let large = m.make(Shape::Array, 300_000, 4);
        m.set(owners[1], 0, Some(m.tree(3, 1)));
        m.set(large, 7, Some(m.tree(3, 1)));
        let base = m.heap().base();
        let noise = [0, 12, base, base + (200 << 20), large.address() + 8 * 300_003, usize::MAX];
        m.heap()
            .runtime()
            .ambiguous
            .lock()
            .unwrap()
            .extend([owners[1].address() + 13, large.address() + (2 << 20)].iter().chain(&noise));
        way.collect(m, |_| {});
        assert!(m.is_tree(m.get(owners[1], 0), 3, 1) && m.is_tree(m.get(large, 7), 3, 1));
        assert_eq!(m.heap().runtime().destroyed.lock().unwrap().iter().sum::<u64>(), 1 + 3);
    });
}

#[test]
fn pinning_at_every_pause_does_not_eat_the_heap() {
    let (mut m, log) = start::<u64>(options("heap=32m,verify"), 0);
    for id in 0..1000 {
        let node = m.make(Shape::Node, 0, id);
        let mut words = m.heap().runtime().ambiguous.lock().unwrap();
        words.insert(0, node.address());
        words.truncate(20);
        drop(words);
        m.tree(10, 1);
        m.safepoint().unwrap();
        assert_eq!(id_of(node), id);
    }
    let log = log.lock().unwrap();
    assert!(
        log.len() > 10
            && log.iter().all(|pause| pause.kind == Kind::Young && pause.used_after < Bytes::kib(64))
    );
}

#[test]
fn native_stacks_hold_objects_at_safepoints_and_while_blocking() {
    let (mut main, _) = start::<u64>(options("heap=8m,workers=2,stress=3000,verify"), 0);
    let heap = main.heap().clone();
    let work = || {
        let mut m = heap.attach(Vec::new());
        m.scan_native_stack(true);
        for round in 0..100 {
            let trees = black_box([m.tree(5, 1), m.tree(6, 1)]);
            m.tree(9, 1);
            if round % 2 == 0 {
                m.safepoint().unwrap()
            } else {
                m.blocking(std::thread::yield_now)
            }
            assert!(m.is_tree(Some(trees[0]), 5, 1) && m.is_tree(Some(trees[1]), 6, 1));
        }
    };
    main.blocking(|| std::thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(work))));
    assert!(heap.statistics().collections > 60 && heap.statistics().full_collections > 0);
}

#[test]
fn parked_coroutine_stacks_are_not_visited_by_a_young_pause() {
    let (mut m, log) = start::<u64>(options("heap=64m"), 1);
    m.set_root(0, Some(m.make(Shape::Array, 100_000, 0)));
    (0..100_000).for_each(|index| m.set(m.root(0).unwrap(), index, Some(m.make(Shape::Owner, 16, 0))));
    m.collect(Request::Full);
    m.set(m.get(m.root(0).unwrap(), 5).unwrap(), 0, Some(m.tree(2, 1)));
    m.collect(Request::Young);
    assert_eq!(log.lock().unwrap().last().unwrap().evacuation.total(|worker| worker.remembered_slots), 16);
    assert!(m.is_tree(m.get(m.get(m.root(0).unwrap(), 5).unwrap(), 0), 2, 1));
}

#[test]
fn a_compressed_reference_in_either_half_of_a_word_pins_its_object() {
    in_every_way::<u32>(0, |m, way| {
        let owners = [1, 2, 3].map(|id| m.make(Shape::Owner, 1, id));
        let [low, _, high] = owners.map(|owner| u32::pack(owner.address(), m.heap().base()) as usize);
        m.heap().runtime().ambiguous.lock().unwrap().push(high << 32 | low);
        way.collect(m, |_| {});
        assert_eq!([id_of(owners[0]), id_of(owners[2])], [1, 3]);
        assert_eq!(*m.heap().runtime().destroyed.lock().unwrap(), [2]);
    });
}
