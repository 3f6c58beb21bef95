//! What all the threads of one heap share.

use std::time::{Duration, Instant};

use gleaner_core::memory::{Addr, Bytes};
use gleaner_core::observe::Observers;
use gleaner_core::options::{Options, Settings};
use gleaner_core::sync::{Arc, AtomicBool, AtomicU64, AtomicUsize, Mutex, Ordering::Relaxed};
use gleaner_core::trace::WorkGang;
use gleaner_core::world::{Stopped, World};

use crate::Runtime;
use crate::alloc::Space;
use crate::control::{Driver, State};
use crate::destructor::{Destroyer, DestructorQueue};
use crate::external::ExternalTotal;
use crate::mark::Cycle;
use crate::neighbours::Neighbours;
use crate::pin::Pins;
use crate::region::Memory;
use crate::remember::Queues;
use crate::resources::ResourceWatch;
use crate::runtime::Word;
use crate::samples::Samples;
use crate::thread::ThreadState;
use crate::watchdog::Watchdog;
use crate::weak::QueueList;

const DEFAULT_PAUSE_GOAL: Duration = Duration::from_millis(10);
const DEFAULT_SAFEPOINT_TIMEOUT: Duration = Duration::from_secs(10);
/// A heap below this has nothing worth giving back, so it is never collected for being quiet.
const WORTH_SHRINKING: Bytes = Bytes::mib(24);

pub(crate) fn pause_goal(settings: &Settings) -> Duration {
    settings.pause_goal.unwrap_or(DEFAULT_PAUSE_GOAL)
}

/// Lock order: `queues`, then `space`, then the cycle's locks.
pub(crate) struct Shared<R: Runtime> {
    /// First, so that it is dropped before the memory is unmapped.
    neighbours: Neighbours,
    pub(crate) runtime: R,
    pub(crate) settings: Settings,
    pub(crate) pause_goal: Duration,
    pub(crate) memory: Arc<Memory>,
    pub(crate) space: Arc<Mutex<Space>>,
    pub(crate) world: World<ThreadState<R>>,
    /// What the last pause left for the next, and what threads have handed over since.
    pub(crate) queues: Mutex<Queues>,
    pub(crate) cycle: Cycle<R>,
    pub(crate) gang: Arc<WorkGang>,
    pub(crate) destructors: DestructorQueue,
    pub(crate) watchdog: Watchdog,
    /// The `safepoint-timeout` option.
    pub(crate) patience: Duration,
    pub(crate) finalization: Arc<QueueList>,
    pub(crate) pins: Arc<Pins>,
    pub(crate) external: Arc<ExternalTotal>,
    pub(crate) resources: ResourceWatch,
    /// In bytes, or `usize::MAX` for none. Relaxed: a thread that misses a change sees it at its next refill.
    pub(crate) memory_limit: AtomicUsize,
    /// The full collections in a row that have left little room under it. Relaxed: it is only a count.
    pub(crate) tight_collections: AtomicUsize,
    pub(crate) observers: Arc<Observers>,
    pub(crate) samples: Samples,
    /// Whether a mutator has run since marking last started. If not, marking again would find the same.
    /// Relaxed, like the three below: they only steer decisions.
    pub(crate) has_run: AtomicBool,
    /// The nanoseconds that mutators have spent helping.
    pub(crate) assisted: AtomicU64,
    /// These two make up the [`Driver`].
    pub(crate) is_held: AtomicBool,
    pub(crate) stress_pauses: AtomicU64,
}

impl<R: Runtime> Shared<R> {
    pub(crate) fn new(
        runtime: R,
        options: &Options,
        memory: Arc<Memory>,
        space: Space,
        gang: Arc<WorkGang>,
    ) -> Self {
        let (settings, finalization) = (options.settings().clone(), Arc::default());
        let samples = Samples::new(&settings);
        let observers = Observers::with_layouts(options, samples.layouts.clone());
        let patience = settings.safepoint_timeout.unwrap_or(DEFAULT_SAFEPOINT_TIMEOUT);
        Self {
            neighbours: Neighbours::join(memory.map.addresses()),
            runtime,
            world: World::new(patience, Arc::clone(&gang)),
            watchdog: Watchdog::new((settings.worker_count() > 1).then_some(patience)),
            patience,
            pause_goal: pause_goal(&settings),
            settings,
            cycle: Cycle::new(&memory, &finalization),
            finalization,
            pins: Arc::new(Pins::new(&memory.arena)),
            memory,
            space: Arc::new(Mutex::new(space)),
            queues: Mutex::default(),
            gang,
            destructors: DestructorQueue::default(),
            external: Arc::default(),
            resources: ResourceWatch::default(),
            memory_limit: AtomicUsize::new(usize::MAX),
            tight_collections: AtomicUsize::new(0),
            observers: Arc::new(observers),
            samples,
            has_run: AtomicBool::new(false),
            assisted: AtomicU64::new(0),
            is_held: AtomicBool::new(false),
            stress_pauses: AtomicU64::new(0),
        }
    }

    /// A snapshot for `control` to decide on.
    pub(crate) fn state(&self, space: &Space) -> State {
        let (now, budget) = (Instant::now(), &space.budget);
        State {
            stage: self.cycle.stage(),
            is_clearing: self.memory.is_clearing(),
            has_candidates: !self.cycle.candidates.lock().is_empty(),
            has_young: space.has_young(),
            due: budget.due,
            since_pause: now.saturating_duration_since(budget.since),
            is_worth_shrinking: self.is_worth_shrinking(space),
            until_quiet: self.has_run.load(Relaxed).then(|| budget.quiet_at().saturating_duration_since(now)),
            has_excess: space.has_excess(),
            driver: self.driver(),
        }
    }

    pub(crate) fn driver(&self) -> Driver {
        let stress_pauses = self.settings.stress.map(|_| self.stress_pauses.load(Relaxed));
        Driver { stress_pauses, is_held: self.is_held.load(Relaxed) }
    }

    pub(crate) fn is_worth_shrinking(&self, space: &Space) -> bool {
        space.pool.resident() + self.external.get() > WORTH_SHRINKING
    }

    pub(crate) fn memory_used(&self, space: &Space) -> Bytes {
        space.used() + self.external.known()
    }

    /// Whether `size` more would be above the memory limit.
    pub(crate) fn exceeds_memory_limit(&self, space: &Space, size: Bytes) -> bool {
        let limit = self.memory_limit.load(Relaxed);
        limit != usize::MAX && (self.memory_used(space) + size).get() > limit
    }

    pub(crate) fn destroyer(&self) -> Destroyer<'_> {
        Destroyer::new(&self.watchdog, self.gang.pool(), &self.external)
    }

    /// Runs waiting destructors for as long as `goes_on`, and returns true if none is left.
    pub(crate) fn run_destructors(&self, goes_on: impl FnMut() -> bool) -> bool {
        self.destructors.run::<R>(&self.space, self.destroyer(), goes_on)
    }

    pub(crate) fn assist_time(&self) -> Duration {
        Duration::from_nanos(self.assisted.load(Relaxed))
    }

    /// Retires every thread's TLABs and takes over its queues. In the child of a `fork`, that includes the threads
    /// that were left behind in the parent.
    #[inline(never)]
    pub(crate) fn gather(
        &self,
        stopped: &Stopped<'_, ThreadState<R>>,
        queues: &mut Queues,
        space: &mut Space,
    ) {
        for thread in stopped.take_lost() {
            // SAFETY: the thread was parked or stopped at the fork, and does not exist here.
            unsafe { thread.local() }.leave(&self.memory, &self.cycle, queues, space);
            space.set_threads(stopped.members().len());
        }
        for thread in stopped.members() {
            // SAFETY: the world is stopped, so only this thread, the leader, uses a thread's data.
            unsafe { thread.local() }.hand_over(&self.memory, &self.cycle, queues, space);
        }
    }

    /// Whether a 64-bit word refers into another heap.
    pub(crate) fn is_foreign(&self, word: u64) -> bool {
        let address = word.offset::<R>(Addr::NULL, self.memory.map.tags);
        !self.holds(address) && self.neighbours.hold(address)
    }

    pub(crate) fn holds(&self, address: usize) -> bool {
        let address = self.memory.map.base().with_bits(address);
        self.memory.map.contains(address) && self.memory.is_in_use(address)
    }
}
