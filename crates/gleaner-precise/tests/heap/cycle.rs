//! Concurrent marking, mixed pauses and the embedder's hooks.

use std::time::Duration;

use gleaner_precise::observe::{Kind, Overrun};
use gleaner_precise::{Bytes, CyclePoint, Mutator, Request, TypeInfo};

use crate::runtime::{Log, Program, Shape, Test, Width, id_of, options, start};
use crate::weak::in_every_way;

fn count(log: &Log, kind: Kind) -> usize {
    log.lock().unwrap().iter().filter(|collection| collection.kind == kind).count()
}

/// Root 0 is a long list that keeps the marker busy. Roots 1 and 2 are old holders of `shape`, and the
/// first refers to a tree that nothing else does.
fn old_holders<S: Width>(list: &str, shape: Shape) -> (Mutator<Test<S>>, Log) {
    let (mut m, log) = start::<S>(options(&format!("heap=16m,verify,{list}")), 4);
    (0..5000).for_each(|id| m.try_push(Shape::Node, 0, id).unwrap());
    m.set_root(1, Some(m.make(shape, 2, 1)));
    m.set_root(2, Some(m.make(shape, 2, 2)));
    m.set(m.root(1).unwrap(), 0, Some(m.tree(5, 1)));
    m.collect(Request::Full);
    (m, log)
}

/// Runs `change` with the cycle held at each point, for each shape of holder, and then `check`.
fn at_every_point<S: Width>(change: impl Fn(&mut Mutator<Test<S>>), check: impl Fn(&Mutator<Test<S>>)) {
    for list in ["workers=1", "workers=2,region=4k", "workers=2,fail-evacuation=2"] {
        for shape in [Shape::Node, Shape::Array, Shape::Custom, Shape::Owner] {
            for (point, pauses) in CyclePoint::ALL.into_iter().flat_map(|point| [(point, 0), (point, 2)]) {
                let (mut m, log) = old_holders::<S>(list, shape);
                m.hold_cycle_at(point);
                change(&mut m);
                (0..pauses).for_each(|_| m.collect(Request::Young));
                m.hold_cycle_at(CyclePoint::Finished);
                assert!(
                    count(&log, Kind::Remark) > 0 && count(&log, Kind::Mixed) > 0,
                    "{list} {shape:?} {point:?}"
                );
                check(&m);
                assert_eq!(m.list().len(), 5000);
            }
        }
    }
}

#[test]
fn a_reference_hidden_in_a_root_survives() {
    at_every_point::<u64>(
        |m| {
            m.set_root(3, m.get(m.root(1).unwrap(), 0));
            m.set(m.root(1).unwrap(), 0, None);
        },
        |m| assert!(m.is_tree(m.root(3), 5, 1)),
    );
}

#[test]
fn a_reference_moved_between_old_objects_survives() {
    at_every_point::<u32>(
        |m| {
            m.set(m.root(2).unwrap(), 1, m.get(m.root(1).unwrap(), 0));
            m.set(m.root(1).unwrap(), 0, None);
        },
        |m| assert!(m.is_tree(m.get(m.root(2).unwrap(), 1), 5, 1)),
    );
}

#[test]
fn a_reference_that_only_a_young_object_held_can_come_back() {
    at_every_point::<u64>(
        |m| {
            let young = m.make(Shape::Node, 0, 9);
            m.set(young, 0, m.get(m.root(1).unwrap(), 0));
            m.set(m.root(1).unwrap(), 0, None);
            m.set_root(3, Some(young));
            m.collect(Request::Young);
            m.set(m.root(2).unwrap(), 0, m.get(m.root(3).unwrap(), 0));
            m.set_root(3, None);
        },
        |m| assert!(m.is_tree(m.get(m.root(2).unwrap(), 0), 5, 1)),
    );
}

#[test]
fn a_full_collection_may_interrupt_the_cycle_anywhere() {
    for is_abandoned in [false, true] {
        at_every_point::<u64>(
            |m| {
                m.set(m.root(2).unwrap(), 1, Some(m.tree(4, 1)));
                assert_eq!(m.collect_unless(|| is_abandoned), !is_abandoned);
                // That ended the cycle. The next must find the marks clear and the candidates restored.
                m.hold_cycle_at(CyclePoint::Finished);
                m.hold_cycle_at(CyclePoint::MarkingStarted);
            },
            |m| assert!(m.is_tree(m.get(m.root(2).unwrap(), 1), 4, 1)),
        );
    }
}

#[test]
fn candidates_that_are_given_up_keep_their_destructors_and_their_size() {
    let (mut m, log) = old_holders::<u64>("workers=1", Shape::Owner);
    m.hold_cycle_at(CyclePoint::BeforeMixed);
    assert!(!m.collect_unless(|| true));
    let abandoned = log.lock().unwrap().last().unwrap().clone();
    assert_eq!(abandoned.used_after, abandoned.used_before);
    m.set_root(2, None);
    m.collect(Request::Full);
    assert_eq!(*m.heap().runtime().destroyed.lock().unwrap(), [2]);
}

#[test]
fn a_slot_of_a_dead_object_in_a_candidate_keeps_nothing_alive() {
    let (mut m, log) = start::<u64>(options("heap=8m,workers=1"), 2);
    (0..2).for_each(|root| m.set_root(root, Some(m.make(Shape::Node, 0, 0))));
    m.collect(Request::Full);
    m.hold_cycle_at(CyclePoint::BeforeMixed);
    m.set(m.root(0).unwrap(), 0, Some(m.make(Shape::Owner, 0, 7)));
    m.set_root(0, None);
    m.hold_cycle_at(CyclePoint::Finished);
    assert_eq!((count(&log, Kind::Mixed), &m.heap().runtime().destroyed.lock().unwrap()[..]), (1, &[7][..]));
}

#[test]
fn marking_a_plain_ring_ends() {
    in_every_way::<u64>(1, |m, way| {
        m.push(Shape::Node, 0, 0);
        let last = m.root(0).unwrap();
        (1..1000).for_each(|id| m.push(Shape::Node, 0, id));
        m.set(last, 0, m.root(0));
        way.collect(m, |_| {});
        let mut ring = std::iter::successors(m.root(0), |&node| m.get(node, 0));
        assert_eq!(ring.nth(1000), m.root(0));
    });
}

#[test]
fn cells_of_one_type_may_differ_in_length() {
    static TEXT: TypeInfo = TypeInfo::new("Text", 8).with_references(1).with_elements(1);
    // Every other one has as many words as a word of the bitmap has bits.
    let length = |index: usize| if index.is_multiple_of(2) { 488 } else { 8 + index * 37 % 200 };
    in_every_way::<u64>(1, |m, way| {
        for index in 0..500 {
            // SAFETY: zero is null, and the slot and the bytes are the new object's.
            unsafe {
                let text = m.allocate(&TEXT, length(index)).unwrap();
                m.store(text.body().cast(), m.roots()[0]);
                text.elements().write_bytes(index as u8, length(index));
                m.set_root(0, Some(text));
            }
        }
        way.collect(m, |_| {});
        m.collect(Request::Full);
        let mut next = m.root(0);
        for index in (0..500).rev() {
            let text = next.unwrap();
            // SAFETY: it is reachable, and was made with this length.
            let (link, bytes) = unsafe {
                (text.body().cast::<u64>().read(), std::slice::from_raw_parts(text.elements(), length(index)))
            };
            assert!(bytes.iter().all(|&byte| byte == index as u8));
            next = m.unpack(link);
        }
    });
}

#[test]
fn a_remark_frees_dead_regions_and_large_objects_and_runs_destructors() {
    let (mut m, log) = start::<u64>(options("heap=64m,verify"), 3);
    m.set_root(0, Some(m.tree(15, 1)));
    m.set_root(1, Some(m.make(Shape::Leaf, 8 << 20, 1)));
    m.set_root(2, Some(m.make(Shape::Owner, 1, 77)));
    m.collect(Request::Full);
    m.roots_mut().fill(0);
    m.hold_cycle_at(CyclePoint::AfterRemark);
    let remark = log.lock().unwrap().last().unwrap().clone();
    assert!(remark.kind == Kind::Remark && remark.used_before > Bytes::mib(10), "{remark}");
    assert_eq!(remark.used_after, Bytes::ZERO);
    assert_eq!(*m.heap().runtime().destroyed.lock().unwrap(), [77]);
}

/// Replaces random entries of a table, so that old garbage is scattered among what lives.
fn churn(m: &mut Mutator<Test<u64>>, entries: usize, steps: usize, size: impl Fn(usize) -> usize) {
    let mut random = fastrand::Rng::with_seed(3);
    m.set_root(0, Some(m.make(Shape::Array, entries, 0)));
    for step in 0..steps {
        let index = if step < entries { step } else { random.usize(..entries) };
        m.set(m.root(0).unwrap(), index, Some(m.make(Shape::Leaf, size(step), index as u64)));
        m.safepoint().unwrap();
    }
    assert!((0..entries).all(|index| m.get(m.root(0).unwrap(), index).map(id_of) == Some(index as u64)));
}

#[test]
fn data_that_survives_is_neither_copied_again_and_again_nor_compacted() {
    for workers in [1, 2] {
        let (mut m, log) = start::<u64>(options(&format!("heap=96m,workers={workers}")), 1);
        churn(&mut m, 120_000, 2_000_000, |_| 200);
        let statistics = m.heap().statistics();
        assert!(count(&log, Kind::Remark) >= 4 && statistics.full_collections == 0, "{statistics:?}");
        assert!(statistics.copied < Bytes::new(2_000_000 * 224) / 4, "{statistics:?}");
    }
}

#[test]
fn mixed_pauses_win_back_regions_when_holes_are_too_small() {
    let (mut m, log) = start::<u64>(options("heap=48m,workers=1"), 2);
    // A few tiny survivors in every region, and then objects too big for the holes between them.
    m.set_root(1, Some(m.make(Shape::Array, 60_000, 0)));
    for index in 0..60_000 {
        m.set(m.root(1).unwrap(), index, Some(m.make(Shape::Leaf, if index % 4 == 0 { 8 } else { 700 }, 0)));
        m.safepoint().unwrap();
    }
    m.collect(Request::Full);
    (0..60_000).filter(|index| index % 4 != 0).for_each(|index| m.set(m.root(1).unwrap(), index, None));
    churn(&mut m, 3000, 60_000, |_| 6000);
    assert!(count(&log, Kind::Mixed) > 0, "{:?}", m.heap().statistics());
    assert_eq!(count(&log, Kind::Full), 1, "only the one that was asked for");
}

#[test]
fn a_requested_cycle_finishes_in_idle_time() {
    for workers in [1, 2] {
        let (mut m, log) = old_holders::<u64>(&format!("workers={workers}"), Shape::Node);
        m.collect(Request::Concurrent);
        m.idle(Duration::from_secs(600));
        assert_eq!((count(&log, Kind::MarkStart), count(&log, Kind::Remark)), (1, 1));
    }
}

#[test]
fn an_abandoned_full_collection_loses_nothing() {
    for workers in [1, 4] {
        let (mut m, log) = start::<u64>(options(&format!("heap=64m,verify,workers={workers}")), 2);
        m.set_root(0, Some(m.tree(15, 1)));
        m.collect(Request::Concurrent);
        m.set(m.root(0).unwrap(), 0, Some(m.tree(14, 2)));
        m.make(Shape::Owner, 0, 5);
        for limit in [0, 3, 17] {
            let mut asked = 0;
            assert!(!m.collect_unless(|| {
                asked += 1;
                asked > limit
            }));
            assert!(m.is_tree(m.root(0), 15, 1));
        }
        assert!(m.heap().runtime().destroyed.lock().unwrap().is_empty());
        assert!(m.collect_unless(|| false));
        assert_eq!((count(&log, Kind::Abandoned), count(&log, Kind::Full)), (3, 1));
        assert!(m.is_tree(m.root(0), 15, 1) && *m.heap().runtime().destroyed.lock().unwrap() == [5]);
    }
}

#[test]
fn external_bytes_bring_on_collections_of_young_and_old_owners() {
    let (mut m, _) = start::<u64>(options("workers=1"), 1);
    let mut alive = std::collections::HashMap::new();
    m.set_root(0, Some(m.make(Shape::Array, 20, 0)));
    for id in 0..5000 {
        alive.insert(id, m.track_external(Bytes::mib(1)));
        m.set(m.root(0).unwrap(), id as usize % 20, Some(m.make(Shape::Owner, 0, id)));
        m.safepoint().unwrap();
        m.heap().runtime().destroyed.lock().unwrap().drain(..).for_each(|id| drop(alive.remove(&id)));
        assert!(alive.len() < 250, "{} MiB at step {id}", alive.len());
    }
}

#[test]
fn the_statistics_say_why_a_goal_was_missed() {
    let (mut m, _) = start::<u64>(options("heap=64m,pause-goal=10us"), 3_000_000);
    m.collect(Request::Young);
    m.collect(Request::Full);
    assert_eq!(
        Vec::from_iter(m.heap().statistics().overruns()),
        [(Overrun::Roots, 1), (Overrun::FullCollection, 1)]
    );
}

/// The marker has a loop of its own for like cells, which must end at any cell that differs.
#[test]
fn a_ring_of_cells_survives_with_its_hashed_cells_keys_and_strangers() {
    fn check<S: Width>() {
        const LENGTH: u64 = 3000;
        in_every_way::<S>(3, |m, way| {
            let mut hashes = Vec::new();
            for id in 0..LENGTH {
                m.push(if id % 301 == 7 { Shape::Array } else { Shape::Cell }, 5, id);
                // SAFETY: it is a root.
                hashes.extend((id % 97 < 2).then(|| unsafe { m.identity_hash(m.root(0).unwrap()) }));
            }
            let cells = |m: &Mutator<Test<S>>| -> Vec<_> {
                std::iter::successors(m.root(0), |&cell| m.get(cell, 0)).take(LENGTH as usize + 1).collect()
            };
            let made = cells(m);
            m.set(made[LENGTH as usize - 1], 0, m.root(0));
            // The ring is found only after the second ephemeron has begun to wait for a cell in it.
            let key = m.make(Shape::Node, 0, 0);
            let ephemerons = [(key, made[0]), (made[1500], m.tree(3, 1))]
                .map(|(key, value)| m.make_weak(Shape::Ephemeron, Some(key), Some(value), 0));
            let first = m.make_weak(Shape::Ephemeron, Some(ephemerons[1]), Some(key), 0);
            let table = m.make(Shape::Array, 3, 0);
            [first, ephemerons[0], ephemerons[1]]
                .into_iter()
                .enumerate()
                .for_each(|(index, each)| m.set(table, index, Some(each)));
            m.set_root(1, Some(table));
            way.collect(m, |m| m.set_root(0, None));

            let value = |m: &Mutator<Test<S>>, index| m.get(m.get(m.root(1).unwrap(), index).unwrap(), 1);
            assert!(m.is_tree(value(m, 2), 3, 1));
            m.set_root(0, value(m, 1));
            let kept = cells(m);
            assert!(kept.iter().map(|&cell| id_of(cell)).eq((0..LENGTH).rev().chain([LENGTH - 1])));
            let hashed = kept[..LENGTH as usize].iter().rev().filter(|&&cell| id_of(cell) % 97 < 2);
            // SAFETY: nothing has moved since they were read.
            assert!(hashed.map(|&cell| unsafe { m.identity_hash(cell) }).eq(hashes));
        });
    }
    check::<u64>();
    check::<u32>();
}

#[test]
fn stress_reaches_every_kind_of_pause_though_its_pauses_outrun_the_marker() {
    let (mut m, log) = start::<u64>(options("heap=64m,workers=2,stress=1"), 1);
    (0..400_000).for_each(|id| m.push(Shape::Node, 0, id));
    m.collect(Request::Full);
    // Unlinking every other node leaves regions that are worth a mixed pause.
    let mut next = m.root(0);
    while let Some(node) = next {
        next = m.get(node, 0).and_then(|dropped| m.get(dropped, 0));
        m.set(node, 0, next);
    }
    log.lock().unwrap().clear();
    while count(&log, Kind::Full) == 0 {
        m.make(Shape::Node, 0, 0);
        m.safepoint().unwrap();
    }
    assert!(count(&log, Kind::Remark) > 0 && count(&log, Kind::Mixed) > 0);
    assert_eq!(m.list().len(), 200_000);
}
