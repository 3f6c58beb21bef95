//! Weak slots, finalizers and destructors are dealt with outside the pause, and a little at a time.

use gleaner_precise::{CyclePoint, Mutator, Request};

use crate::runtime::{Program, Shape, Test, id_of, options, start};

#[test]
fn the_dead_are_gone_at_once_although_their_slots_are_cleared_later() {
    for is_interrupted in [false, true] {
        let (mut m, _) = start::<u64>(options("heap=16m,verify"), 4);
        let queue = m.heap().finalization_queue();
        for index in 0..2 {
            let target = m.make(Shape::Node, 0, index as u64);
            // SAFETY: it was just made.
            unsafe { m.register_finalizer(target, &queue) };
            m.set_root(index, Some(target));
            m.set_root(2 + index, Some(m.make_weak(Shape::Weak, Some(target), None, 0)));
        }
        m.collect(Request::Full);
        m.set_root(1, None);
        m.hold_cycle_at(CyclePoint::Clearing);
        // SAFETY: the slot is in an object that is a root, and the cycle is held.
        assert_ne!(unsafe { m.slot(m.root(3).unwrap(), 0).read() }, 0, "the remark cleared it");
        assert_eq!([2, 3].map(|index| m.get(m.root(index).unwrap(), 0)), [m.root(0), None]);
        assert_eq!(m.next_finalizable(&queue), None);

        if is_interrupted {
            m.collect(Request::Full)
        } else {
            m.hold_cycle_at(CyclePoint::Finished)
        }
        assert_eq!([2, 3].map(|index| m.get(m.root(index).unwrap(), 0)), [m.root(0), None]);
        assert_eq!([(); 2].map(|()| m.next_finalizable(&queue).map(id_of)), [Some(1), None]);
    }
}

fn runs_only_some_of_very_many_destructors(step: impl Fn(&mut Mutator<Test<u64>>)) {
    const OWNERS: usize = 200_000;
    let (mut m, _) = start::<u64>(options("heap=128m,eden=32m,pause-goal=1ms"), 0);
    let heap = m.heap().clone();
    let destroyed = || heap.runtime().destroyed.lock().unwrap().len();
    // A thread pays for what it has made itself, so another makes them.
    let make = || {
        let maker = heap.attach(Vec::new());
        (0..OWNERS).for_each(|id| _ = maker.make(Shape::Owner, 0, id as u64));
    };
    m.blocking(|| std::thread::scope(|scope| _ = scope.spawn(make)));
    let mut counts = vec![0];
    while destroyed() < OWNERS {
        m.make(Shape::Leaf, 1000, 0);
        step(&mut m);
        counts.push(destroyed());
    }
    assert!(counts.windows(2).all(|pair| pair[1] - pair[0] < OWNERS / 2));
    assert_eq!(destroyed(), OWNERS);
}

#[test]
fn a_safepoint_runs_only_some_of_very_many_destructors() {
    runs_only_some_of_very_many_destructors(|m| m.safepoint().unwrap());
}

#[test]
fn a_request_for_a_concurrent_collection_runs_only_some_too() {
    runs_only_some_of_very_many_destructors(|m| m.collect(Request::Concurrent));
}
