//! A heap's life, from `new` to drop.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use gleaner_core::memory::Bytes;
use gleaner_core::observe::{Listeners, Occasion, Statistics};
use gleaner_core::options::Options;
use gleaner_core::os;
use gleaner_core::sync::{Arc, Mutex, Ordering::Relaxed};

use crate::alloc::{Budget, Space};
use crate::object::Header;
use crate::pause::Collector;
use crate::policy::{Capacity, Occupancy, Policy, Quiet, Situation};
use crate::region::{Geometry, Memory};
use crate::schedule::{Background, Scheduler};
use crate::shared::{Shared, pause_goal};
use crate::{FinalizationQueue, HeapError, Object, Pin, Runtime};

/// A garbage-collected heap. Clones are handles to the same one.
///
/// When the last handle and the last [`Mutator`](crate::Mutator) have gone, the heap runs the remaining destructors
/// and gives its memory back. The process's last heap also joins the collector's threads.
pub struct Heap<R: Runtime>(Arc<Owner<R>>);

/// Shuts the heap down when the embedder's last handle goes. Background threads hold only the inner `Arc`.
struct Owner<R: Runtime>(Arc<Scheduler<R>>);

impl<R: Runtime> Heap<R> {
    /// Makes a heap. It takes address space, memory and threads only as it grows.
    #[inline(never)]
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
        let heap = Shared::new(runtime, &options, memory, space, Arc::clone(background.gang()));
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

    /// The memory in objects, and what they are known to own outside the heap. Dead objects count until they
    /// are collected and destroyed. Up to 64 KiB of each running thread's latest changes may be missing.
    pub fn memory_used(&self) -> Bytes {
        self.shared().memory_used(&self.shared().space.lock())
    }

    /// Limits [`memory_used`](Self::memory_used), or ends that. Above the limit a safepoint collects, and fails
    /// if that frees too little. Until then each thread can still allocate its headroom.
    pub fn set_memory_limit(&self, limit: Option<Bytes>) {
        self.shared().memory_limit.store(limit.map_or(usize::MAX, Bytes::get), Relaxed);
        self.shared().world.request_safepoints();
    }

    /// The limit that was last set.
    pub fn memory_limit(&self) -> Option<Bytes> {
        Some(self.shared().memory_limit.load(Relaxed)).filter(|&limit| limit != usize::MAX).map(Bytes::new)
    }

    /// Says whether safepoints and collections run destructors, as they do at first. If not, destructors wait
    /// for [`run_destructors`](crate::Mutator::run_destructors) or for the heap's end.
    pub fn set_automatic_destructors(&self, are_automatic: bool) {
        self.shared().destructors.set_manual(!are_automatic);
        self.shared().world.request_safepoints();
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

    /// [`Mutator::identity_hash`](crate::Mutator::identity_hash), for code that has no mutator at hand.
    ///
    /// # Safety
    /// This thread must be running in the heap, and the object must not be stale.
    #[doc(hidden)]
    #[inline]
    pub unsafe fn identity_hash(&self, object: Object) -> u64 {
        let memory = &self.shared().memory;
        // SAFETY: no pause can move the object meanwhile. Relaxed: only a pause acts on the flag, and threads
        // that race to set it set the same bits.
        unsafe {
            let mut header = object.header();
            if header.has(Header::CARRIES_HASH) {
                return (object.addr() + object.plain_size(header.type_info())).as_ptr::<u64>().read();
            }
            if !header.has(Header::HASHED) {
                let flags = Header::hashed_in(memory.hash_epoch.load(Relaxed));
                object.header_word().fetch_or(flags, Relaxed);
                header = header.with(flags);
            }
            memory.address_hash(object.addr(), header)
        }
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
    #[inline(never)]
    fn drop(&mut self) {
        let heap = &self.0;
        if os::is_exiting() {
            // The system has ended the collector's threads, perhaps in the middle of a change to the heap.
            return std::mem::forget(Arc::clone(heap));
        }
        heap.background.dismiss();
        heap.observers.deliver_held();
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
        let mut left = [queues.young.destructibles, queues.old.destructibles, in_candidates, in_cycle]
            .into_iter()
            .flatten();
        let mut destroy_the_rest = || {
            heap.run_destructors(|| true);
            let mut destroyer = heap.destroyer();
            // SAFETY: with no mutator left every object is dead, and each is in one list.
            left.by_ref().for_each(|object| unsafe { destroyer.destroy::<R>(object) });
        };
        let mut first_panic = None;
        while let Err(panic) = catch_unwind(AssertUnwindSafe(&mut destroy_the_rest)) {
            first_panic.get_or_insert(panic);
        }
        heap.watchdog.dismiss(heap.gang.pool());
        // SAFETY: nothing is left that uses the heap but its pins.
        unsafe { heap.pins.outlive_heap(pinned) };
        if let Some(panic) = first_panic.filter(|_| !std::thread::panicking()) {
            resume_unwind(panic);
        }
    }
}
