//! Dead objects that wait for their destructors.
//!
//! A destructor is the runtime's code and may take long, so it never runs in a pause. The collection copies each dead
//! object that has one out of the heap, and mutators destroy the copies later, a slice at a time. Leaving the objects
//! where they died would save the copy, but their regions could not be reused until every destructor had run.
//!
//! Two kinds of object do wait in place: large ones, and small ones for whose copies the process's limits have no
//! room. The regions of those small ones are neither filled nor compacted, and the next marking frees them.
//!
//! Invariant: an object with a destructor is in exactly one list from its allocation until it is destroyed, so it is
//! destroyed once. Objects without a destructor are in no list and cost nothing.

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use gleaner_core::memory::{Addr, Bytes, Span};
use gleaner_core::pool::ThreadPool;
use gleaner_core::sync::Ordering::{Acquire, Relaxed, Release, SeqCst};
use gleaner_core::sync::{AtomicBool, AtomicUsize, Mutex};

use crate::alloc::Space;
use crate::external::{ExternalTotal, OwnedChange};
use crate::region::{Attributes, Memory, RegionId};
use crate::segments::Segments;
use crate::watchdog::{Watch, Watchdog};
use crate::{Object, Owned, Runtime};

/// A batch ends at this size, so that no vector grows large and then doubles.
const BATCH: Bytes = Bytes::kib(256);

/// Copies of dead objects, end to end, and the objects that were left in place.
#[derive(Default)]
struct Batch {
    words: Vec<std::mem::MaybeUninit<u64>>,
    starts: Vec<usize>,
    in_place: Vec<Object>,
}

impl Batch {
    fn size(&self) -> Bytes {
        Bytes::WORD * (self.words.len() + self.starts.len() + self.in_place.len())
    }

    /// The next object to destroy, which is valid until the batch is dropped or a pause comes.
    fn pop(&mut self) -> Option<Object> {
        let copy = self.starts.pop().map(|start| Object::at(Addr::new(self.words[start..].as_mut_ptr())));
        copy.or_else(|| self.in_place.pop())
    }
}

/// The objects that one collection has found dead.
#[derive(Default)]
pub(crate) struct DeadObjects {
    batches: Vec<Batch>,
    copied: Bytes,
    /// How much may be copied before objects are left in place. `None` if there is no limit.
    room: Option<Bytes>,
}

impl DeadObjects {
    /// A list whose copies leave most of `spare` free. A batch's vectors may take twice what they hold.
    pub(crate) fn within(spare: Bytes) -> Self {
        Self { room: Some(spare / 4), ..Self::default() }
    }

    /// # Safety
    /// `object` must be dead but intact, have a destructor, and be added only once. If the list is
    /// [`within`](Self::within) a size, the object's region must be left alone while it waits.
    pub(crate) unsafe fn add(&mut self, memory: &Memory, object: Object) {
        if memory.map.at(object.addr()).has(Attributes::LARGE) {
            return;
        }
        if self.batches.last().is_none_or(|batch| batch.size() >= BATCH) {
            self.batches.push(Batch::default());
        }
        let batch = self.batches.last_mut().expect("there is one now");
        if self.room.is_some_and(|room| self.copied >= room) {
            return batch.in_place.push(object);
        }
        // SAFETY: the object is intact, and nothing changes a dead one.
        let words = unsafe {
            let size = object.plain_size(object.type_info());
            std::slice::from_raw_parts(object.addr().as_ptr(), size.words())
        };
        batch.starts.push(batch.words.len());
        batch.words.extend_from_slice(words);
        self.copied += Bytes::WORD * (words.len() + 1);
    }

    /// # Safety
    /// Each of `objects` must meet the conditions of [`add`](Self::add).
    pub(crate) unsafe fn add_all(&mut self, memory: &Memory, objects: &Segments<Object>) {
        // SAFETY: the caller guarantees that each is dead, intact, has a destructor and is added only here.
        objects.iter().for_each(|&object| unsafe { self.add(memory, object) });
    }
}

/// Runs destructors while the watchdog times them, and stops counting what their objects owned.
pub(crate) struct Destroyer<'a> {
    watchdog: &'a Watchdog,
    pool: &'a ThreadPool,
    external: &'a ExternalTotal,
    /// It begins with the first destructor, so that a heap with none starts no thread for it.
    watch: Option<Watch<'a>>,
    released: OwnedChange,
}

impl<'a> Destroyer<'a> {
    pub(crate) fn new(watchdog: &'a Watchdog, pool: &'a ThreadPool, external: &'a ExternalTotal) -> Self {
        Self { watchdog, pool, external, watch: None, released: OwnedChange::default() }
    }

    /// # Safety
    /// `object` must be dead but whole, have a destructor, and be passed only once.
    #[inline]
    pub(crate) unsafe fn destroy<R: Runtime>(&mut self, object: Object) {
        let watch = self.watch.get_or_insert_with(|| self.watchdog.watch::<R>(self.pool));
        // SAFETY: the object is whole, so its header names its type. It is dead, has a destructor and comes here only
        // once, which is what `owned` and `destroy` need.
        unsafe {
            watch.begin(object.type_info());
            self.released.add(R::owned(object), Owned::default());
            R::destroy(object);
        }
    }
}

impl Drop for Destroyer<'_> {
    fn drop(&mut self) {
        self.external.release(self.released);
    }
}

#[derive(Default)]
pub(crate) struct DestructorQueue {
    batches: Mutex<VecDeque<Batch>>,
    /// Whether `batches` has any, so that asking takes no lock. It is written under the lock.
    waiting: AtomicBool,
    /// Whether destructors run only when the program asks. Relaxed: the program orders its own calls.
    is_manual: AtomicBool,
    /// The calls that are holding destructors off, and the threads that are running some. SeqCst: each side counts
    /// itself and then reads the other, so at least one of them sees that the other is there.
    holds: AtomicUsize,
    runners: AtomicUsize,
    /// How often a thread has begun to run some. SeqCst, to be in one order with `runners`.
    runs: AtomicUsize,
    /// The threads that cannot go on until destructors have run. New holds wait for them.
    demands: AtomicUsize,
}

/// Counts one holder or runner while it lives.
pub(crate) struct Counted<'a>(&'a AtomicUsize);

impl<'a> Counted<'a> {
    fn new(count: &'a AtomicUsize) -> Self {
        count.fetch_add(1, SeqCst);
        Self(count)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

impl DestructorQueue {
    /// Holds destructors off until the result is dropped. Some may still be running.
    pub(crate) fn hold(&self) -> Counted<'_> {
        Counted::new(&self.holds)
    }

    pub(crate) fn holds(&self) -> usize {
        self.holds.load(SeqCst)
    }

    /// Keeps new holds waiting until the result is dropped.
    pub(crate) fn demand(&self) -> Counted<'_> {
        Counted::new(&self.demands)
    }

    pub(crate) fn is_demanded(&self) -> bool {
        self.demands.load(SeqCst) > 0
    }

    /// In the child of a `fork`, whose only thread has `holds`.
    #[cfg(unix)]
    pub(crate) fn forget_other_threads(&self, holds: usize) {
        self.holds.store(holds, SeqCst);
        self.demands.store(0, SeqCst);
    }

    /// Waits for the threads that are running destructors. They need no pause to finish, and none can begin.
    pub(crate) fn wait_for_runners(&self) {
        while self.runners.load(SeqCst) > 0 {
            std::thread::sleep(Duration::from_micros(20));
        }
    }

    /// Waits for other threads' destructors, and returns whether none is left to run.
    pub(crate) fn wait_until_done(&self, space: &Mutex<Space>) -> bool {
        let runs = self.runs.load(SeqCst);
        self.wait_for_runners();
        // A thread that has begun since may have taken a batch off the queue.
        !self.is_waiting(&space.lock()) && self.runs.load(SeqCst) == runs
    }

    pub(crate) fn set_manual(&self, is_manual: bool) {
        self.is_manual.store(is_manual, Relaxed);
    }

    pub(crate) fn is_manual(&self) -> bool {
        self.is_manual.load(Relaxed)
    }

    pub(crate) fn push(&self, to_destroy: DeadObjects) {
        if !to_destroy.batches.is_empty() {
            let mut batches = self.batches.lock();
            // Newest first, so that `malloc` can shrink its heap bit by bit and not all at the end.
            batches.extend(to_destroy.batches.into_iter().rev());
            self.waiting.store(true, Relaxed);
        }
    }

    pub(crate) fn is_waiting(&self, space: &Space) -> bool {
        // Acquire pairs with the Release in `run`, to show the count of runs that came before it.
        self.waiting.load(Acquire) || !space.dead_large.is_empty()
    }

    /// Whether running the destructors would let go of memory in the heap.
    pub(crate) fn is_holding_memory(&self, space: &Space) -> bool {
        !space.dead_large.is_empty() || self.batches.lock().iter().any(|batch| !batch.in_place.is_empty())
    }

    /// The small regions in which dead objects wait. Only in a pause, when no thread has taken a batch.
    pub(crate) fn regions_in_use(&self, memory: &Memory) -> HashSet<RegionId> {
        let (batches, mut regions) = (self.batches.lock(), HashSet::new());
        for object in batches.iter().flat_map(|batch| &batch.in_place) {
            regions.insert(memory.map.region_of(object.addr()));
        }
        regions
    }

    /// Runs waiting destructors for as long as `goes_on`, which is asked before each, and returns true if
    /// none is left. If one panics, the others stay queued.
    pub(crate) fn run<R: Runtime>(
        &self,
        space: &Mutex<Space>,
        destroyer: Destroyer<'_>,
        mut goes_on: impl FnMut() -> bool,
    ) -> bool {
        struct Requeue<'a>(&'a DestructorQueue, Batch);
        impl Drop for Requeue<'_> {
            fn drop(&mut self) {
                if !self.1.starts.is_empty() || !self.1.in_place.is_empty() {
                    let mut batches = self.0.batches.lock();
                    batches.push_front(std::mem::take(&mut self.1));
                    self.0.waiting.store(true, Relaxed);
                }
            }
        }
        struct Free<'a>(&'a Mutex<Space>, Span);
        impl Drop for Free<'_> {
            fn drop(&mut self) {
                // SAFETY: the object is dead, off the list and destroyed.
                unsafe { self.0.lock().free_large(self.1) }
            }
        }
        // It is dropped last, so whoever waits for it finds the queue and the counts up to date.
        let _runner = Counted::new(&self.runners);
        self.runs.fetch_add(1, SeqCst);
        if !goes_on() {
            return false;
        }
        // As a parameter it would be dropped after `_runner`, and it updates the counts when it is dropped.
        let mut destroyer = destroyer;
        for large in std::iter::from_fn(|| space.lock().dead_large.pop()).map(|run| Free(space, run)) {
            // SAFETY: a large object is listed once, when it is found dead, and stays intact until `Free` drops.
            unsafe { destroyer.destroy::<R>(Object::at(large.1.start)) }
            if !goes_on() {
                return false;
            }
        }
        while self.waiting.load(Relaxed) {
            let mut batches = self.batches.lock();
            let mut batch = Requeue(self, batches.pop_front().unwrap_or_default());
            self.waiting.store(!batches.is_empty(), Release);
            drop(batches);
            while let Some(object) = batch.1.pop() {
                // SAFETY: it is whole, and popping it first means that it is destroyed once. No pause comes
                // before this returns.
                unsafe { destroyer.destroy::<R>(object) };
                if !goes_on() {
                    return false;
                }
            }
        }
        true
    }
}
