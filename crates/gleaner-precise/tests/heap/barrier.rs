//! Each way of changing a slot has both halves of the barrier.

use gleaner_precise::{CyclePoint, Mutator, Request};

use crate::runtime::{Program, Shape, Test, Width, options, start};

/// Replaces an old object's only reference to a tree, which marking has yet to reach, with a young tree.
fn exchange<S: Width>(replace: impl Fn(&Mutator<Test<S>>, *mut S, S) -> S) {
    let (mut m, _) = start::<S>(options("heap=8m,workers=1,verify"), 2);
    m.set_root(0, Some(m.make(Shape::Node, 0, 0)));
    m.set(m.root(0).unwrap(), 0, Some(m.tree(3, 1)));
    m.collect(Request::Full);
    m.hold_cycle_at(CyclePoint::MarkingStarted);
    let taken = replace(&m, m.slot(m.root(0).unwrap(), 0), m.pack(Some(m.tree(3, 100))));
    m.roots_mut()[1] = taken;
    m.hold_cycle_at(CyclePoint::Finished);
    assert!(m.is_tree(m.root(1), 3, 1) && m.is_tree(m.get(m.root(0).unwrap(), 0), 3, 100));
}

#[test]
fn swap() {
    // SAFETY: the slot and the word are current.
    exchange::<u64>(|m, slot, new| unsafe { m.swap(slot, new) });
    // SAFETY: `exchange` passes a slot of a current object, and a current compressed reference.
    exchange::<u32>(|m, slot, new| unsafe { m.swap(slot, new) });
}

#[test]
fn compare_and_exchange() {
    fn replace<S: Width>(m: &Mutator<Test<S>>, slot: *mut S, new: S) -> S {
        // SAFETY: the slot and the words are current.
        unsafe {
            let present = m.compare_exchange(slot, S::default(), new).unwrap_err();
            m.compare_exchange(slot, present, new).unwrap()
        }
    }
    exchange::<u64>(replace);
    exchange::<u32>(replace);
}

/// The barrier's first test takes such a word for one in some region or other.
#[test]
fn a_store_outside_the_heap_is_a_plain_store() {
    let (mut m, _) = start::<u64>(options("heap=1m,region=4k,workers=1,verify"), 1);
    m.set_root(0, Some(m.tree(8, 1)));
    m.hold_cycle_at(CyclePoint::MarkingStarted);
    let (young, mut outside) = (m.pack(Some(m.tree(0, 2))), vec![m.roots()[0]; 1 << 20]);
    // SAFETY: the words are ours, and the reference is current.
    outside.iter_mut().step_by(256).for_each(|word| unsafe { m.store(word, young) });
    m.hold_cycle_at(CyclePoint::Finished);
    assert!(outside.iter().step_by(256).all(|&word| word == young) && m.is_tree(m.root(0), 8, 1));
}
