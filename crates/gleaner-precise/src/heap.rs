//! A heap: what all its threads share, and its life from `new` to drop.

use std::fmt;
use std::time::Duration;

use gleaner_core::memory::{Addr, Bytes};
use gleaner_core::observe::{Listeners, Observers, Occasion, Statistics};
use gleaner_core::options::{Options, Settings};
use gleaner_core::os;
use gleaner_core::sync::{Arc, AtomicBool, AtomicU64, Mutex};
use gleaner_core::trace::Crew;
use gleaner_core::world::World;

use crate::alloc::{Budget, Space};
use crate::destructor::DestructorQueue;
use crate::external::ExternalTotal;
use crate::mark::Cycle;
use crate::mutator::Thread;
use crate::pause::Collector;
use crate::pin::Pins;
use crate::policy::{Capacity, Occupancy, Policy, Quiet, Situation};
use crate::region::{Geometry, Memory};
use crate::remember::Queues;
use crate::runtime::Word;
use crate::schedule::Background;
use crate::verify::Neighbours;
use crate::weak::QueueList;
use crate::{FinalizationQueue, HeapError, Mutator, Runtime};

const DEFAULT_PAUSE_GOAL: Duration = Duration::from_millis(10);
const DEFAULT_SAFEPOINT_TIMEOUT: Duration = Duration::from_secs(10);

/// Lock order: `collector`, then `queues`, then `space`, then the cycle's locks.
pub(crate) struct Shared<R: Runtime> {
    /// First, so that it is dropped before the memory is unmapped.
    pub(crate) neighbours: Neighbours,
    pub(crate) runtime: R,
    pub(crate) settings: Settings,
    pub(crate) pause_goal: Duration,
    pub(crate) memory: Arc<Memory>,
    pub(crate) space: Arc<Mutex<Space>>,
    pub(crate) world: World<Thread<R>>,
    /// What the last pause left for the next, and what threads have handed over since.
    pub(crate) queues: Mutex<Queues>,
    pub(crate) cycle: Cycle<R>,
    pub(crate) collector: Mutex<Collector<R>>,
    pub(crate) crew: Arc<Crew>,
    pub(crate) background: Background,
    pub(crate) destructors: DestructorQueue,
    pub(crate) finalization: Arc<QueueList>,
    pub(crate) pins: Arc<Pins>,
    pub(crate) external: Arc<ExternalTotal>,
    pub(crate) observers: Arc<Observers>,
    /// Whether a mutator has run since marking last started. If not, marking again would find the same.
    /// Relaxed, like the three below: they only steer policy.
    pub(crate) stirred: AtomicBool,
    /// Whether a test is stepping the cycle, so that nothing else may.
    pub(crate) held: AtomicBool,
    /// The nanoseconds that mutators have spent helping.
    pub(crate) assisted: AtomicU64,
    /// How many pauses the `stress` option has caused.
    pub(crate) stress_pauses: AtomicU64,
}

impl<R: Runtime> Shared<R> {
    pub(crate) fn is_foreign(&self, word: u64) -> bool {
        let address = word.offset::<R>(Addr::NULL, self.memory.map.tags);
        !self.holds(address) && self.neighbours.hold(address)
    }

    fn holds(&self, address: usize) -> bool {
        let address = self.memory.map.base().with_bits(address);
        self.memory.map.contains(address) && self.memory.is_in_use(address)
    }
}

/// A garbage-collected heap. Clones are handles to the same one.
///
/// When the last handle and the last [`Mutator`] have gone, the heap runs the remaining destructors and gives
/// its memory back. The process's last heap also joins the collector's threads.
pub struct Heap<R: Runtime>(Arc<Owner<R>>);

/// Counts the embedder's handles apart from the background threads' ones.
struct Owner<R: Runtime>(Arc<Shared<R>>);

impl<R: Runtime> Heap<R> {
    /// Makes a heap. It takes address space, memory and threads only as it grows.
    pub fn new(runtime: R, options: Options) -> Result<Self, HeapError> {
        os::with_default_floats(|| Self::make(runtime, options))
    }

    fn make(runtime: R, options: Options) -> Result<Self, HeapError> {
        let options = options.resolve()?;
        let settings = options.settings().clone();
        let mut memory = Memory::reserve(&Geometry::choices::<R>(&settings)?, &settings)?;
        memory.map.tags = runtime.tags();
        let memory = Arc::new(memory);
        let geometry = memory.geometry;
        let refused = |_| geometry.refused();

        let pause_goal = settings.pause_goal.unwrap_or(DEFAULT_PAUSE_GOAL);
        let capacity = Capacity::new(geometry.limit, geometry.region, settings.heap.is_none());
        let empty = Occupancy::default();
        let mut policy = Policy::new(capacity, pause_goal, settings.eden, empty);
        let allowance = policy.allow(empty, Situation::default());
        let budget = Budget::new(allowance, Quiet::default(), geometry.limit);
        let space = Arc::new(Mutex::new(Space::new(&memory, settings.headroom, budget).map_err(refused)?));

        let background = Background::new(settings.worker_count());
        let crew = Arc::clone(background.crew());
        #[cfg(feature = "layout-stats")]
        let observers = Arc::new(Observers::with_layouts(&options, Some(memory.layouts.clone())));
        #[cfg(not(feature = "layout-stats"))]
        let observers = Arc::new(Observers::new(&options));
        let collector = Collector::new(&memory, &space, &observers, &crew, &settings, policy);
        let finalization = Arc::default();
        Ok(Self(Arc::new(Owner(Arc::new(Shared {
            neighbours: Neighbours::join(memory.map.addresses()),
            runtime,
            world: World::new(
                settings.safepoint_timeout.unwrap_or(DEFAULT_SAFEPOINT_TIMEOUT),
                Arc::clone(&crew),
            ),
            settings,
            pause_goal,
            cycle: Cycle::new(&memory, &finalization),
            finalization,
            pins: Arc::new(Pins::new(&memory.arena)),
            memory,
            space,
            queues: Mutex::default(),
            collector: Mutex::new(collector),
            background,
            crew,
            destructors: DestructorQueue::default(),
            external: Arc::default(),
            observers,
            stirred: AtomicBool::new(false),
            held: AtomicBool::new(false),
            assisted: AtomicU64::new(0),
            stress_pauses: AtomicU64::new(0),
        })))))
    }

    /// Attaches the calling thread, with its roots, until the mutator is dropped. It waits for any pause
    /// in progress.
    ///
    /// A thread must not have two mutators of one heap running at once: a pause started by one would wait
    /// for the other for ever.
    pub fn attach(&self, roots: R::ThreadRoots) -> Mutator<R> {
        Mutator::attach(self.clone(), roots)
    }

    /// A new queue for [`Mutator::register_finalizer`].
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
    pub(crate) fn shared(&self) -> &Arc<Shared<R>> {
        &self.0.0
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
