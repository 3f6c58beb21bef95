//! Heaps that threads share, or hand on.

use std::cell::Cell;
use std::sync::Barrier;
use std::thread;

use gleaner::{Heap, Lock, Root, Shared};

use crate::*;

pub fn on_threads<S: Sync>(
    heap: &Heap<Shared>,
    state: &Root<S>,
    work: fn(&mut Mutator<Shared>, &Root<S>, u64),
) {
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
fn a_thread_that_runs_out_of_memory_leaves_another_its_headroom() {
    for greed in [1000, 300_000] {
        let heap = Heap::new_shared(checked().heap(64 * MIB)).unwrap();
        let step = Barrier::new(2);
        thread::scope(|scope| {
            scope.spawn(|| {
                heap.attach(|m| {
                    step.wait();
                    let taken = (0..).take_while(|_| m.alloc_slice_fill(greed, 0_u8).is_ok()).count() * greed;
                    step.wait();
                    assert!(taken > 56 * MIB, "it got only {taken} bytes");
                })
            });
            heap.attach(|m| {
                m.safepoint().unwrap();
                step.wait();
                step.wait();
                assert!((0..1024).all(|_| m.try_alloc([0_u8; 1016]).is_ok()));
            })
            .unwrap();
        });
    }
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
