//! Dead objects that wait for their destructors.
//!
//! A pause copies each out of the heap, so that its memory is free at once, and a mutator destroys the
//! copy later. A large one waits in place instead. So do small ones for whose copies the process's limits
//! have no room: their regions are then left alone, and the next marking frees them. Objects without a
//! destructor are in no list and cost nothing.

use std::collections::HashSet;

use gleaner_core::memory::{Addr, Bytes, Span};
use gleaner_core::sync::{AtomicBool, Mutex, Ordering::Relaxed};

use crate::alloc::Space;
use crate::region::{Attributes, Memory, RegionId};
use crate::{Object, Runtime};

/// Copies of dead objects, end to end, and the objects that were left in place.
#[derive(Default)]
pub(crate) struct Remains {
    words: Vec<std::mem::MaybeUninit<u64>>,
    starts: Vec<usize>,
    in_place: Vec<Object>,
}

impl Remains {
    pub(crate) fn size(&self) -> Bytes {
        Bytes::WORD * (self.words.len() + self.starts.len() + self.in_place.len())
    }

    /// Whether to start another batch, so that no vector grows large and then doubles.
    pub(crate) fn is_full(&self) -> bool {
        self.size() >= Bytes::kib(512)
    }

    /// # Safety
    /// `object` must be dead but intact, have a destructor, and be added only once. Unless `is_copied`, its
    /// region must be left alone while it waits.
    pub(crate) unsafe fn add(&mut self, memory: &Memory, object: Object, is_copied: bool) {
        if memory.map.at(object.addr()).has(Attributes::LARGE) {
            return;
        }
        if !is_copied {
            return self.in_place.push(object);
        }
        self.starts.push(self.words.len());
        // SAFETY: the object is intact, and nothing changes a dead one.
        self.words.extend_from_slice(unsafe {
            let size = object.plain_size(object.type_info());
            std::slice::from_raw_parts(object.addr().as_ptr(), size.words())
        });
    }

    /// Stops at a panic, with the rest still here.
    fn destroy_all<R: Runtime>(&mut self) {
        while let Some(start) = self.starts.pop() {
            // SAFETY: a whole copy starts there, and popping it first means that it is destroyed once.
            unsafe { R::destroy(Object::at(Addr::new(self.words.as_mut_ptr().add(start)))) }
        }
        while let Some(object) = self.in_place.pop() {
            // SAFETY: its region is left alone while it is listed, and no pause comes before this returns.
            unsafe { R::destroy(object) }
        }
    }
}

#[derive(Default)]
pub(crate) struct DestructorQueue {
    batches: Mutex<Vec<Remains>>,
    /// Written under the lock. Relaxed: it only spares taking it.
    waiting: AtomicBool,
}

impl DestructorQueue {
    pub(crate) fn push(&self, remains: Remains) {
        if !remains.starts.is_empty() || !remains.in_place.is_empty() {
            let mut batches = self.batches.lock();
            batches.push(remains);
            self.waiting.store(true, Relaxed);
        }
    }

    pub(crate) fn is_waiting(&self, space: &Space) -> bool {
        self.waiting.load(Relaxed) || !space.doomed.is_empty()
    }

    /// Whether running the destructors would let go of memory in the heap.
    pub(crate) fn is_holding_memory(&self, space: &Space) -> bool {
        !space.doomed.is_empty() || self.batches.lock().iter().any(|batch| !batch.in_place.is_empty())
    }

    /// The small regions in which dead objects wait. Only in a pause, when no thread has taken a batch.
    pub(crate) fn regions_in_use(&self, memory: &Memory) -> HashSet<RegionId> {
        let (batches, mut regions) = (self.batches.lock(), HashSet::new());
        for object in batches.iter().flat_map(|batch| &batch.in_place) {
            regions.insert(memory.map.region_of(object.addr()));
        }
        regions
    }

    /// Runs the waiting destructors. If one panics, the others stay queued.
    pub(crate) fn run<R: Runtime>(&self, space: &Mutex<Space>) {
        struct Requeue<'a>(&'a DestructorQueue, Remains);
        impl Drop for Requeue<'_> {
            fn drop(&mut self) {
                self.0.push(std::mem::take(&mut self.1));
            }
        }
        struct Free<'a>(&'a Mutex<Space>, Span);
        impl Drop for Free<'_> {
            fn drop(&mut self) {
                // SAFETY: the object is dead, off the list and destroyed.
                unsafe { self.0.lock().free_large(self.1) }
            }
        }
        for doomed in std::iter::from_fn(|| space.lock().doomed.pop()).map(|run| Free(space, run)) {
            // SAFETY: it is dead and intact, and was listed once.
            unsafe { R::destroy(Object::at(doomed.1.start)) }
        }
        while self.waiting.load(Relaxed) {
            let mut batches = self.batches.lock();
            let mut batch = Requeue(self, batches.pop().unwrap_or_default());
            self.waiting.store(!batches.is_empty(), Relaxed);
            drop(batches);
            batch.1.destroy_all::<R>();
        }
    }
}
