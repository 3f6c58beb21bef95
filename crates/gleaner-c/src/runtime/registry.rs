//! The registry of a heap's attachments, which allocates them and frees them with the heap.

use std::collections::{HashSet, VecDeque};
use std::ptr;

use super::HeapState;
use super::attachment::Attachment;
use super::with_runtime;

/// So many detached attachments are kept before the oldest is reused, so that a late use of one is likely to be
/// reported.
const QUARANTINE: usize = 64;

/// A heap's `gleaner_thread`s.
#[derive(Default)]
pub(crate) struct Registry {
    running: HashSet<*const Attachment>,
    /// How many are in neither collection, because they are attaching or detaching.
    in_transit: usize,
    detached: VecDeque<*const Attachment>,
}

// SAFETY: the threads are only listed here, and freed once none has an owner.
unsafe impl Send for Registry {}

impl Registry {
    pub(crate) fn attached(&self) -> usize {
        self.running.len() + self.in_transit
    }

    /// Starts attaching: returns an attachment with no owner, which lasts as long as `heap`.
    pub(crate) fn take<'a>(&mut self, heap: &'a HeapState) -> &'a Attachment {
        self.in_transit += 1;
        let reused = if self.detached.len() > QUARANTINE { self.detached.pop_front() } else { None };
        let thread = reused.unwrap_or_else(|| Box::into_raw(Box::new(Attachment::new(heap))));
        // SAFETY: the pointer came from a box that is freed only with `heap`, which outlives `'a`.
        unsafe { &*thread }
    }

    /// Finishes attaching.
    pub(crate) fn arrive(&mut self, thread: &Attachment) {
        self.in_transit -= 1;
        self.running.insert(thread);
    }

    /// Starts detaching.
    pub(super) fn leave(&mut self, thread: &Attachment) {
        self.in_transit += 1;
        self.running.remove(&ptr::from_ref(thread));
    }

    /// Finishes detaching.
    pub(super) fn retire(&mut self, thread: &Attachment) {
        self.in_transit -= 1;
        self.detached.push_back(thread);
    }

    /// In the child of a fork, detaches the threads that exist only in the parent.
    pub(crate) fn forget_all_but(&mut self, survivor: &Attachment) {
        self.in_transit = 0;
        for thread in self.running.extract_if(|&thread| !ptr::eq(thread, survivor)) {
            // SAFETY: its owner is gone and the heap has forgotten its mutator, which must not detach. Only
            // its handle is dropped, so that freeing the heap still runs the destructors.
            unsafe {
                with_runtime!(survivor.encoding, R => drop(ptr::read((*(*thread).mutator::<R>()).heap())));
                (*thread).disarm();
            }
            self.detached.push_back(thread);
        }
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        // SAFETY: each came from a box, and C may not use it once the heap is freed.
        self.detached.drain(..).for_each(|thread| drop(unsafe { Box::from_raw(thread.cast_mut()) }));
    }
}
