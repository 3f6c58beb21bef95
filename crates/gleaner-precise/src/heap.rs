//! A heap's life, from `new` to drop.

use std::fmt;

use gleaner_core::memory::Bytes;
use gleaner_core::observe::{Listeners, Occasion, Statistics};
use gleaner_core::options::Options;
use gleaner_core::os;
use gleaner_core::sync::{Arc, Mutex};

use crate::alloc::{Budget, Space};
use crate::pause::Collector;
use crate::policy::{Capacity, Occupancy, Policy, Quiet, Situation};
use crate::region::{Geometry, Memory};
use crate::schedule::{Background, Scheduler};
use crate::shared::{Shared, pause_goal};
use crate::{FinalizationQueue, HeapError, Pin, Runtime};

/// A garbage-collected heap. Clones are handles to the same one.
///
/// When the last handle and the last [`Mutator`](crate::Mutator) have gone, the heap runs the remaining destructors and gives
/// its memory back. The process's last heap also joins the collector's threads.
pub struct Heap<R: Runtime>(Arc<Owner<R>>);

/// Counts the embedder's handles apart from the background threads' ones.
struct Owner<R: Runtime>(Arc<Scheduler<R>>);

impl<R: Runtime> Heap<R> {
    /// Makes a heap. It takes address space, memory and threads only as it grows.
    pub fn new(runtime: R, options: Options) -> Result<Self, HeapError> {
        os::with_default_floats(|| Self::make(runtime, options))
    }

    fn make(runtime: R, options: Options) -> Result<Self, HeapError> {
        let options = options.resolve()?;
        let settings = options.settings();
        let mut memory = Memory::reserve(&Geometry::choices::<R>(settings)?, settings)?;
        memory.map.tags = runtime.tags();
        let (geometry, memory) = (memory.geometry, Arc::new(memory));

        let capacity = Capacity::new(geometry.limit, geometry.region, settings.heap.is_none());
        let empty = Occupancy::default();
        let mut policy = Policy::new(capacity, pause_goal(settings), settings.eden, empty);
        let budget = Budget::new(policy.allow(empty, Situation::default()), Quiet::default(), geometry.limit);
        let space = Space::new(&memory, settings.headroom, budget).map_err(|_| geometry.refused())?;

        let background = Background::new(settings.worker_count());
        let heap = Shared::new(runtime, &options, memory, space, Arc::clone(background.crew()));
        let collector = Mutex::new(Collector::new(&heap, policy));
        Ok(Self(Arc::new(Owner(Arc::new(Scheduler { heap, collector, background })))))
    }

    /// A new queue for [`Mutator::register_finalizer`](crate::Mutator::register_finalizer).
    pub fn finalization_queue(&self) -> FinalizationQueue {
        self.shared().finalization.add()
    }

    /// The runtime given to [`new`](Self::new).
    pub fn runtime(&self) -> &R {
        &self.shared().runtime
    }

    /// What the heap has done so far.
    pub fn statistics(&self) -> Statistics {
        self.shared().observers.statistics()
    }

    /// The listeners that can be set, read back and removed while the heap runs.
    pub fn listeners(&self) -> &Listeners {
        self.shared().observers.listeners()
    }

    /// The most memory that objects can take. The process's own limits may leave less.
    pub fn limit(&self) -> Bytes {
        self.shared().memory.geometry.limit
    }

    /// The address that compressed references count from. It never changes, and no object is there.
    pub fn base(&self) -> usize {
        self.shared().memory.map.base().bits()
    }

    /// The range of addresses that the heap grows in. Every object lies in it. The heap does not occupy all of
    /// it, but the system maps nothing there unless it is asked to, or the process has hundreds of heaps.
    #[inline]
    pub fn addresses(&self) -> std::ops::Range<usize> {
        self.shared().memory.map.addresses()
    }

    /// Whether `address` is in a part of the heap that holds objects.
    #[doc(hidden)]
    #[inline]
    pub fn holds(&self, address: usize) -> bool {
        self.shared().holds(address)
    }

    /// Whether a 64-bit word refers into another heap of this process.
    #[doc(hidden)]
    pub fn is_foreign(&self, word: u64) -> bool {
        self.shared().is_foreign(word)
    }

    #[inline(always)]
    pub(crate) fn shared(&self) -> &Arc<Scheduler<R>> {
        &self.0.0
    }
}

impl Pin {
    /// Whether the object is in `heap`.
    pub fn belongs_to<R: Runtime>(&self, heap: &Heap<R>) -> bool {
        self.is_in(&heap.shared().pins)
    }
}

impl FinalizationQueue {
    /// Whether `heap` made this queue.
    pub fn belongs_to<R: Runtime>(&self, heap: &Heap<R>) -> bool {
        self.is_in(&heap.shared().finalization)
    }
}

impl<R: Runtime> Clone for Heap<R> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<R: Runtime> fmt::Debug for Heap<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Heap").field("limit", &self.limit()).finish_non_exhaustive()
    }
}

impl<R: Runtime> Drop for Owner<R> {
    fn drop(&mut self) {
        let heap = &self.0;
        heap.background.dismiss();
        heap.observers.catch_up();
        heap.observers.snapshot(Occasion::Exit, |out| {
            let stopped = heap.world.try_unpark().then(|| heap.world.stop_if_alone()).flatten();
            let stopped = stopped.expect("no other thread is left");
            heap.snapshot(&stopped).write(out)
        });
        // SAFETY: no pause is under way, and no destructor has run on a pinned object.
        let pinned = unsafe { heap.pins.extents() };
        let queues = std::mem::take(&mut *heap.queues.lock());
        let in_candidates =
            heap.cycle.candidates.lock().give_up(&heap.memory, usize::MAX).watched.destructibles;
        let in_cycle = heap.cycle.abandon().0.destructibles;
        heap.destructors.run::<R>(&heap.space, || true);
        for object in [queues.young.destructibles, queues.old.destructibles, in_candidates, in_cycle]
            .into_iter()
            .flatten()
        {
            // SAFETY: with no mutator left every object is dead, and each is in one list.
            unsafe { R::destroy(object) };
        }
        // SAFETY: nothing is left that uses the heap but its pins.
        unsafe { heap.pins.outlive_heap(pinned) };
    }
}
