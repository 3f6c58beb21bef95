//! Probes whose machine code `scripts/external/fast-paths` reads.
//!
//! Each `probe_` function is one operation of the safe API. Each `control_` function adds something
//! that a fast path must not have, to show that the script sees it.

#![forbid(unsafe_code)]

use std::cell::Cell;
use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering};

use gleaner::{Field, Gc, Heap, Mutator, Options, Trace};

type Ref<'m> = Gc<'m, Node<'m>>;

#[derive(Trace)]
struct Node<'m> {
    next: Field<Option<Ref<'m>>>,
    value: u64,
}

#[inline(never)]
fn probe_allocate<'m>(m: &'m Mutator, next: Option<Ref<'m>>, value: u64) -> Ref<'m> {
    m.alloc(Node { next: Field::new(next), value })
}

#[inline(never)]
fn probe_allocate_slice(m: &Mutator, value: u64) -> Option<Gc<'_, [u64]>> {
    m.alloc_slice(2, |_| value).ok()
}

#[inline(never)]
fn probe_store<'m>(m: &'m Mutator, node: Ref<'m>, next: Ref<'m>) {
    node.next.set(m, Some(next));
}

#[inline(never)]
fn control_call<'m>(m: &'m Mutator, node: Ref<'m>, next: Ref<'m>) {
    node.next.set(m, Some(probe_allocate(m, Some(next), next.value)));
}

#[inline(never)]
fn control_lock<'m>(m: &'m Mutator, node: Ref<'m>, next: Ref<'m>, stores: &AtomicU64) {
    stores.fetch_add(1, Ordering::SeqCst);
    node.next.set(m, Some(next));
}

#[inline(never)]
fn control_thread_local<'m>(m: &'m Mutator, node: Ref<'m>, next: Ref<'m>) -> u64 {
    thread_local!(static STORES: Cell<u64> = const { Cell::new(0) });
    node.next.set(m, Some(next));
    STORES.replace(STORES.get() + 1)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // `black_box` keeps the compiler from specialising a probe for these arguments.
    Heap::new(Options::new())?.attach(|m| {
        let m = black_box(&*m);
        let node = black_box(probe_allocate(m, black_box(None), black_box(1)));
        let next = black_box(probe_allocate(m, black_box(Some(node)), black_box(2)));
        black_box(probe_allocate_slice(m, black_box(3)));
        probe_store(m, node, next);
        control_call(m, node, next);
        control_lock(m, node, next, black_box(&AtomicU64::new(0)));
        black_box(control_thread_local(m, node, next));
    })?;
    Ok(())
}
