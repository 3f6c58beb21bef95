//! Weak slots, ephemerons and finalization, in every kind of collection.

use gleaner_precise::{CyclePoint, Mutator, Object, Request, TypeInfo, WeakTable};

use crate::runtime::{Program, Shape, Test, Width, id_of, options, start};

/// A way to decide on objects that were all made since the last collection.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    Young,
    Full,
    /// They are first made old, and die before marking starts.
    Marking,
    /// They are first made old, and die after a remark has made candidates of their regions.
    Mixed,
}

impl Way {
    /// Lets `drop` drop some roots at the right moment, and collects.
    pub fn collect<S: Width>(self, m: &mut Mutator<Test<S>>, drop: impl FnOnce(&mut Mutator<Test<S>>)) {
        match self {
            Self::Young | Self::Full => {}
            Self::Marking => m.collect(Request::Full),
            Self::Mixed => m.hold_cycle_at(CyclePoint::BeforeMixed),
        }
        drop(m);
        match self {
            Self::Young => m.collect(Request::Young),
            Self::Full => m.collect(Request::Full),
            Self::Marking | Self::Mixed => m.hold_cycle_at(CyclePoint::Finished),
        }
    }
}

pub fn in_every_way<S: Width>(roots: usize, test: impl Fn(&mut Mutator<Test<S>>, Way)) {
    for list in ["workers=1", "workers=4", "workers=2,fail-evacuation=3"] {
        for way in [Way::Young, Way::Full, Way::Marking, Way::Mixed] {
            println!("{list}, {way:?}");
            test(&mut start::<S>(options(&format!("heap=256m,eden=64m,verify,{list}")), roots).0, way);
        }
    }
}

#[test]
fn a_weak_slot_follows_a_live_target_and_is_cleared_for_a_dead_one() {
    in_every_way::<u32>(4, |m, way| {
        for index in 0..2 {
            m.set_root(index, Some(m.tree(2, 1)));
            m.set_root(2 + index, Some(m.make_weak(Shape::Weak, m.root(index), None, 0)));
        }
        way.collect(m, |m| m.set_root(1, None));
        assert_eq!([2, 3].map(|index| m.get(m.root(index).unwrap(), 0)), [m.root(0), None]);
        assert!(m.is_tree(m.root(0), 2, 1));
    });
}

#[test]
fn the_strong_slot_beside_a_weak_one_keeps_its_target() {
    in_every_way::<u32>(1, |m, way| {
        m.set_root(0, Some(m.make_weak(Shape::Weak, Some(m.tree(0, 9)), Some(m.tree(3, 1)), 0)));
        way.collect(m, |_| {});
        assert!(m.is_tree(m.get(m.root(0).unwrap(), 1), 3, 1));
        assert_eq!([m.roots()[0], 0].map(|word| m.referent(word)), [m.root(0), None]);
    });
}

#[test]
fn a_weak_slot_to_a_large_object_is_cleared_too() {
    in_every_way::<u64>(2, |m, way| {
        m.set_root(0, Some(m.make(Shape::Array, 200_000, 1)));
        m.set_root(1, Some(m.make_weak(Shape::Ephemeron, m.root(0), m.root(0), 0)));
        way.collect(m, |m| m.set_root(0, None));
        assert_eq!(
            m.get(m.root(1).unwrap(), 0).is_some(),
            way == Way::Mixed,
            "a mixed pause frees no large object"
        );
    });
}

#[test]
fn a_value_that_refers_to_its_own_key_keeps_neither() {
    in_every_way::<u64>(2, |m, way| {
        let (key, value) = (m.make(Shape::Node, 0, 1), m.make(Shape::Owner, 1, 2));
        m.set(value, 0, Some(key));
        m.set_root(0, Some(key));
        m.set_root(1, Some(m.make_weak(Shape::Ephemeron, Some(key), Some(value), 0)));
        way.collect(m, |m| m.set_root(0, None));
        assert_eq!([0, 1].map(|slot| m.get(m.root(1).unwrap(), slot)), [None, None]);
        assert_eq!(*m.heap().runtime().destroyed.lock().unwrap(), [2]);
    });
}

#[test]
fn a_chain_of_ephemerons_lives_as_far_as_its_keys_in_any_order() {
    const LINKS: usize = 3000;
    for way_through in [
        |_: &mut [usize]| {},
        <[usize]>::reverse,
        |order: &mut [usize]| fastrand::Rng::with_seed(1).shuffle(order),
    ] {
        in_every_way::<u64>(3, |m, way| {
            let shapes = [Shape::Node, Shape::Leaf, Shape::Custom, Shape::Node];
            let keys: Vec<Object> = (0..=2 * LINKS).map(|id| m.make(shapes[id % 4], 1, id as u64)).collect();
            let table = m.make(Shape::Array, 2 * LINKS, 0);
            let mut order = Vec::from_iter(0..2 * LINKS);
            way_through(&mut order);
            // Two chains: the first ends where the second begins, and has no link to it.
            for (place, &link) in order.iter().enumerate() {
                let value = (link + 1 != LINKS).then_some(keys[link + 1]);
                m.set(
                    table,
                    place,
                    Some(m.make_weak(Shape::Ephemeron, Some(keys[link]), value, link as u64)),
                );
            }
            [table, keys[0], keys[LINKS]]
                .into_iter()
                .enumerate()
                .for_each(|(index, object)| m.set_root(index, Some(object)));
            // Mixed pauses take a group at a time, and references between groups count as strong.
            way.collect(m, |m| m.set_root(2, None));
            for link in (0..2 * LINKS).map(|place| m.get(m.root(0).unwrap(), place).unwrap()) {
                let (id, key) = (id_of(link), m.get(link, 0).map(id_of));
                assert!(
                    key == (id < LINKS as u64).then_some(id) || way == Way::Mixed && key == Some(id),
                    "{id}: {key:?}"
                );
                assert!(m.get(link, 1).is_none_or(|value| key.is_some() && id_of(value) == id + 1));
            }
        });
    }
}

#[test]
fn a_weak_target_that_is_read_during_marking_survives() {
    for point in [CyclePoint::MarkingStarted, CyclePoint::MarkingPartway, CyclePoint::BeforeRemark] {
        for slot in 0..2 {
            let (mut m, _) = start::<u64>(options("heap=16m,verify"), 2);
            m.set_root(0, Some(m.tree(3, 1)));
            m.set_root(1, Some(m.make_weak(Shape::Ephemeron, m.root(0), Some(m.tree(3, 1)), 0)));
            m.collect(Request::Full);
            m.set_root(0, None);
            m.hold_cycle_at(point);
            m.set_root(0, m.get(m.root(1).unwrap(), slot));
            m.hold_cycle_at(CyclePoint::Finished);
            assert!(m.is_tree(m.root(0), 3, 1));
            assert_eq!(m.is_tree(m.get(m.root(1).unwrap(), 1), 3, 1), slot == 0);
        }
    }
}

#[test]
fn an_abandoned_collection_clears_nothing() {
    let (mut m, _) = start::<u64>(options("heap=16m,workers=1,eden=8m,verify"), 2);
    let keys: Vec<Object> = (0..=500).map(|id| m.make(Shape::Node, 0, id)).collect();
    let table = m.make(Shape::Array, 500, 0);
    (0..500).for_each(|link| {
        m.set(
            table,
            499 - link,
            Some(m.make_weak(Shape::Ephemeron, Some(keys[link]), Some(keys[link + 1]), 0)),
        )
    });
    m.set_root(0, Some(table));
    m.set_root(1, Some(keys[0]));
    for limit in 1..40 {
        let mut asked = 0;
        assert!(!m.collect_unless(|| {
            asked += 1;
            asked > limit
        }));
    }
    m.collect(Request::Full);
    assert_eq!(m.get(m.get(m.root(0).unwrap(), 0).unwrap(), 1).map(id_of), Some(500));
}

#[test]
fn old_weak_objects_cost_a_young_pause_nothing() {
    let (mut m, log) = start::<u64>(options("heap=64m"), 1);
    let (table, queue) = (m.make(Shape::Array, 100_000, 0), m.heap().finalization_queue());
    (0..100_000).for_each(|index| {
        m.set(table, index, Some(m.make_weak(Shape::Ephemeron, Some(table), Some(table), 0)))
    });
    // SAFETY: the objects are current.
    (0..100_000).for_each(|index| unsafe { m.register_finalizer(m.get(table, index).unwrap(), &queue) });
    m.set_root(0, Some(table));
    m.collect(Request::Full);
    m.collect(Request::Young);
    let pause = log.lock().unwrap().last().unwrap().clone();
    assert_eq!((pause.roots.slots, pause.evacuation.total(|worker| worker.remembered_slots)), (1, 0));
}

#[test]
fn a_dead_cycle_is_handed_back_whole_and_once_after_its_weak_slots_are_cleared() {
    in_every_way::<u64>(3, |m, way| {
        let queue = m.heap().finalization_queue();
        let [first, second, kept] = [1, 2, 3].map(|id| m.make(Shape::Owner, 2, id));
        for (from, to) in [(first, second), (second, first), (kept, kept)] {
            m.set(from, 0, Some(to));
            m.set(from, 1, Some(m.tree(2, 1)));
            // SAFETY: the object is current.
            unsafe { m.register_finalizer(from, &queue) };
        }
        m.set_root(0, Some(first));
        m.set_root(1, Some(kept));
        m.set_root(2, Some(m.make_weak(Shape::Weak, Some(second), None, 0)));
        way.collect(m, |m| m.set_root(0, None));
        assert_eq!((queue.len(), m.get(m.root(2).unwrap(), 0)), (2, None));
        assert!(!queue.is_empty());

        // They wait in the queue through any collection.
        [Request::Young, Request::Full].into_iter().for_each(|request| m.collect(request));
        let back: Vec<Object> = std::iter::from_fn(|| m.next_finalizable(&queue)).collect();
        assert_eq!(back.iter().map(|&object| id_of(object)).sum::<u64>(), 3);
        assert!(back.iter().all(|&object| back.contains(&m.get(object, 0).unwrap()) && m.is_tree(m.get(object, 1), 2, 1)));
        assert!(m.heap().runtime().destroyed.lock().unwrap().is_empty());

        m.collect(Request::Full);
        assert_eq!((queue.len(), m.heap().runtime().destroyed.lock().unwrap().len()), (0, 2));
        assert!(queue.is_empty());
        m.set_root(1, None);
        m.collect(Request::Full);
        assert_eq!(m.next_finalizable(&queue).map(id_of), Some(3));
    });
}

#[test]
fn weak_objects_that_only_a_finalizer_reaches_are_decided_too() {
    in_every_way::<u64>(2, |m, way| {
        let (queue, holder, key) = (m.heap().finalization_queue(), m.tree(0, 0), m.tree(0, 7));
        let weak = m.make_weak(Shape::Weak, Some(m.tree(0, 8)), None, 0);
        m.set(holder, 0, Some(weak));
        m.set(holder, 1, Some(m.make_weak(Shape::Ephemeron, Some(key), Some(m.tree(3, 1)), 0)));
        // SAFETY: the object is current.
        unsafe { m.register_finalizer(holder, &queue) };
        m.set_root(0, Some(holder));
        m.set_root(1, Some(m.make(Shape::Node, 0, 0)));
        m.set(m.root(1).unwrap(), 0, Some(key));
        m.set(m.root(1).unwrap(), 1, m.get(weak, 0));
        way.collect(m, |m| {
            m.set_root(0, None);
            m.set(m.root(1).unwrap(), 1, None);
        });
        let holder = m.next_finalizable(&queue).unwrap();
        let target = m.get(m.get(holder, 0).unwrap(), 0).map(id_of);
        assert!(target.is_none() || way == Way::Mixed && target == Some(8));
        assert!(m.is_tree(m.get(m.get(holder, 1).unwrap(), 1), 3, 1));
    });
}

#[test]
fn a_weak_table_holds_the_entries_whose_keys_live() {
    const KEYS: usize = 200;
    // Many keys share each hash.
    let hash = |index: usize| index as u64 % 23;
    let (mut m, _) = start::<u32>(options("heap=8m,verify"), KEYS + 1);
    static HOLDER: TypeInfo = TypeInfo::new("Holder", 4).with_references(1);
    // SAFETY: zero is an empty table.
    let holder = unsafe { m.allocate(&HOLDER, 0) }.unwrap();
    m.set_root(KEYS, Some(holder));
    fn table(m: &Mutator<Test<u32>>) -> WeakTable<'_, Test<u32>> {
        // SAFETY: the holder is a root, and its slot is the table's alone.
        unsafe { WeakTable::of(m, m.root(KEYS).unwrap()) }
    }
    for index in 0..KEYS {
        m.set_root(index, Some(m.tree(0, index as u64)));
        // SAFETY: both words are current.
        unsafe { table(&m).insert(hash(index), m.roots()[index], m.pack(Some(m.tree(1, index as u64)))) }
            .unwrap();
    }
    for index in (0..KEYS).step_by(3) {
        assert!(m.is_tree(
            m.unpack(table(&m).remove(hash(index), m.roots()[index]).unwrap()),
            1,
            index as u64
        ));
    }
    (1..KEYS).step_by(3).for_each(|index| m.set_root(index, None));
    m.collect(Request::Full);
    assert_eq!(table(&m).entries().count(), KEYS / 3);
    for index in 0..KEYS {
        let key = table(&m).find(hash(index), |key| id_of(m.unpack(key).unwrap()) == index as u64);
        assert_eq!(key, (index % 3 == 2).then(|| m.roots()[index]));
        let value = table(&m).get(hash(index), m.roots()[index]).and_then(|value| m.unpack(value));
        assert_eq!(m.is_tree(value, 1, index as u64), key.is_some());
    }
}

#[test]
fn a_dropped_queue_keeps_nothing_alive() {
    let (mut m, _) = start::<u64>(options("heap=8m,verify"), 0);
    let queue = m.heap().finalization_queue();
    // SAFETY: the objects are current.
    let register =
        |m: &Mutator<Test<u64>>, id| unsafe { m.register_finalizer(m.make(Shape::Owner, 0, id), &queue) };
    register(&m, 1);
    m.collect(Request::Young);
    register(&m, 2);
    drop(queue);
    m.collect(Request::Full);
    assert_eq!(m.heap().runtime().destroyed.lock().unwrap().len(), 2);
}

#[test]
#[should_panic = "belongs to another heap"]
fn another_heaps_queue_is_refused() {
    let [(first, _), (second, _)] = [(); 2].map(|()| start::<u64>(options("heap=2m"), 0));
    first.next_finalizable(&second.heap().finalization_queue());
}
