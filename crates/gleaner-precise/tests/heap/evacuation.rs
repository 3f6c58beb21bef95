//! Young pauses on heaps whose contents are known exactly.

use std::sync::{Arc, Mutex};

use gleaner_precise::observe::{Collection, Destination, Event, Kind, Listener};
use gleaner_precise::{Bytes, Request};

use crate::runtime::{Log, Program, Shape, Width, id_of, options, start};

const NODE: Bytes = Bytes::new(32);

fn last(log: &Log) -> Collection {
    log.lock().unwrap().last().unwrap().clone()
}

#[test]
fn the_age_table_follows_a_cohort_and_then_stops_ageing_it() {
    let (mut m, log) = start::<u64>(options("heap=32m,workers=2,eden=16m,verify"), 2);
    m.set_root(0, Some(m.tree(12, 1)));
    m.tree(13, 1);
    let live = NODE * ((1 << 13) - 1);

    m.collect(Request::Young);
    let first = last(&log).evacuation;
    assert_eq!((first.ages[0], first.total(|worker| worker.survived)), (live, live));
    assert_eq!(first.surviving_words.iter().sum::<usize>(), live.words());
    assert_eq!(first.surviving_words.last(), Some(&0), "the last region held only garbage");

    m.collect(Request::Young);
    let second = last(&log).evacuation;
    assert_eq!(
        (second.ages[0], second.ages[1], second.total(|worker| worker.promoted)),
        (Bytes::ZERO, live, live)
    );

    m.collect(Request::Young);
    assert_eq!(last(&log).evacuation.tenuring_threshold, 0, "ageing freed nothing");
    assert!(m.is_tree(m.root(0), 12, 1));
}

#[test]
fn survivors_that_do_not_fit_are_promoted() {
    let (mut m, log) = start::<u64>(options("heap=32m,workers=1,eden=1m,verify"), 1);
    m.set_root(0, Some(m.tree(15, 1)));
    m.collect(Request::Young);
    let worker = &last(&log).evacuation.workers[0];
    assert!(worker.survived > Bytes::ZERO && worker.promoted > Bytes::ZERO, "{worker:?}");
    assert_eq!(worker.survived + worker.promoted, NODE * ((1 << 16) - 1));
    assert!(m.is_tree(m.root(0), 15, 1));
}

#[test]
fn a_pause_visits_exactly_the_slots_that_were_written() {
    let (mut m, log) = start::<u64>(options("heap=64m,workers=1,verify"), 1);
    m.set_root(0, Some(m.make(Shape::Array, 1_000_000, 0)));
    m.collect(Request::Full);
    let written = [100, 101, 500_000, 999_999];
    for index in written.into_iter().chain(written) {
        m.set(m.root(0).unwrap(), index, Some(m.make(Shape::Node, 0, index as u64)));
    }
    m.collect(Request::Young);
    let worker = &last(&log).evacuation.workers[0];
    assert_eq!((worker.cards, worker.remembered_slots, worker.survived), (3, 4, NODE * 4));
    assert!(written.iter().all(|&index| m.get(m.root(0).unwrap(), index).map(id_of) == Some(index as u64)));
}

fn keeps_everything_when_there_is_no_room<S: Width>(workers: usize) {
    let (mut m, log) = start::<S>(options(&format!("heap=2m,workers={workers},eden=2m,verify")), 1);
    let mut count = 0;
    while let Ok(node) = m.try_make(Shape::Node, 0, count) {
        m.set(node, 0, m.root(0));
        m.set_root(0, Some(node));
        count += 1;
    }
    m.collect(Request::Young);
    let report = last(&log);
    assert!(
        report.kind != Kind::Full && report.evacuation.total(|worker| worker.failed) > Bytes::mib(1),
        "{report}"
    );
    assert!(m.list().into_iter().eq((0..count).rev()));
}

#[test]
fn a_full_heap_keeps_its_objects_in_place() {
    keeps_everything_when_there_is_no_room::<u64>(1);
    keeps_everything_when_there_is_no_room::<u32>(4);
}

#[test]
fn workers_racing_for_shared_objects_copy_each_once() {
    for list in ["workers=8", "workers=8,fail-evacuation=3"] {
        let (mut m, log) = start::<u64>(options(&format!("heap=64m,eden=32m,verify,{list}")), 1);
        let shared: Vec<_> =
            (0..5000).map(|id| m.make(Shape::Leaf, 8 + 600 * (id as usize % 2), id)).collect();
        let array = m.make(Shape::Array, 400_000, 0);
        (0..400_000).for_each(|index| m.set(array, index, Some(shared[index % shared.len()])));
        m.set_root(0, Some(array));
        m.collect(Request::Young);
        assert_eq!(m.root(0), Some(array), "a large object never moves");
        assert!((0..400_000).all(|index| m.get(array, index) == m.get(array, index % 5000)));
        assert!((0..5000).all(|index| m.get(array, index).map(id_of) == Some(index as u64)));
        let survived =
            last(&log).evacuation.total(|worker| worker.survived + worker.promoted + worker.failed);
        assert_eq!(survived, Bytes::new(2500 * (32 + 632)));
    }
}

#[test]
fn unaligned_roots_of_both_widths_move_once_even_if_reported_twice() {
    let (mut m, _) = start::<u32>(options("heap=8m,verify"), 1);
    let base = m.heap().base();
    m.set_root(0, Some(m.tree(6, 1)));
    let (wide, narrow) = (m.make(Shape::Node, 0, 7), m.make(Shape::Node, 0, 8));
    let mut bytes = vec![0xCC];
    bytes.extend(u64::pack(wide.address(), base).to_ne_bytes());
    bytes.extend(u32::pack(narrow.address(), base).to_ne_bytes());
    *m.heap().runtime().code.lock().unwrap() = (bytes, vec![(1, false), (9, true), (1, false), (9, true)]);

    let mut places = vec![wide];
    for request in [Request::Young, Request::Young, Request::Full] {
        if request == Request::Full {
            m.set_root(0, None);
        }
        m.collect(request);
        let bytes = m.heap().runtime().code.lock().unwrap().0.clone();
        let wide = u64::from_ne_bytes(bytes[1..9].try_into().unwrap());
        let narrow = u32::from_ne_bytes(bytes[9..].try_into().unwrap());
        let wide = m.unpack(u32::pack(wide as usize, base)).unwrap();
        assert_eq!((bytes[0], id_of(wide), m.unpack(narrow).map(id_of)), (0xCC, 7, Some(8)));
        assert!(places.last() != Some(&wide), "{request:?} did not move it");
        places.push(wide);
    }
}

#[test]
fn a_dead_large_object_goes_in_the_next_young_pause() {
    let (mut m, log) = start::<u64>(options("heap=16m,verify"), 0);
    for id in 0..100 {
        m.make(Shape::Leaf, 3 << 20, id);
        m.safepoint().unwrap();
    }
    assert!(
        log.lock()
            .unwrap()
            .iter()
            .all(|report| report.kind == Kind::Young && report.used_after == Bytes::ZERO)
    );
}

#[test]
fn listeners_that_ask_hear_of_each_copy_and_each_failure() {
    /// The age and destination of a copy, or `None` for a failure.
    type Outcome = Option<(u8, Destination)>;
    #[derive(Clone, Default)]
    struct Copies(Arc<Mutex<Vec<Outcome>>>);
    impl Listener for Copies {
        fn event(&self, event: &Event<'_>) {
            match *event {
                Event::Promoted { size: NODE, age, destination, .. } => {
                    self.0.lock().unwrap().push(Some((age, destination)))
                }
                Event::EvacuationFailed { size: NODE, .. } => self.0.lock().unwrap().push(None),
                _ => {}
            }
        }
        fn wants_object_events(&self) -> bool {
            true
        }
    }
    let copies = Copies::default();
    let (mut m, _) = start::<u64>(options("heap=8m,workers=1,fail-evacuation=7").listener(copies.clone()), 1);
    m.set_root(0, Some(m.tree(2, 1)));
    m.collect(Request::Young);
    m.collect(Request::Young);
    let count = |wanted| copies.0.lock().unwrap().iter().filter(|&&event| event == wanted).count();
    let counts = [Some((0, Destination::Survivor)), Some((1, Destination::Old)), None].map(count);
    assert_eq!(counts, [6, 5, 2]);
}

#[test]
fn stress_collects_at_the_first_safepoint_after_that_many_allocations() {
    let (mut m, _) = start::<u64>(options("heap=8m,stress=10,workers=1"), 0);
    for expected in 0..4 {
        for id in 0..10 {
            m.safepoint().unwrap();
            assert_eq!(m.heap().statistics().collections, expected);
            m.make(Shape::Node, 0, id);
        }
    }
}
