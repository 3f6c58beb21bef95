//! Weak references and tables.

use gleaner::__private::CyclePoint;
use gleaner::{Ephemeron, InternTable, Weak, WeakMap};

use crate::values::Value;
use crate::*;

/// Runs a test with each way to find out that an object is dead.
fn with_each_collection(test: fn(&mut Mutator, fn(&mut Mutator))) {
    with(checked(), |m| test(m, |m| m.collect(Request::Young)));
    with(checked(), |m| test(m, |m| m.collect(Request::Full)));
    with(checked(), |m| test(m, |m| m.hold_cycle_at(CyclePoint::Finished)));
}

#[test]
fn a_weak_reference_follows_a_live_target_and_loses_a_dead_one() {
    with_each_collection(|m, collect| {
        let kept = m.root(node(m, 1));
        let weak = m.root([*kept.get(m), node(m, 2)].map(|target| Weak::new(m, target).unwrap()));
        collect(m);
        assert!(Gc::ptr_eq(weak.get(m)[0].upgrade(m).unwrap(), *kept.get(m)));
        assert!(weak.get(m)[1].upgrade(m).is_none());
    });
}

#[test]
fn an_ephemeron_holds_values_of_every_width() {
    with_each_collection(|m, collect| {
        let key = m.root(node(m, 0));
        let wide = Ephemeron::new(m, *key.get(m), Value::Int(-1)).unwrap();
        let plain = Ephemeron::new(m, *key.get(m), u64::MAX).unwrap();
        let root = m.root((wide, plain, Ephemeron::new(m, node(m, 1), 5_u8).unwrap()));
        assert!(matches!(wide.replace(m, Value::Number(m.alloc(4))), Some(Value::Int(-1))));
        collect(m);
        let (wide, plain, dead) = *root.get(m);
        assert!(matches!(wide.get(m), Some((_, Value::Number(number))) if *number == 4));
        assert_eq!((plain.get(m).unwrap().1, dead.replace(m, 6)), (u64::MAX, None));
    });
}

#[test]
fn a_chain_in_a_weak_map_lives_and_dies_with_its_head() {
    with_each_collection(|m, collect| {
        let map = m.root(m.alloc(WeakMap::<Node, Gc<Node>>::new()));
        let chain = |first| {
            let nodes: Vec<_> = (first..first + 1000).map(|value| node(m, value)).collect();
            (0..1000)
                .rev()
                .for_each(|at| _ = map.get(m).insert(m, nodes[at], nodes[(at + 1) % 1000]).unwrap());
            nodes[0]
        };
        let head = m.root([chain(0), chain(1000)][0]);
        collect(m);
        let followed = std::iter::successors(Some(*head.get(m)), |&key| map.get(m).get(m, key));
        assert!(followed.map(|node| node.value).take(1001).eq((0..1000).chain([0])));
        assert_eq!(map.get(m).iter(m).count(), 1000);
        assert_eq!(map.get(m).insert(m, *head.get(m), node(m, 5)).unwrap().unwrap().value, 1);
        assert_eq!(map.get(m).remove(m, *head.get(m)).unwrap().value, 5);
        assert!(!map.get(m).contains_key(m, *head.get(m)));
    });
}

#[test]
fn weak_tables_do_not_grow_with_the_dead() {
    with(Options::new().ignore_env().heap(16 * MIB), |m| {
        let tables = m.root(m.alloc((InternTable::<str>::new(), WeakMap::<str, u32>::new())));
        let kept = m.root(tables.get(m).0.intern(m, "kept").unwrap());
        for count in 0..1_000_000 {
            let (strings, notes) = Gc::get(*tables.get(m));
            notes.insert(m, strings.intern(m, &count.to_string()).unwrap(), count).unwrap();
            m.safepoint().unwrap();
        }
        assert!(Gc::ptr_eq(tables.get(m).0.intern(m, "kept").unwrap(), *kept.get(m)));
        m.collect(Request::Full);
        assert!(tables.get(m).0.iter(m).map(Gc::get).eq(["kept"]));
    });
}
