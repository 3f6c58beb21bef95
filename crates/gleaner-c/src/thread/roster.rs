//! Which threads a heap has.

use std::cell::{Cell, UnsafeCell};
use std::collections::{HashSet, VecDeque};
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::atomic::AtomicUsize;

use gleaner_precise::Runtime;

use super::{Activity, Thread};
use crate::heap::Common;
use crate::runtime::with_door;

/// The detached threads that wait before one is used again.
const QUARANTINE: usize = 64;

/// A heap's `gleaner_thread`s.
#[derive(Default)]
pub(crate) struct Threads {
    running: HashSet<*const Thread>,
    /// Those that are between the two lists, attaching or detaching.
    in_transit: usize,
    detached: VecDeque<*const Thread>,
}

// SAFETY: the threads are only listed here, and freed once none has an owner.
unsafe impl Send for Threads {}

impl Threads {
    pub(crate) fn attached(&self) -> usize {
        self.running.len() + self.in_transit
    }

    /// A thread without an owner, which lasts as long as `heap`.
    pub(super) fn take<'a>(&mut self, heap: &'a Common) -> &'a Thread {
        self.in_transit += 1;
        let reused = if self.detached.len() > QUARANTINE { self.detached.pop_front() } else { None };
        let thread = reused.unwrap_or_else(|| {
            Box::into_raw(Box::new(Thread {
                mutator: UnsafeCell::new(MaybeUninit::uninit()),
                frames: Cell::default(),
                compressed_shift: with_door!(heap.encoding, R => R::COMPRESSED_SHIFT),
                encoding: heap.encoding,
                activity: Cell::new(Activity::Running),
                has_explicit_safepoints: Cell::default(),
                owner: AtomicUsize::new(0),
                older: Cell::default(),
                heap,
            }))
        });
        // SAFETY: it is freed only with the heap.
        unsafe { &*thread }
    }

    pub(super) fn arrive(&mut self, thread: &Thread) {
        self.in_transit -= 1;
        self.running.insert(thread);
    }

    pub(super) fn leave(&mut self, thread: &Thread) {
        self.in_transit += 1;
        self.running.remove(&ptr::from_ref(thread));
    }

    pub(super) fn retire(&mut self, thread: &Thread) {
        self.in_transit -= 1;
        self.detached.push_back(thread);
    }

    /// In the child of a fork, gives up the threads that did not come along.
    pub(super) fn forget_all_but(&mut self, survivor: &Thread) {
        self.in_transit = 0;
        for thread in self.running.extract_if(|&thread| !ptr::eq(thread, survivor)) {
            // SAFETY: its owner is gone and the heap has forgotten its mutator, which must not detach. Only
            // its handle is dropped, so that freeing the heap still runs the destructors.
            unsafe {
                with_door!(survivor.encoding, R => drop(ptr::read((*(*thread).mutator::<R>()).heap())));
                (*thread).disarm();
            }
            self.detached.push_back(thread);
        }
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        // SAFETY: each came from a box, and C may not use it once the heap is freed.
        self.detached.drain(..).for_each(|thread| drop(unsafe { Box::from_raw(thread.cast_mut()) }));
    }
}
