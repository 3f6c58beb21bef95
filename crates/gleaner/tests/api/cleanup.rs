//! Destructors, finalization, external bytes and pins.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Mutex;

use gleaner::{External, FinalizationQueue, Heap, Leaf, Weak};

use crate::*;

#[derive(Trace)]
struct Resource<'m> {
    witness: Rc<()>,
    peer: Field<Option<Gc<'m, Resource<'m>>>>,
}

fn cycle<'m>(m: &'m Mutator, witness: &Rc<()>) -> Gc<'m, Resource<'m>> {
    let first = m.alloc(Resource { witness: witness.clone(), peer: Field::new(None) });
    first.peer.set(m, Some(m.alloc(Resource { witness: witness.clone(), peer: Field::new(Some(first)) })));
    first
}

#[test]
fn each_value_is_dropped_once_and_the_rest_with_the_heap() {
    let witness = Rc::new(());
    stressed(|m| {
        let (kept, old) = (m.root(cycle(m, &witness)), m.root(cycle(m, &witness)));
        cycle(m, &witness);
        m.safepoint().unwrap();
        move_everything(m);
        assert_eq!(Rc::strong_count(&witness), 5);
        drop(old);
        move_everything(m);
        assert_eq!(Rc::strong_count(&witness), 3);
        std::mem::forget(kept);
    });
    assert_eq!(Rc::strong_count(&witness), 1);
}

#[test]
fn a_finalized_cycle_comes_back_whole_and_is_dropped_later() {
    let witness = Rc::new(());
    with(checked(), |m| {
        let queue = FinalizationQueue::<Resource>::new(m);
        let first = cycle(m, &witness);
        [first, first.peer.get().unwrap()].into_iter().for_each(|member| queue.register(m, member));
        let weak = m.root(Weak::new(m, first).unwrap());
        move_everything(m);
        assert_eq!((queue.len(), Rc::strong_count(&witness), weak.get(m).is_cleared()), (2, 3, true));
        let (one, other) = (queue.pop(m).unwrap(), queue.pop(m).unwrap());
        assert!(Gc::ptr_eq(one.peer.get().unwrap(), other));
        move_everything(m);
        assert_eq!((queue.len(), Rc::strong_count(&witness)), (0, 1));
    });
}

struct PanicsOnDrop;

impl Drop for PanicsOnDrop {
    fn drop(&mut self) {
        panic!("from a drop");
    }
}

#[test]
fn a_panicking_drop_leaves_by_the_safepoint_and_the_others_still_run() {
    let witness = Rc::new(());
    stressed(|m| {
        cycle(m, &witness);
        m.alloc(Leaf(PanicsOnDrop));
        cycle(m, &witness);
        assert_panics("from a drop", || m.safepoint());
        assert_usable(m);
        assert_eq!(Rc::strong_count(&witness), 1);
    });
}

#[test]
fn a_half_built_slice_drops_what_it_has() {
    let witness = Rc::new(());
    stressed(|m| {
        for len in [10, 100_000] {
            let element = |at| if at < 5 { (node(m, 0), witness.clone()) } else { panic!("halfway") };
            assert_panics("halfway", || m.alloc_slice(len, element).is_ok());
            assert_eq!(Rc::strong_count(&witness), 1);
            assert_usable(m);
        }
    });
}

/// Stands for a buffer of a mebibyte.
struct Buffer {
    alive: Rc<Cell<usize>>,
    _counted: External,
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.alive.update(|count| count - 1);
    }
}

#[test]
fn small_owners_of_big_buffers_do_not_run_away() {
    let (alive, mut most) = (Rc::new(Cell::new(0)), 0);
    with(Options::new().ignore_env().workers(1), |m| {
        for _ in 0..1_000_000 {
            alive.update(|count| count + 1);
            m.alloc(Leaf(Buffer { alive: alive.clone(), _counted: m.track_external(MIB) }));
            m.safepoint().unwrap();
            most = most.max(alive.get());
        }
    });
    assert!(most <= 128, "{most} MiB were alive at once");
}

#[test]
fn a_pinned_object_stays_in_place_and_outlasts_the_heap() {
    let heap = Heap::new(checked()).unwrap();
    let pinned = heap.attach(|m| {
        let mut buffer = m.alloc_pinned(100).unwrap();
        let address = buffer.as_ptr();
        buffer[99] = 7;
        move_everything(m);
        let pinned = buffer.into_shared();
        assert_eq!((pinned.to_gc(m).as_ptr(), m.heap().statistics().full_collections), (address, 1));
        pinned
    });
    drop(heap);
    assert_eq!(pinned.unwrap()[98..], [0, 7]);
}

#[test]
fn large_objects_are_dropped_in_time_to_make_room() {
    let witness = Rc::new(());
    with(checked().heap(8 * MIB), |m| {
        for round in 0..6 {
            m.reserve(5 * MIB).unwrap();
            assert_eq!(Rc::strong_count(&witness), 1);
            let slice = m.root(m.alloc_slice(MIB / 2, |_| witness.clone()).unwrap());
            if round % 2 == 0 {
                m.collect(Request::Young);
            }
            assert_eq!(slice.get(m).len(), MIB / 2);
        }
    });
    assert_eq!(Rc::strong_count(&witness), 1);
}

#[test]
fn a_panicking_drop_at_the_heaps_end_does_not_skip_the_others() {
    let (heap, witness) = (Heap::new(checked()).unwrap(), Rc::new(()));
    heap.attach(|m| {
        // Some wait in the queue, and the rest are still in the heap.
        for _ in 0..2 {
            m.without_destructors(|m| m.collect(Request::Full));
            for _ in 0..3 {
                m.alloc(Leaf(PanicsOnDrop));
                cycle(m, &witness);
            }
        }
    })
    .unwrap();
    assert_eq!(Rc::strong_count(&witness), 13);
    assert_panics("from a drop", || drop(heap));
    assert_eq!(Rc::strong_count(&witness), 1);
}

/// Counts itself out under a mutex, which it expects to be free.
struct Descriptor(Rc<Mutex<u32>>);

impl Drop for Descriptor {
    fn drop(&mut self) {
        *self.0.try_lock().expect("the destructor would have waited for ever") -= 1;
    }
}

#[test]
fn destructors_are_held_off_while_a_mutex_is_held() {
    let open = Rc::new(Mutex::new(1));
    with(checked(), |m| {
        m.alloc(Leaf(Descriptor(open.clone())));
        m.without_destructors(|m| {
            let _table = open.lock();
            for _ in 0..20_000 {
                m.alloc([0_u8; 1000]);
                m.safepoint().unwrap();
            }
            m.without_destructors(|_| ());
            move_everything(m);
        });
        assert_eq!(*open.lock().unwrap(), 1);
        m.safepoint().unwrap();
        assert_eq!(*open.lock().unwrap(), 0);
    });
}

#[test]
fn destructors_run_only_where_the_program_asks() {
    let witness = Rc::new(());
    with(checked().heap(8 * MIB), |m| {
        m.heap().set_automatic_destructors(false);
        m.alloc_slice(MIB / 2, |_| witness.clone()).unwrap();
        // The dead object waits in place, so its room cannot be had yet.
        assert!(m.reserve(5 * MIB).is_err());
        assert_eq!(Rc::strong_count(&witness), MIB / 2 + 1);
        m.run_destructors();
        assert_eq!(Rc::strong_count(&witness), 1);
        m.reserve(5 * MIB).unwrap();
    });
}

#[test]
fn destructors_are_held_off_on_every_thread() {
    static TABLE: Mutex<u32> = Mutex::new(0);
    struct Entry;
    impl Drop for Entry {
        fn drop(&mut self) {
            *TABLE.try_lock().expect("the mutex is free whenever a destructor runs") += 1;
        }
    }
    let heap = Heap::new_shared(checked().eden(MIB / 16)).unwrap();
    std::thread::scope(|scope| {
        let holder = scope.spawn(|| {
            for _ in 0..20 {
                let hold = |m: &mut Mutator<_>| {
                    let _table = TABLE.lock();
                    for _ in 0..5 {
                        (0..100).for_each(|_| _ = m.alloc(Leaf(Entry)));
                        m.collect(Request::Young);
                    }
                };
                heap.attach(|m| m.without_destructors(hold)).unwrap();
                std::thread::yield_now();
            }
        });
        heap.attach(|m| {
            while !holder.is_finished() {
                m.safepoint().unwrap();
                m.run_destructors();
            }
            m.collect(Request::Full);
        })
        .unwrap();
    });
    assert_eq!(*TABLE.lock().unwrap(), 20 * 5 * 100);
}
