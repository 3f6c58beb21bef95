//! The list of a heap's roots.
//!
//! The list is generational. A root is *dirty* from when it is made, or lent out in a way that could change
//! it, until a young pause finds nothing young in it. Young pauses visit only the dirty ones.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use gleaner_core::sync::Mutex;

use crate::trace::Tracer;

pub(crate) type Update = unsafe fn(NonNull<Header>, &mut Tracer<'_, '_>);

/// The start of a root's box. Relaxed is enough for both atomics. They change only under the registry's lock, and a
/// root becomes clean only in a pause, which every thread that reads the flag has waited for.
pub(crate) struct Header {
    /// The root's index in the list of clean roots or of dirty ones.
    index: AtomicUsize,
    is_dirty: AtomicBool,
    update: Update,
}

impl Header {
    pub(crate) fn new(update: Update) -> Self {
        Self { index: AtomicUsize::new(0), is_dirty: AtomicBool::new(true), update }
    }

    #[inline(always)]
    pub(crate) fn is_dirty(&self) -> bool {
        self.is_dirty.load(Relaxed)
    }
}

/// The clean roots and the dirty ones, indexed by "is dirty".
///
/// Invariant: every listed header is valid, and records its own list and index.
#[derive(Default)]
struct Lists([Vec<NonNull<Header>>; 2]);

impl Lists {
    /// # Safety
    /// The node is in neither list, and stays valid until it is removed.
    unsafe fn push(&mut self, node: NonNull<Header>, is_dirty: bool) {
        // SAFETY: `push` is given only nodes that stay valid until they are removed.
        let (header, list) = (unsafe { node.as_ref() }, &mut self.0[usize::from(is_dirty)]);
        header.index.store(list.len(), Relaxed);
        header.is_dirty.store(is_dirty, Relaxed);
        list.push(node);
    }

    /// # Safety
    /// The node is in one of the lists.
    unsafe fn remove(&mut self, node: NonNull<Header>) {
        // SAFETY: by the invariant, a listed header is valid.
        let header = unsafe { node.as_ref() };
        let (index, list) = (header.index.load(Relaxed), &mut self.0[usize::from(header.is_dirty())]);
        list.swap_remove(index);
        if let Some(moved) = list.get(index) {
            // SAFETY: `moved` was just read from the list, so by the invariant it is valid.
            unsafe { moved.as_ref() }.index.store(index, Relaxed);
        }
    }
}

/// One heap's roots. Every root holds an `Arc` of it, so its address also tells which heap a root belongs to.
#[derive(Default)]
pub(crate) struct Registry(Mutex<Lists>);

// SAFETY: headers change only under the lock, and values are reached only by `trace`.
unsafe impl Send for Registry {}
// SAFETY: every method takes the mutex before it touches the lists.
unsafe impl Sync for Registry {}

impl Registry {
    /// # Safety
    /// The node is new, and stays valid until it is removed.
    pub(crate) unsafe fn insert(&self, node: NonNull<Header>) {
        let mut lists = self.0.lock();
        // SAFETY: a new node is in neither list, and its root keeps it valid until it is removed.
        unsafe { lists.push(node, true) };
        // Reserve room now, so that no pause has to allocate when it moves roots to the clean list.
        let [clean, dirty] = &mut lists.0;
        clean.reserve(dirty.len());
    }

    /// # Safety
    /// The node is in this registry.
    pub(crate) unsafe fn remove(&self, node: NonNull<Header>) {
        // SAFETY: a node of this registry is always in one of its lists while the lock is free.
        unsafe { self.0.lock().remove(node) }
    }

    /// # Safety
    /// The node is in this registry.
    #[cold]
    #[inline(never)]
    pub(crate) unsafe fn make_dirty(&self, node: NonNull<Header>) {
        let mut lists = self.0.lock();
        // SAFETY: the node is listed, so it may be taken out and put back.
        unsafe {
            lists.remove(node);
            lists.push(node, true);
        }
    }

    /// Runs `fork` while no other thread holds the lock.
    pub(crate) fn around_fork<T>(&self, fork: impl FnOnce() -> T) -> T {
        let _lists = self.0.lock();
        fork()
    }

    /// # Safety
    /// No mutator of the heap is running.
    pub(crate) unsafe fn trace(&self, tracer: &mut Tracer<'_, '_>) {
        let mut lists = self.0.lock();
        // SAFETY: a listed node is valid, and borrowing its value takes a running mutator.
        let update = |node: NonNull<Header>, tracer: &mut Tracer<'_, '_>| unsafe {
            (node.as_ref().update)(node, tracer)
        };
        if tracer.is_young_only() {
            // Backwards, since a removal moves the last node into the gap.
            for index in (0..lists.0[1].len()).rev() {
                let (node, before) = (lists.0[1][index], tracer.reported());
                update(node, tracer);
                if tracer.reported() == before {
                    // SAFETY: the node is listed, so it may be taken out and put back.
                    unsafe {
                        lists.remove(node);
                        lists.push(node, false);
                    }
                }
            }
        } else {
            for list in &lists.0 {
                let walk = |some: Range<usize>, tracer: &mut Tracer<'_, '_>| {
                    list[some].iter().for_each(|&node| update(node, tracer))
                };
                // SAFETY: each root owns its value, which `Trace` lets any thread walk.
                unsafe { tracer.in_parts(list.len(), walk) };
            }
        }
        // Once the lock is released, a thread outside the pause may free any of these slots.
        tracer.flush();
    }
}
