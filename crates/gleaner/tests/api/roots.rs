//! Roots and handles, however they are dropped or forgotten.

use std::{mem, thread};

use gleaner::{Heap, Lock};

use crate::*;

#[test]
fn forgetting_only_leaks() {
    stressed(|m| {
        mem::forget(m.root(vec![node(m, 1)]));
        mem::forget(m.handle(node(m, 2)));
        let lock = m.root(m.alloc(Lock::new(vec![node(m, 3)])));
        let mut guard = lock.get(m).write(m);
        guard.push(node(m, 4));
        mem::forget(guard);
        move_everything(m);
        assert!(lock.get(m).try_read(m).is_none());
        assert_usable(m);
    });
}

#[test]
fn roots_and_handles_outlive_their_heap() {
    let witness = std::rc::Rc::new(());
    let heap = Heap::new(checked()).unwrap();
    let kept = heap.attach(|m| (m.root((node(m, 1), witness.clone())), m.handle(node(m, 2)))).unwrap();
    drop(heap);
    drop(kept);
    assert_eq!(std::rc::Rc::strong_count(&witness), 1);
}

#[test]
fn roots_are_dropped_on_an_unattached_thread_while_pauses_run() {
    stressed(|m| {
        let mut roots: Vec<_> = (0..20_000).map(|value| m.root(vec![node(m, value)])).collect();
        let kept = roots.pop().unwrap();
        let dropper = thread::spawn(move || roots.into_iter().for_each(drop));
        while !dropper.is_finished() {
            m.collect(Request::Young);
        }
        assert_eq!(kept.get(m)[0].value, 19_999);
    });
}

#[test]
fn handles_are_released_in_any_order() {
    stressed(|m| {
        let mut random = fastrand::Rng::with_seed(1);
        let mut handles: Vec<_> = (0..1000).map(|value| (value, m.handle(node(m, value)))).collect();
        for value in 1000..1100 {
            (0..8).for_each(|_| drop(handles.swap_remove(random.usize(..handles.len()))));
            handles.push((value, m.handle(node(m, value))));
            m.safepoint().unwrap();
        }
        assert!(handles.iter().all(|(value, handle)| handle.get(m).value == *value));
    });
}

#[test]
fn a_list_of_ten_million_links_overflows_no_stack() {
    const LINKS: u64 = 10_000_000;
    with(Options::new().ignore_env().heap(400 * MIB), |m| {
        let list = m.handle(None::<Gc<Node>>);
        for value in 0..LINKS {
            list.set(m, Some(m.alloc(Node { value, next: Field::new(list.get(m)) })));
            m.safepoint().unwrap();
        }
        m.collect(Request::Full);
        let values = std::iter::successors(list.get(m), |node| node.next.get()).map(|node| node.value);
        assert!(values.eq((0..LINKS).rev()));
    });
}
