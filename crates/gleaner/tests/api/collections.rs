//! `GcVec` and `GcMap` against the standard library's, under random operations.

use std::collections::HashMap;

use gleaner::{ByIdentity, GcMap, GcVec};

use crate::*;

#[test]
fn a_vec_behaves_as_the_standard_one() {
    with(checked().stress(20), |m| {
        let (mut random, mut model) = (fastrand::Rng::with_seed(3), Vec::new());
        let root = m.root(m.alloc(GcVec::<Gc<Node>>::new()));
        for value in 0..5000 {
            let (vec, at) = (root.get(m), random.usize(..=model.len()));
            match random.u8(..20) {
                0..8 => (vec.push(m, node(m, value)).unwrap(), model.push(value)).0,
                8..11 => (vec.insert(m, at, node(m, value)).unwrap(), model.insert(at, value)).0,
                11..14 => assert_eq!(vec.pop(m).map(|node| node.value), model.pop()),
                _ if at == model.len() => assert!(vec.get(at).is_none() && vec.remove(m, at).is_none()),
                14..16 => assert_eq!(vec.remove(m, at).unwrap().value, model.remove(at)),
                16 if value % 16 == 0 => (vec.truncate(m, at), model.truncate(at)).0,
                _ => (vec.set(m, at, node(m, value)), model[at] = value).0,
            }
            m.safepoint().unwrap();
            assert!(root.get(m).iter().map(|node| node.value).eq(model.iter().copied()));
        }
    });
}

#[test]
fn a_map_behaves_as_the_standard_one() {
    with(checked().stress(40), |m| {
        let (mut random, mut model) = (fastrand::Rng::with_seed(4), HashMap::new());
        let root = m.root(m.alloc(GcMap::<Gc<str>, Gc<Node>>::new()));
        let value_of = |node: Link| node.map(|node| node.value);
        for value in 0..10_000 {
            let (map, key) = (root.get(m), random.u16(..500).to_string());
            match random.u8(..3) {
                0 => assert_eq!(value_of(map.remove(m, &*key)), model.remove(&key)),
                1 => assert_eq!(value_of(map.get(m, &*key)), model.get(&key).copied()),
                _ => {
                    let old = map.insert(m, m.alloc_str(&key).unwrap(), node(m, value)).unwrap();
                    assert_eq!(value_of(old), model.insert(key, value));
                }
            }
            assert_eq!(map.len(), model.len());
            m.safepoint().unwrap();
        }
        root.get(m).retain(m, |_, node| node.value % 2 == 0);
        model.retain(|_, value| *value % 2 == 0);
        assert_eq!(model, root.get(m).iter().map(|(key, node)| (key.to_string(), node.value)).collect());
    });
}

#[test]
fn identity_keys_are_found_after_they_move() {
    stressed(|m| {
        let keys: Vec<_> = (0..500).map(|_| node(m, 0)).collect();
        let map = GcMap::new();
        keys.iter().zip(0_u32..).for_each(|(&key, at)| _ = map.insert(m, ByIdentity(key), at).unwrap());
        let root = m.root((keys, map));
        move_everything(m);
        let (keys, map) = root.get(m);
        assert!(keys.iter().map(|&key| map.get(m, ByIdentity(key)).unwrap()).eq(0..500));
        assert!(!map.contains_key(m, ByIdentity(node(m, 0))));
    });
}
