//! Proof that `verify` can fail: each test breaks a rule on purpose.

use gleaner_precise::{CyclePoint, Mutator, Request, TypeInfo};

use crate::runtime::{Owned, Program, Shape, Test, options, start};
use crate::{aborts_saying, in_child};

/// Root 0 is an old object of `shape` with two slots.
fn with_old(shape: Shape) -> Mutator<Test<u64>> {
    let (mut m, _) = start(options("heap=8m,workers=1,verify"), 2);
    m.set_root(0, Some(m.make(shape, 2, 1)));
    m.collect(Request::Full);
    m
}

#[test]
fn a_missed_barrier_names_the_holder_and_the_offset() {
    aborts_saying(&["missed write barrier", "before collection 2", "old `Node`", "at offset 24"], || {
        let mut m = with_old(Shape::Node);
        // SAFETY: it is not, on purpose; the verifier ends the process before any harm is done.
        unsafe { m.slot(m.root(0).unwrap(), 1).write(m.pack(Some(m.make(Shape::Node, 0, 2)))) };
        m.collect(Request::Young);
    });
}

#[test]
fn a_vector_changed_without_logging_is_reported() {
    aborts_saying(&["missed write barrier", "old `Owner`", "a slot that it owns"], || {
        let mut m = with_old(Shape::Owner);
        let young = m.pack(Some(m.make(Shape::Node, 0, 2)));
        // SAFETY: the root is a current `Owner`, which only this thread uses. Not logging it is the fault under test.
        unsafe { (*m.root(0).unwrap().body().cast::<Owned>()).references.push(young) };
        m.collect(Request::Young);
    });
}

#[test]
fn a_missed_root_is_reported_where_it_turns_up() {
    aborts_saying(&["dangling reference", "`Array`", "at offset 32"], || {
        let mut m = with_old(Shape::Array);
        let unrooted = m.make(Shape::Node, 0, 2);
        m.collect(Request::Young);
        m.set(m.root(0).unwrap(), 1, Some(unrooted));
        m.collect(Request::Young);
    });
}

#[test]
fn a_root_into_the_middle_of_an_object_is_reported() {
    aborts_saying(&["dangling reference", "a root refers to"], || {
        let mut m = with_old(Shape::Node);
        m.roots_mut()[1] = m.roots()[0] + 8;
        m.collect(Request::Young);
    });
}

#[test]
fn a_root_of_another_heap_is_reported() {
    aborts_saying(&["foreign root", "in another heap"], || {
        let (other, mut m) = (with_old(Shape::Node), with_old(Shape::Node));
        m.roots_mut()[1] = other.roots()[0];
        m.collect(Request::Young);
    });
}

#[test]
fn a_bitmap_that_leaves_the_object_is_refused() {
    static SHORT: TypeInfo = TypeInfo::new("Short", 8).with_references(0b10);
    // SAFETY: it is not, on purpose; the type is refused before it is used.
    let allocate = || unsafe { with_old(Shape::Node).allocate(&SHORT, 0) }.is_ok();
    let message = std::panic::catch_unwind(allocate).unwrap_err().downcast::<String>().unwrap();
    assert!(message.contains("bad type `Short`"), "{message}");
}

#[test]
fn a_skipped_field_is_reported_once_and_a_number_is_not() {
    let output = in_child(|| {
        let mut m = with_old(Shape::Node);
        for _ in 0..2 {
            let address = m.roots()[0];
            m.make(Shape::Node, 0, address);
            m.make(Shape::Array, 0, address);
            m.make(Shape::Array, 0, address + 8);
            m.collect(Request::Young);
        }
    });
    let Some(stderr) = output.map(|output| String::from_utf8(output.stderr).unwrap()) else { return };
    assert_eq!(stderr.matches("skipped field").count(), 1, "{stderr}");
    assert!(stderr.contains("`Node`") && stderr.contains("at offset 8,"), "{stderr}");
}

#[test]
fn a_write_past_an_object_is_reported() {
    aborts_saying(&["corrupt header"], || {
        let mut m = with_old(Shape::Node);
        let leaf = m.make(Shape::Leaf, 8, 2);
        m.make(Shape::Node, 0, 3);
        // SAFETY: the write runs on into the next object, which is heap memory. The verifier aborts before that is
        // used.
        unsafe { leaf.elements().write_bytes(0xFF, 16) };
        m.collect(Request::Young);
    });
}

#[test]
fn a_deletion_that_escapes_the_marker_is_caught_by_the_stopped_trace() {
    aborts_saying(&["concurrent marking missed an object", "a root refers to"], || {
        let mut m = with_old(Shape::Node);
        m.set(m.root(0).unwrap(), 0, Some(m.make(Shape::Node, 0, 2)));
        m.hold_cycle_at(CyclePoint::MarkingStarted);
        m.set_root(1, m.get(m.root(0).unwrap(), 0));
        // SAFETY: the slot belongs to a current object. Skipping the barrier is the fault under test.
        unsafe { m.slot(m.root(0).unwrap(), 0).write(0) };
        m.hold_cycle_at(CyclePoint::Finished);
    });
}

#[test]
fn an_unremembered_reference_to_a_candidate_is_reported() {
    aborts_saying(&["missed write barrier", "movable old object"], || {
        let mut m = with_old(Shape::Node);
        m.set_root(1, Some(m.make(Shape::Array, 50_000, 2)));
        m.hold_cycle_at(CyclePoint::BeforeMixed);
        // SAFETY: the slot lies within a current array. Skipping the barrier is the fault under test.
        unsafe { m.slot(m.root(1).unwrap(), 7).write(m.roots()[0]) };
        m.hold_cycle_at(CyclePoint::Finished);
    });
}

#[test]
fn a_panic_in_a_listener_aborts_with_a_message() {
    aborts_saying(&["a panic during a listener"], || {
        let (mut m, _) =
            start::<u64>(options("").listener(|_: &gleaner_precise::observe::Event<'_>| panic!()), 0);
        m.collect(Request::Young);
    });
}
