//! Changes made while the concurrent cycle is held at each of its points.

use gleaner::__private::CyclePoint;
use gleaner::{Ephemeron, Lock, Weak};

use crate::values::Value;
use crate::*;

/// Builds old objects, changes them with the cycle held, and checks them when it has finished.
fn at_each_point<S>(build: fn(&Mutator) -> S, change: fn(&mut Mutator, &S), check: fn(&Mutator, &S)) {
    for point in CyclePoint::ALL {
        with(checked(), |m| {
            let state = build(m);
            m.collect(Request::Full);
            m.hold_cycle_at(point);
            change(m, &state);
            m.hold_cycle_at(CyclePoint::Finished);
            check(m, &state);
            move_everything(m);
            check(m, &state);
        });
    }
}

#[test]
fn a_locked_vector_grows() {
    at_each_point(
        |m| m.root(m.alloc(Lock::new((0..1000).map(|value| node(m, value)).collect::<Vec<_>>()))),
        |m, lock| {
            for batch in 1..4 {
                lock.get(m).write(m).extend((0..1000).map(|at| node(m, batch * 1000 + at)));
                m.collect(Request::Young);
            }
        },
        |m, lock| assert!(lock.get(m).read(m).iter().map(|node| node.value).eq(0..4000)),
    );
}

#[test]
fn references_move_from_locks_into_a_new_object() {
    at_each_point(
        |m| {
            let locks = m.alloc_slice(1000, |at| m.alloc(Lock::new(vec![node(m, at as u64)])));
            m.root((locks.unwrap(), Field::<Option<Gc<[Gc<Node>]>>>::new(None)))
        },
        |m, root| {
            let (locks, hidden) = root.get(m);
            hidden.set(m, m.alloc_slice(1000, |at| locks[at].write(m).pop().unwrap()).ok());
        },
        |m, root| assert!(root.get(m).1.get().unwrap().iter().map(|node| node.value).eq(0..1000)),
    );
}

#[test]
fn fields_flip_between_float_and_pointer() {
    at_each_point(
        |m| {
            let value = |at| if at % 2 == 0 { Value::Number(m.alloc(at as u64)) } else { Value::Float(0.5) };
            m.root(m.alloc_slice(2000, |at| Field::new(value(at))).unwrap())
        },
        |m, root| {
            for pair in root.get(m).chunks(2) {
                let (pointer, float) = (pair[0].get(), pair[1].get());
                pair[0].set(m, float);
                pair[1].set(m, pointer);
            }
        },
        |m, root| {
            for (pair, at) in root.get(m).chunks(2).zip((0..).step_by(2)) {
                assert!(
                    matches!((pair[0].get(), pair[1].get()), (Value::Float(0.5), Value::Number(n)) if *n == at)
                );
            }
        },
    );
}

#[test]
fn a_weak_target_that_is_read_stays_alive() {
    for point in CyclePoint::ALL {
        with(checked(), |m| {
            let key = m.root(node(m, 1));
            let cells = m.root(m.alloc((
                Weak::new(m, *key.get(m)).unwrap(),
                Ephemeron::new(m, *key.get(m), node(m, 2)).unwrap(),
            )));
            m.collect(Request::Full);
            drop(key);
            m.hold_cycle_at(point);
            let are_cleared = [cells.get(m).0.is_cleared(), cells.get(m).1.is_cleared()];
            assert_eq!(are_cleared, [point >= CyclePoint::Clearing; 2], "{point:?}");
            let read = m.root((cells.get(m).0.upgrade(m), cells.get(m).1.get(m)));
            m.hold_cycle_at(CyclePoint::Finished);
            let (target, entry) = *read.get(m);
            let values = (target.map(|key| key.value), entry.map(|(_, value)| value.value));
            let is_in_time = point < CyclePoint::Clearing;
            assert_eq!(values, if is_in_time { (Some(1), Some(2)) } else { (None, None) }, "{point:?}");
            assert_eq!(cells.get(m).0.is_cleared(), !is_in_time);
        });
    }
}
