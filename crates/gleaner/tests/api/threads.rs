//! Heaps that threads share, or hand on.

use std::cell::Cell;
use std::thread;

use gleaner::{Heap, Lock, Root, Shared};

use crate::*;

fn on_threads<S: Sync>(heap: &Heap<Shared>, state: &Root<S>, work: fn(&mut Mutator<Shared>, &Root<S>, u64)) {
    thread::scope(|scope| {
        for index in 0..4 {
            scope.spawn(move || heap.attach(|m| work(m, state, index)).unwrap());
        }
    });
}

#[test]
fn threads_share_a_lock_and_a_lock_free_stack() {
    let heap = Heap::new_shared(checked().stress(200)).unwrap();
    let make = |m: &mut Mutator<Shared>| m.root((m.alloc(Lock::new(vec![node(m, 8000)])), node(m, 0)));
    let state = heap.attach(make).unwrap();
    on_threads(&heap, &state, |m, state, index| {
        for value in index * 2000..(index + 1) * 2000 {
            let (lock, stack) = state.get(m);
            lock.write(m).push(node(m, value));
            let top = node(m, value);
            while let Err(current) = stack.next.compare_exchange(m, top.next.get(), Some(top)) {
                top.next.set(m, current);
            }
            m.safepoint().unwrap();
        }
    });
    heap.attach(|m| {
        let (lock, stack) = state.get(m);
        let stacked = std::iter::successors(stack.next.get(), |node| node.next.get()).collect();
        for nodes in [lock.read(m)[1..].to_vec(), stacked] {
            let mut values: Vec<_> = nodes.iter().map(|node| node.value).collect();
            values.sort_unstable();
            assert!(values.into_iter().eq(0..8000));
        }
    })
    .unwrap();
}

#[test]
fn racing_on_collections_loses_updates_but_no_object() {
    let heap = Heap::new_shared(checked().stress(500)).unwrap();
    type Tables<'m> = (gleaner::GcVec<'m, Gc<'m, u64>>, gleaner::GcMap<'m, u8, Gc<'m, u64>>);
    let state = heap.attach(|m| m.root(m.alloc(Tables::default()))).unwrap();
    on_threads(&heap, &state, |m, state, seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        for _ in 0..20_000 {
            let (vec, map) = Gc::get(*state.get(m));
            let read = match random.u8(..4) {
                0 => vec.push(m, m.alloc(7)).map(|()| vec.last()).unwrap(),
                1 => vec.pop(m),
                2 => map.insert(m, random.u8(..), m.alloc(7)).unwrap(),
                _ => map.remove(m, random.u8(..)),
            };
            assert!(read.is_none_or(|value| *value == 7));
            m.safepoint().unwrap();
        }
    });
}

#[test]
fn racing_on_tables_that_have_branches_loses_updates_but_no_object() {
    use gleaner::{GcMap, GcVec, WeakMap};
    type Tables<'m> = (GcVec<'m, Gc<'m, u64>>, GcMap<'m, u16, Gc<'m, u64>>, WeakMap<'m, u64, Gc<'m, u64>>);
    let heap = Heap::new_shared(checked()).unwrap();
    let state = heap.attach(|m| m.root(m.alloc(Tables::default()))).unwrap();
    on_threads(&heap, &state, |m, state, seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        for _ in 0..20_000 {
            let attempt = m.retry(|m| {
                let ((vec, map, notes), key) = (Gc::get(*state.get(m)), m.try_alloc(7)?);
                vec.push(m, key)?;
                let other = vec.get(random.usize(..=vec.len())).unwrap_or(key);
                let read = [map.insert(m, random.u16(..), key)?, notes.insert(m, other, key)?, Some(other)];
                Ok(read.into_iter().flatten().all(|value| *value == 7))
            });
            assert_eq!(attempt, Ok(true));
            m.safepoint().unwrap();
        }
    });
}

#[test]
fn a_movable_heap_goes_from_thread_to_thread_with_its_roots() {
    let heap = Heap::new_movable(checked()).unwrap();
    let counter = heap.attach(|m| m.root(m.alloc(Cell::new(0)))).unwrap();
    let mut state = (heap, counter);
    for _ in 0..3 {
        let step = move || {
            let (heap, counter) = &state;
            heap.attach(|m| (move_everything(m), counter.get(m).update(|count| count + 1))).unwrap();
            state
        };
        state = thread::spawn(step).join().unwrap();
    }
    assert_eq!(state.0.attach(|m| state.1.get(m).get()), Ok(3));
}
