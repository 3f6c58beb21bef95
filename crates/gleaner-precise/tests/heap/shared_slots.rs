//! Slots that are reported both as roots and by an object, as a running coroutine's stack is.

use gleaner_precise::{Mutator, Object, Request};

use crate::runtime::{Program, Shape, Test, id_of, options, start};

/// An owner in root 0 whose one slot is also the global root.
fn owner_of_the_global_root() -> Mutator<Test<u64>> {
    let (mut m, _) = start::<u64>(options("heap=16m,workers=1,poison"), 9);
    m.set_root(0, Some(m.make(Shape::Owner, 1, 0)));
    m.collect(Request::Full);
    m
}

fn report_as_root(m: &Mutator<Test<u64>>, slot: Option<*mut u64>) {
    let (bytes, places) = &mut *m.heap().runtime().code.lock().unwrap();
    *places = Vec::from_iter(slot.map(|slot| (slot.addr().wrapping_sub(bytes.as_ptr().addr()), false)));
}

fn owned_slot(owner: Object) -> *mut u64 {
    // SAFETY: it is an owner with one reference.
    unsafe { (*owner.body().cast::<crate::runtime::Owned>()).references.as_mut_ptr() }
}

#[test]
fn an_owner_stays_logged_when_a_root_has_moved_its_target() {
    let mut m = owner_of_the_global_root();
    m.set(m.root(0).unwrap(), 0, Some(m.make(Shape::Node, 0, 42)));
    report_as_root(&m, Some(owned_slot(m.root(0).unwrap())));
    m.collect(Request::Young);
    report_as_root(&m, None);
    m.collect(Request::Young);
    assert_eq!(m.get(m.root(0).unwrap(), 0).map(id_of), Some(42));
}

#[test]
fn a_pinned_object_that_becomes_old_remembers_a_slot_that_a_root_has_redirected() {
    let mut m = owner_of_the_global_root();
    // SAFETY: the object is current.
    let pin = unsafe { m.pin(m.make(Shape::Array, 100_000, 0)) };
    m.set(pin.object(), 0, Some(m.make(Shape::Node, 0, 42)));
    report_as_root(&m, Some(m.slot(pin.object(), 0)));
    m.collect(Request::Young);
    report_as_root(&m, None);
    m.collect(Request::Young);
    assert_eq!(m.get(pin.object(), 0).map(id_of), Some(42));
}

#[test]
fn compaction_redirects_such_a_slot_once() {
    for is_inside_a_pinned_object in [false, true] {
        let mut m = owner_of_the_global_root();
        if is_inside_a_pinned_object {
            m.set_root(0, Some(m.make(Shape::Array, 100_000, 0)));
        }
        for index in 1..9 {
            m.make(Shape::Node, 0, 99);
            m.set_root(index, Some(m.make(Shape::Node, 0, index as u64)));
        }
        let holder = m.root(0).unwrap();
        m.set(holder, 0, Some(m.make(Shape::Node, 0, 42)));
        report_as_root(
            &m,
            Some(if is_inside_a_pinned_object { m.slot(holder, 0) } else { owned_slot(holder) }),
        );
        m.collect(Request::Full);
        assert_eq!(m.get(m.root(0).unwrap(), 0).map(id_of), Some(42));
    }
}
