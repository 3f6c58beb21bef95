//! Objects as keys of ordinary maps, and their identities.

use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap, HashSet};
use std::hash::RandomState;

use gleaner::{ByIdentity, Lock, ObjectId, TraceKeys};

use crate::*;

type ByNode<'m> = ByIdentity<'m, Node<'m>>;

#[derive(Clone, Copy, PartialEq, Eq, Hash, Trace)]
enum Key<'m> {
    Number(u64),
    Object(ByNode<'m>),
}

/// Ordered by its node's value.
#[derive(Clone, Copy, Trace)]
struct Ranked<'m>(Gc<'m, Node<'m>>);

impl Ord for Ranked<'_> {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.0.value.cmp(&other.0.value)
    }
}

impl PartialOrd for Ranked<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Ranked<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Ranked<'_> {}

#[derive(Default, Trace)]
struct Maps<'m> {
    keys: smallvec::SmallVec<[ByNode<'m>; 4]>,
    standard: TraceKeys<HashMap<Key<'m>, Link<'m>>>,
    standard_set: TraceKeys<HashSet<ByNode<'m>>>,
    tree: TraceKeys<BTreeMap<Ranked<'m>, Link<'m>>>,
    tree_set: TraceKeys<BTreeSet<Ranked<'m>>>,
    brown: hashbrown::HashMap<ByNode<'m>, Link<'m>, RandomState>,
    brown_set: hashbrown::HashSet<ByNode<'m>, RandomState>,
    table: hashbrown::HashTable<ByNode<'m>>,
    index: indexmap::IndexMap<ByNode<'m>, Link<'m>, RandomState>,
    index_set: indexmap::IndexSet<ByNode<'m>, RandomState>,
}

fn hash(key: &ByNode<'_>) -> u64 {
    Gc::id(key.0).into()
}

#[test]
fn every_kind_of_map_finds_its_keys_after_they_move() {
    stressed(|m| {
        let root = m.root(m.alloc(Lock::new(Maps::default())));
        for number in 0..100 {
            let (mut maps, key) = (root.get(m).write(m), ByIdentity(node(m, number)));
            let value = || Some(node(m, number));
            maps.keys.push(key);
            maps.standard.extend([(Key::Object(key), value()), (Key::Number(number), value())]);
            maps.standard_set.insert(key);
            maps.tree.insert(Ranked(node(m, number)), value());
            maps.tree_set.insert(Ranked(node(m, number)));
            maps.brown.insert(key, value());
            maps.brown_set.insert(key);
            maps.table.insert_unique(hash(&key), key, hash);
            maps.index.insert(key, value());
            maps.index_set.insert(key);
            drop(maps);
            m.safepoint().unwrap();
        }
        move_everything(m);
        let maps = root.get(m).read(m);
        assert_eq!(maps.keys.len(), 100);
        for (number, key) in (0..).zip(&maps.keys) {
            let [by_object, by_number] =
                [Key::Object(*key), Key::Number(number)].map(|key| maps.standard[&key]);
            let values = [by_object, by_number, maps.tree[&Ranked(key.0)], maps.brown[key], maps.index[key]];
            assert_eq!(values.map(|value| value.unwrap().value), [number; 5]);
            assert!(maps.standard_set.contains(key) && maps.tree_set.contains(&Ranked(key.0)));
            assert!(maps.brown_set.contains(key) && maps.table.find(hash(key), |it| it == key).is_some());
            assert_eq!(maps.index_set.get_index_of(key), Some(number as usize));
        }
        assert!(!maps.standard_set.contains(&ByIdentity(node(m, 0))));
    });
}

#[test]
fn a_plain_map_still_takes_keys_that_are_not_traced() {
    #[derive(PartialEq, Eq, Hash)]
    struct Foreign;
    #[derive(Trace)]
    struct Table<'m, K: 'static>(HashMap<K, Link<'m>>, HashMap<Foreign, Link<'m>>);
    stressed(|m| {
        let table = m.root(Table(HashMap::from([(Foreign, Some(node(m, 1)))]), HashMap::new()));
        move_everything(m);
        assert_eq!(table.get(m).0[&Foreign].unwrap().value, 1);
    });
}

#[test]
fn an_identity_stays_and_is_not_given_to_an_object_that_slides_into_its_place() {
    with(checked(), |m| {
        let mut nodes = m.root((0..3000).map(|value| node(m, value)).collect::<Vec<_>>());
        let mut named: HashMap<ObjectId, u64> = HashMap::new();
        m.collect(Request::Full);
        // Each round names a few, and frees enough before them that others take their addresses.
        for round in 0..5 {
            for node in nodes.get(m).iter().filter(|node| node.value / 100 == 10 + round) {
                assert_eq!(named.insert(Gc::id(*node), node.value), None);
            }
            nodes.get_mut(m).drain(..100);
            m.collect(Request::Full);
        }
        for node in nodes.get(m).iter().filter(|node| (1000..1500).contains(&node.value)) {
            assert_eq!(named[&Gc::id(*node)], node.value);
            assert_eq!(format!("{:p}", *node), format!("{:#018x}", Gc::identity_hash(*node, m)));
        }
    });
}

#[test]
fn an_identity_is_that_of_the_running_heap_after_a_nested_attachment() {
    let other = Heap::new_shared(checked()).unwrap();
    with(checked(), |m| {
        let kept = m.root(node(m, 0));
        let id = Gc::id(*kept.get(m));
        m.blocking(|| other.attach(|m| _ = Gc::id(node(m, 1)))).unwrap();
        assert_eq!(Gc::id(*kept.get(m)), id);
    });
}

#[test]
fn a_priority_queue_keeps_its_order_when_its_items_move() {
    stressed(|m| {
        let queue = m.root(m.alloc(Lock::new(BinaryHeap::<Ranked>::new())));
        for number in 0..100 {
            queue.get(m).write(m).push(Ranked(node(m, number * 37 % 100)));
            m.safepoint().unwrap();
        }
        assert!(std::iter::from_fn(|| queue.get(m).write(m).pop()).map(|it| it.0.value).eq((0..100).rev()));
    });
}
