//! What a finalizer sees of weak references and weak tables, by Lua's rules.

use gleaner::__private::CyclePoint;
use gleaner::{Ephemeron, FinalizationQueue, Weak, WeakMap};

use crate::*;

#[derive(Trace)]
struct Watchers<'m> {
    short: Weak<'m, Node<'m>>,
    long: Weak<'m, Node<'m>>,
    short_notes: WeakMap<'m, Node<'m>, Link<'m>>,
    long_notes: WeakMap<'m, Node<'m>, Link<'m>>,
}

/// Watches a node that only the registered `owner` refers to.
fn watch<'m>(m: &'m Mutator, owner: Gc<'m, Node<'m>>) -> Watchers<'m> {
    let (part, short_notes, long_notes) = (node(m, 2), WeakMap::new(), WeakMap::long());
    owner.next.set(m, Some(part));
    for notes in [&short_notes, &long_notes] {
        // The note is itself a key, and one key dies with nothing to bring it back.
        let note = node(m, 3);
        for (key, value) in [(part, note), (note, node(m, 4)), (node(m, 5), node(m, 6))] {
            notes.insert(m, key, Some(value)).unwrap();
        }
    }
    Watchers {
        short: Weak::new(m, part).unwrap(),
        long: Weak::long(m, part).unwrap(),
        short_notes,
        long_notes,
    }
}

#[test]
fn long_references_last_through_finalization_in_every_kind_of_collection() {
    type Collect = fn(&mut Mutator);
    let collections: [(bool, Collect); 3] = [
        (false, |m| m.collect(Request::Young)),
        (true, |m| m.hold_cycle_at(CyclePoint::Finished)),
        (true, |m| m.collect(Request::Full)),
    ];
    for (is_old, collect) in collections {
        with(checked(), |m| {
            let (queue, owner) = (FinalizationQueue::<Node>::new(m), node(m, 1));
            queue.register(m, owner);
            let (watchers, owner) = (m.root(watch(m, owner)), m.root(owner));
            if is_old {
                m.collect(Request::Full);
            }
            drop(owner);
            collect(m);

            let Watchers { short, long, short_notes, long_notes } = watchers.get(m);
            assert!(short.is_cleared() && short_notes.iter(m).next().is_none());
            let part = long.upgrade(m).expect("it is dead, but can be brought back");
            assert!(Gc::ptr_eq(part, queue.pop(m).unwrap().next.get().unwrap()));
            let note = long_notes.get(m, part).flatten().unwrap();
            assert_eq!((note.value, long_notes.get(m, note).flatten().unwrap().value), (3, 4));
            assert_eq!(long_notes.iter(m).count(), 2);

            let brought_back = m.root(part);
            move_everything(m);
            assert_eq!(watchers.get(m).long_notes.iter(m).count(), 2);
            drop(brought_back);
            m.hold_cycle_at(CyclePoint::Finished);
            assert!(watchers.get(m).long.is_cleared() && watchers.get(m).long_notes.iter(m).next().is_none());
        });
    }
}

/// Under `stress`, pauses stop at every step of clearing that they may.
#[test]
fn a_long_reference_never_reads_as_cleared_before_its_finalizer_has_run() {
    stressed(|m| {
        let queue = FinalizationQueue::<Node>::new(m);
        let (mut longs, mut recent) =
            (m.root(Vec::<Option<Weak<Node>>>::new()), m.root([None::<Gc<Node>>; 20]));
        for at in 0..1500 {
            let owner = m.alloc(Node { value: at, next: Field::new(Some(node(m, at))) });
            queue.register(m, owner);
            longs.get_mut(m).push(Some(Weak::long(m, owner.next.get().unwrap()).unwrap()));
            recent.get_mut(m)[at as usize % 20] = Some(owner);
            m.safepoint().unwrap();
            assert!(longs.get(m).iter().flatten().all(|long| !long.is_cleared()));
            while let Some(dead) = queue.pop(m) {
                let long = longs.get_mut(m)[dead.value as usize].take().unwrap();
                assert_eq!(long.upgrade(m).unwrap().value, dead.value);
            }
        }
        assert!(m.heap().statistics().marking_cycles > 5 && longs.get(m).iter().flatten().count() < 500);
    });
}

#[test]
fn an_object_can_be_made_with_a_weak_reference_to_itself() {
    #[derive(Trace)]
    struct Own<'m>(Weak<'m, Own<'m>>);
    stressed(|m| {
        let own = m.alloc_cyclic(|weak| {
            assert!(weak.upgrade(m).is_none());
            Own(weak)
        });
        let own = m.root(own.unwrap());
        move_everything(m);
        assert!(Gc::ptr_eq(own.get(m).0.upgrade(m).unwrap(), *own.get(m)));
        assert!(own.get(m).0.refers_to(*own.get(m)) && !own.get(m).0.refers_to(m.alloc(0)));
        let weak = m.root(own.into_inner(m).0);
        m.collect(Request::Full);
        assert!(weak.get(m).is_cleared());
    });
}

/// JavaScript's `FinalizationRegistry` hands back a token, and never the object itself.
#[test]
fn a_token_that_is_tied_to_an_object_arrives_when_that_dies() {
    stressed(|m| {
        let (queue, target, token) = (FinalizationQueue::<Node>::new(m), node(m, 1), node(m, 2));
        queue.register(m, token);
        let (tie, target) = (m.root(Ephemeron::new(m, target, token).unwrap()), m.root(target));
        move_everything(m);
        assert!(queue.is_empty());
        drop(target);
        m.collect(Request::Full);
        assert!(tie.get(m).is_cleared());
        assert_eq!(queue.pop(m).unwrap().value, 2);
    });
}
