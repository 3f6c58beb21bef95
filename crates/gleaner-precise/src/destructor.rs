//! Dead objects that wait for their destructors.
//!
//! A pause copies each out of the heap, so that its memory is free at once, and a mutator destroys the
//! copy later. Objects without a destructor are in no list and cost nothing.

use gleaner_core::memory::Addr;
use gleaner_core::sync::{AtomicBool, Mutex, Ordering::Relaxed};

use crate::{Object, Runtime};

/// Copies of dead objects, end to end.
#[derive(Default)]
pub(crate) struct Remains {
    words: Vec<std::mem::MaybeUninit<u64>>,
    starts: Vec<usize>,
}

impl Remains {
    /// # Safety
    /// `object` must be dead but intact, have a destructor, and be added only once.
    pub(crate) unsafe fn add(&mut self, object: Object) {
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
        if !remains.starts.is_empty() {
            let mut batches = self.batches.lock();
            batches.push(remains);
            self.waiting.store(true, Relaxed);
        }
    }

    pub(crate) fn is_waiting(&self) -> bool {
        self.waiting.load(Relaxed)
    }

    /// Runs the waiting destructors. If one panics, the others stay queued.
    pub(crate) fn run<R: Runtime>(&self) {
        struct Requeue<'a>(&'a DestructorQueue, Remains);
        impl Drop for Requeue<'_> {
            fn drop(&mut self) {
                self.0.push(std::mem::take(&mut self.1));
            }
        }
        while self.is_waiting() {
            let mut batches = self.batches.lock();
            let mut batch = Requeue(self, batches.pop().unwrap_or_default());
            self.waiting.store(!batches.is_empty(), Relaxed);
            drop(batches);
            batch.1.destroy_all::<R>();
        }
    }
}
