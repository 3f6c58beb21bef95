//! Safe code that tries to corrupt the heap.

#![forbid(unsafe_code)]

use std::cell::Cell;
use std::hash::Hasher;
use std::rc::Rc;

use gleaner::{FinalizationQueue, GcMap, Key, Leaf, NanBox, Pack};

use crate::*;

struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

#[test]
fn a_destructor_cannot_attach_but_may_drop_whatever_holds_the_heap() {
    let refused = Rc::new(Cell::new(false));
    stressed(|m| {
        let (heap, seen) = (m.heap().clone(), refused.clone());
        let attach = OnDrop(move || seen.set(heap.attach(|_| ()).is_err()));
        let queue = FinalizationQueue::<Node>::new(m);
        queue.register(m, node(m, 1));
        m.alloc(Leaf((attach, queue, m.root(node(m, 2)), m.handle(node(m, 3)), m.pin(m.alloc(4)))));
        assert_usable(m);
    });
    assert!(refused.get());
}

#[test]
fn roots_of_every_kind_can_be_dropped_in_the_middle_of_a_pause() {
    for drop_at in 1..4 {
        with(checked(), |m| {
            let nodes = || (0..2000).map(|value| node(m, value)).collect::<Vec<_>>();
            let (kept, queue) = (m.root(nodes()), FinalizationQueue::<Node>::new(m));
            queue.register(m, node(m, 1));
            let mut doomed = Some((m.root(nodes()), m.handle(node(m, 2)), m.pin(m.alloc(3)), queue));
            let mut asked = 0;
            assert!(m.collect_unless(|| {
                asked += 1;
                doomed.take_if(|_| asked == drop_at);
                false
            }));
            assert!(doomed.is_none());
            move_everything(m);
            assert!(kept.get(m).iter().map(|node| node.value).eq(0..2000));
        });
    }
}

#[test]
fn a_key_that_rebuilds_the_map_during_a_search_corrupts_nothing() {
    struct Meddler<'a, 'm>(&'m Mutator, &'a GcMap<'m, u32, Gc<'m, Node<'m>>>);
    impl Key<u32> for Meddler<'_, '_> {
        fn hash_key<K>(&self, m: &Mutator<K>, state: &mut impl Hasher) {
            0_u32.hash_key(m, state);
        }
        fn matches(&self, _: u32) -> bool {
            self.1.clear(self.0);
            (1..100).for_each(|key| _ = self.1.insert(self.0, key, node(self.0, key.into())));
            true
        }
    }
    stressed(|m| {
        let map = m.root(m.alloc(GcMap::<u32, Gc<Node>>::new()));
        map.get(m).insert(m, 0, node(m, 0)).unwrap();
        move_everything(m);
        assert_eq!(map.get(m).remove(m, Meddler(m, Gc::get(*map.get(m)))).map(|node| node.value), Some(0));
        move_everything(m);
        assert_eq!(map.get(m).iter().filter(|(key, node)| node.value == u64::from(*key)).count(), 99);
    });
}

#[test]
fn an_object_with_references_that_is_pinned_by_erasing_it_is_still_traced() {
    stressed(|m| {
        let pinned = m.pin(Gc::erase(m.alloc(vec![node(m, 7)])));
        move_everything(m);
        assert_eq!(Gc::downcast::<Vec<Gc<Node>>>(pinned.to_gc(m)).unwrap()[0].value, 7);
    });
}

#[test]
fn a_downcast_does_not_follow_subtyping() {
    type General = Leaf<for<'a> fn(&'a u8)>;
    type Special = Leaf<fn(&'static u8)>;
    stressed(|m| {
        assert!(Gc::downcast::<General>(m.alloc::<Special>(Leaf(|_| ()))).is_none());
        let weakened: Gc<'_, Special> = m.alloc::<General>(Leaf(|_| ()));
        assert!(Gc::downcast::<Special>(weakened).is_none() && Gc::downcast::<General>(weakened).is_some());
    });
}

#[test]
fn the_longest_slice_of_nothing_keeps_its_length() {
    stressed(|m| {
        let nothing = m.root(m.alloc_slice_copy(&[(); usize::MAX]).unwrap());
        move_everything(m);
        assert_eq!(nothing.get(m).len(), usize::MAX);
    });
}

/// If the compiler gave this option no tag, its one word would be taken for a slot that was never written.
#[test]
fn an_option_of_an_impossible_reference_is_no_slot() {
    #[derive(Trace)]
    enum Never {}
    type Impossible<'m> = Option<(NanBox<Gc<'m, u8>>, Never)>;
    assert!(size_of::<Impossible<'_>>() != size_of::<u64>());
    stressed(|m| {
        let none = m.root(m.alloc::<Impossible<'_>>(None));
        move_everything(m);
        assert!(none.get(m).is_none());
    });
}

#[test]
fn numbers_with_the_bits_of_an_address_are_left_alone() {
    #[derive(Clone, Copy, Trace, Pack)]
    enum Value<'m> {
        Number(u64),
        Node(Gc<'m, Node<'m>>),
    }
    stressed(|m| {
        let fields = || (Field::new(Value::Number(0)), Field::new(NanBox::<Gc<'_, Node<'_>>>::int(0)));
        let holder = m.root(m.alloc((fields(), Field::new(0_u64))));
        move_everything(m);
        let target = node(m, 1);
        let address = std::ptr::from_ref(Gc::get(target)).addr() as u64 - 8;
        let ((value, boxed), plain) = Gc::get(*holder.get(m));
        // The first store of each leaves the slot remembered.
        value.set(m, Value::Node(target));
        value.set(m, Value::Number(address));
        boxed.set(m, NanBox::new(target));
        boxed.set(m, NanBox::float(f64::from_bits(address)));
        plain.set(m, address);
        move_everything(m);
        let ((value, boxed), plain) = Gc::get(*holder.get(m));
        assert!(matches!(value.get(), Value::Number(number) if number == address));
        assert_eq!((boxed.get().as_float().map(f64::to_bits), plain.get()), (Some(address), address));
    });
}
