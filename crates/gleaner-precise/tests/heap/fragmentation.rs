//! Free memory can be used, whatever lies around it that cannot move.

use std::hint::black_box;

use gleaner_precise::{Bytes, Mutator, Request};

use crate::runtime::{Program, Shape, Test, id_of, options, start};

/// Adds to the list in root 0 until the heap refuses, and returns the bytes added.
fn fill(m: &mut Mutator<Test<u64>>, shape: Shape, length: usize) -> Bytes {
    let count = (0..).find(|&id| m.try_push(shape, length, id).is_err()).unwrap();
    assert!(m.list().into_iter().eq((0..count).rev()));
    Test::<u64>::info(shape).size_for(length).unwrap() * count as usize
}

/// Fills most of the heap with leaves of `size`, keeps one in `period`, and returns the bytes kept.
fn scatter(m: &mut Mutator<Test<u64>>, size: Bytes, period: usize) -> Bytes {
    let count = m.heap().limit().get() * 3 / 4 / size.get();
    m.roots_mut().resize(count + 1, 0);
    for index in 1..=count {
        m.reserve(size + Bytes::new(24)).unwrap();
        m.set_root(index, Some(m.make(Shape::Leaf, size.get(), index as u64)));
    }
    (1..=count).filter(|index| index % period != 0).for_each(|index| m.set_root(index, None));
    size * (count / period)
}

fn check_scattered(m: &Mutator<Test<u64>>) {
    assert!((1..m.roots().len()).all(|index| m.root(index).is_none_or(|leaf| id_of(leaf) == index as u64)));
}

#[test]
fn the_gaps_between_large_objects_are_room_for_any_object() {
    for (size, period, length) in [(256, 2, 64 << 10), (140, 4, 30), (140, 4, 100 << 10)] {
        let (mut m, _) = start::<u64>(options("heap=48m,region=256k,poison"), 1);
        let kept = scatter(&mut m, Bytes::kib(size), period);
        let held = kept + fill(&mut m, Shape::Array, length);
        let limit = m.heap().limit();
        assert!(held > limit.scale(0.8) && held <= limit, "{held} among leaves of {size} KiB");
        check_scattered(&m);
    }
}

#[test]
fn gaps_that_are_used_again_count_against_the_limit_again() {
    let (mut m, _) = start::<u64>(options("heap=48m,region=256k"), 1);
    let kept = scatter(&mut m, Bytes::kib(200), 2);
    fill(&mut m, Shape::Array, 30);
    m.set_root(0, None);
    let held = kept + fill(&mut m, Shape::Array, 20 << 10);
    assert!(held > m.heap().limit().scale(0.8) && held <= m.heap().limit(), "{held}");
    check_scattered(&m);
}

#[test]
fn a_pin_holds_its_object_and_not_its_region() {
    for (workers, length) in [(1, 30), (2, 8 << 10)] {
        let (mut m, _) = start::<u64>(options(&format!("heap=16m,workers={workers},poison")), 1);
        fill(&mut m, Shape::Array, 30);
        let list = std::iter::successors(m.root(0), |&object| m.get(object, 0));
        let objects: Vec<_> = list.collect();
        // One object in four stays too, so that no page is free until they have moved.
        let (pinned, kept): (Vec<_>, Vec<_>) =
            (objects.iter().step_by(500).collect(), objects.iter().step_by(4).collect());
        // SAFETY: there has been no safepoint since the list was read.
        let pins: Vec<_> = pinned.iter().map(|&&object| (unsafe { m.pin(object) }, id_of(object))).collect();
        let expected: Vec<_> = kept.iter().map(|&&object| (id_of(object), hash_of(&m, object))).collect();
        objects.iter().for_each(|&object| m.set(object, 0, None));
        kept.windows(2).for_each(|pair| m.set(*pair[0], 1, Some(*pair[1])));
        m.roots_mut().push(0);
        m.set_root(1, Some(*kept[0]));
        m.set_root(0, None);

        let held = Bytes::new(264) * kept.len() + fill(&mut m, Shape::Array, length);
        assert!(held > m.heap().limit().scale(0.8), "{held}");
        let chain = std::iter::successors(m.root(1), |&object| m.get(object, 1));
        assert!(chain.map(|object| (id_of(object), hash_of(&m, object))).eq(expected));
        assert!(pinned.iter().zip(&pins).all(|(&&object, (_, id))| id_of(object) == *id));
    }
}

fn hash_of(m: &Mutator<Test<u64>>, object: gleaner_precise::Object) -> u64 {
    // SAFETY: callers pass objects that were read since the last safepoint.
    unsafe { m.identity_hash(object) }
}

#[test]
fn a_deep_native_stack_does_not_use_up_the_regions() {
    fn descend(m: &mut Mutator<Test<u64>>, depth: u64) {
        m.safepoint().unwrap();
        let node = black_box(m.make(Shape::Node, 0, depth));
        (0..96).for_each(|id| _ = m.make(Shape::Array, 30, id));
        if depth > 0 {
            descend(m, depth - 1);
        }
        assert_eq!(id_of(black_box(node)), depth);
    }
    let work = || {
        let (mut m, _) = start::<u64>(options("heap=16m"), 0);
        m.scan_native_stack(true);
        descend(&mut m, 5000);
    };
    std::thread::Builder::new().stack_size(16 << 20).spawn(work).unwrap().join().unwrap();
}

#[test]
fn a_leak_is_refused_after_a_few_full_collections() {
    const SESSIONS: usize = 4096;
    let (mut m, _) = start::<u64>(options("heap=32m,workers=1"), 2);
    let (near_the_limit, mut earlier) = (m.heap().limit().scale(0.85).get() as u64 / 264, 0);
    m.set_root(1, Some(m.make(Shape::Array, SESSIONS, 0)));
    let (count, error) = (0..)
        .find_map(|id| {
            if id == near_the_limit {
                earlier = m.heap().statistics().full_collections;
            }
            for session in 0..10 {
                let made = m.make(Shape::Array, 30, id);
                m.set(m.root(1).unwrap(), (id as usize * 10 + session) % SESSIONS, Some(made));
            }
            m.try_push(Shape::Array, 30, id).and_then(|()| m.safepoint()).err().map(|error| (id, error))
        })
        .unwrap();
    assert!(Bytes::new(264) * count as usize > m.heap().limit().scale(0.8), "{count}: {error}");
    assert!(m.heap().statistics().full_collections - earlier <= 6, "{:?}", m.heap().statistics());
    assert!(m.safepoint().is_err(), "nothing was dropped");
    m.set_root(0, None);
    m.safepoint().unwrap();
}

#[test]
fn a_huge_object_is_zero_and_whole_although_pauses_ran_while_it_was_made() {
    let (mut m, _) = start::<u64>(options("heap=128m,verify"), 1);
    let heap = m.heap().clone();
    std::thread::scope(|scope| {
        let other = scope.spawn(|| {
            let mut m = heap.attach(Vec::new());
            for _ in 0..5 {
                for request in [Request::Young, Request::Concurrent, Request::Full] {
                    m.collect(request);
                }
            }
        });
        while !other.is_finished() {
            // SAFETY: an array of zeros is valid, and the slots are its own.
            unsafe {
                let array = m.allocate(Test::<u64>::info(Shape::Array), 1 << 20).unwrap();
                assert!((0..1 << 20).step_by(101).all(|index| m.slot(array, index).read() == 0));
                m.set(array, 101, Some(m.tree(3, 1)));
                m.set_root(0, Some(array));
            }
            m.safepoint().unwrap();
            assert!(m.is_tree(m.get(m.root(0).unwrap(), 101), 3, 1));
        }
    });
}
