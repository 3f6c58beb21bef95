//! Misuse and exhaustion that are refused at run time, leaving the heap usable.

use gleaner::{FinalizationQueue, GcVec, Heap, Lock, Options};

use crate::*;

#[test]
fn a_nested_attach_is_refused_except_inside_blocking() {
    let other = Heap::new(checked()).unwrap();
    stressed(|m| {
        assert!(other.attach(|_| ()).unwrap_err().to_string().contains("already attached"));
        assert!(m.heap().attach(|_| ()).is_err());
        m.blocking(|| other.attach(assert_usable)).unwrap();
        assert_usable(m);
    });
}

#[test]
fn what_belongs_to_another_heap_is_refused() {
    let other = Heap::new(checked()).unwrap();
    let (mut root, queue, pinned) = other
        .attach(|m| {
            (m.root(node(m, 1)), FinalizationQueue::<str>::new(m), m.pin(m.alloc_str("text").unwrap()))
        })
        .unwrap();
    stressed(|m| {
        assert_panics("another heap", || root.get(m).value);
        assert_panics("another heap", || root.get_mut(m).value);
        assert_panics("another heap", || queue.register(m, m.alloc_str("ours").unwrap()));
        assert_panics("another heap", || queue.pop(m).is_some());
        assert_panics("another heap", || pinned.to_gc(m).len());
        assert_usable(m);
    });
    assert_eq!(other.attach(|m| root.into_inner(m).value), Ok(1));
}

#[test]
fn a_handle_of_another_attachment_is_refused() {
    let heap = Heap::new(checked()).unwrap();
    let handle = heap.attach(|m| m.handle(node(m, 1))).unwrap();
    heap.attach(|m| {
        assert_panics("another attachment", || handle.get(m).value);
        assert_panics("another attachment", || handle.set(m, node(m, 2)));
        assert_usable(m);
    })
    .unwrap();
}

#[test]
fn a_conflicting_write_is_refused() {
    fn conflict<K: gleaner::Admits<Lock<u8>>>(m: &mut Mutator<K>) {
        let lock = m.alloc(Lock::new(1_u8));
        let writer = lock.write(m);
        assert_panics("already holds", || *lock.write(m));
        assert_panics("already holds", || *lock.read(m));
        drop(writer);
        let readers = (lock.read(m), lock.read(m));
        assert_panics("already holds", || *lock.write(m));
        drop(readers);
        assert_eq!(*lock.write(m), 1);
    }
    stressed(conflict);
    Heap::new_shared(checked()).unwrap().attach(conflict).unwrap();
}

#[test]
fn impossible_sizes_are_refused_without_a_collection() {
    with(checked(), |m| {
        assert!(m.alloc_slice(usize::MAX / 4, |_| 0_u64).unwrap_err().to_string().contains("overflows"));
        assert!(m.alloc_slice_fill(33 * MIB, 0_u8).unwrap_err().to_string().contains("above the heap limit"));
        let error = m.reserve(33 * MIB).unwrap_err();
        assert!(
            [error.to_string(), format!("{error:?}")].iter().all(|it| it.contains("above the heap limit"))
        );
        assert!(m.reserve_slice::<u64>(usize::MAX).is_err());
        assert!(GcVec::<u8>::new().reserve(m, usize::MAX).unwrap_err().is_too_large());
        assert_eq!(m.heap().statistics().collections, 0);
        assert_usable(m);
    });
}

#[test]
fn a_full_heap_is_an_error_after_a_full_collection_and_recovers() {
    with(Options::new().ignore_env().heap(8 * MIB), |m| {
        let list = m.handle(Some(node(m, 0)));
        let mut length = 1;
        let error = loop {
            list.set(m, Some(m.alloc(Node { value: length, next: Field::new(list.get(m)) })));
            length += 1;
            if let Err(error) = m.safepoint() {
                break error.to_string();
            }
        };
        assert!(error.contains("after a full collection") && error.contains("`heap` option"), "{error}");
        let values = std::iter::successors(list.get(m), |node| node.next.get()).map(|node| node.value);
        assert!(values.eq((0..length).rev()));
        list.set(m, None);
        m.reserve(4 * MIB).unwrap();
        assert_usable(m);
    });
}

#[test]
fn allocation_without_safepoints_ends_in_a_named_panic() {
    with(checked().heap(4 * MIB), |m| {
        assert_panics("call `safepoint` more often", || (0..MIB).for_each(|_| _ = node(m, 0)));
        m.safepoint().unwrap();
        assert_usable(m);
    });
}

#[test]
fn a_panic_unwinds_and_detaches() {
    let heap = Heap::new(checked()).unwrap();
    assert_panics("thrown", || heap.attach(|m| m.blocking(|| panic!("thrown"))));
    heap.attach(assert_usable).unwrap();
}
