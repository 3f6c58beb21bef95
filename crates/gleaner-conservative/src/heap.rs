//! The heap, and the part of it that the lock guards.

use std::cell::{Cell, RefCell};
use std::ffi::c_int;
use std::fmt;
use std::ops::Deref;

use gleaner_core::memory::{Bytes, Span, Table};
use gleaner_core::observe::{Listeners, Observers, Statistics};
use gleaner_core::options::{OptionError, Options};
use gleaner_core::os::{self, MapError};
use gleaner_core::sync::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed, Padded};

use crate::block::{CLASSES, Pool, Space};
use crate::debug::Guarded;
use crate::kind::{Kinds, MOST_KINDS};
use crate::map::AddrMap;
use crate::mark::{Markers, Roots};
use crate::policy::Sizing;
use crate::weak::{Finalizers, Links};
use crate::world::Threads;
use crate::{Guard, Host, Notice, lock};

/// The range of addresses is this many times the machine's memory, so that holes never matter.
const SPARE_ADDRESSES: usize = 4;
const LEAST_RESERVATION: Bytes = Bytes::gib(16);
const SMALLEST_USEFUL: Bytes = Bytes::mib(4);

/// The heap. It lasts as long as the process.
pub struct Heap {
    pub(crate) space: Space,
    pub(crate) kinds: Kinds,
    pub(crate) host: &'static dyn Host,
    pub(crate) options: Options,
    pub(crate) observers: Observers,
    /// No larger object could ever be filled.
    pub(crate) largest_object: Bytes,
    pub(crate) counters: Padded<Counters>,
    /// Relaxed: a hint, which is checked under the lock.
    pub(crate) finalizers_due: AtomicBool,
    /// Helpers may be marking.
    pub(crate) is_tracing: AtomicBool,
    /// Counts the times that a thread was let out of a suspension, to be slept on.
    pub(crate) resumptions: AtomicU32,
    state: Padded<State>,
}

// SAFETY: `state` is reached only through `Locked`, which holds the lock and stays on its thread.
unsafe impl Sync for Heap {}
// SAFETY: nothing in the heap is tied to the thread that made it.
unsafe impl Send for Heap {}

/// Figures that programs read without the lock. Relaxed: nothing is reached through them.
#[derive(Default)]
pub(crate) struct Counters {
    pub(crate) capacity: AtomicUsize,
    pub(crate) peak_capacity: AtomicUsize,
    pub(crate) in_slabs: AtomicUsize,
    pub(crate) allocated: AtomicUsize,
    pub(crate) freed: AtomicUsize,
    pub(crate) allocated_earlier: AtomicUsize,
    pub(crate) reclaimed: AtomicUsize,
    pub(crate) reclaimed_earlier: AtomicUsize,
    pub(crate) collections: AtomicUsize,
}

/// What the lock guards. The lock is reentrant, so no part stays borrowed while the program's code
/// runs, except `markers` around mark procedures and stop functions.
pub struct State {
    pub(crate) pool: RefCell<Pool>,
    /// For each kind and class, the first of the slabs that have free cells and no owner.
    pub(crate) partial: RefCell<Table<u32>>,
    pub(crate) sizing: RefCell<Sizing>,
    pub(crate) threads: RefCell<Threads>,
    pub(crate) roots: RefCell<Roots>,
    pub(crate) markers: RefCell<Markers>,
    pub(crate) finalizers: RefCell<Finalizers>,
    pub(crate) links: RefCell<Links>,
    pub(crate) guarded: RefCell<AddrMap<Guarded>>,
    /// A collection or a stop of the world is under way, so no other may start.
    pub(crate) busy: Cell<bool>,
    pub(crate) since_stress: Cell<usize>,
}

/// The heap with its lock held.
pub struct Locked {
    pub(crate) heap: &'static Heap,
    pub(crate) guard: Guard,
}

impl Deref for Locked {
    type Target = State;
    fn deref(&self) -> &State {
        &self.heap.state
    }
}

/// The settings that are fixed when the first thread joins.
#[derive(Clone, Copy, Debug)]
pub struct Setup {
    /// The signal that stops threads.
    pub signal: c_int,
    /// The threads that mark, unless the `workers` option says. The default is one for each CPU.
    pub markers: Option<usize>,
    /// Whether objects may hold code.
    pub executable: bool,
}

/// The heap's size and activity.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// What the heap will fill before it collects or grows.
    pub capacity: Bytes,
    /// The part of that which holds objects, or cells for them.
    pub in_slabs: Bytes,
    /// How far the capacity has fallen from its peak.
    pub returned: Bytes,
    /// Allocated since the last collection.
    pub allocated: Bytes,
    /// Allocated before it.
    pub allocated_earlier: Bytes,
    /// Freed by the program since the last collection.
    pub freed: Bytes,
    /// Reclaimed by the last collection.
    pub reclaimed: Bytes,
    /// Reclaimed by those before it.
    pub reclaimed_earlier: Bytes,
}

/// Why there is no heap.
#[derive(Debug)]
pub enum StartError {
    /// `GLEANER_OPTIONS` is wrong.
    Options(OptionError),
    /// There is no address space for even a small heap.
    Memory(MapError),
}

impl fmt::Display for StartError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Options(error) => error.fmt(f),
            Self::Memory(error) => write!(f, "cannot make a heap: {error}. Raise the address-space limit."),
        }
    }
}

impl Heap {
    /// Makes the process's heap. Panics if there is one already.
    pub fn new(host: &'static dyn Host, options: Options) -> Result<&'static Self, StartError> {
        static EXISTS: AtomicBool = AtomicBool::new(false);
        // Relaxed: the flag guards no data.
        assert!(!EXISTS.swap(true, Relaxed), "a process has one conservative heap");
        let _undisturbed = (os::SavedErrno::new(), os::NoCancellation::new());
        let options = options.resolve().map_err(StartError::Options)?;
        let memory = os::machine_memory().max(options.settings().heap.unwrap_or_default());
        let ample = (memory * SPARE_ADDRESSES).max(LEAST_RESERVATION);
        let mut size = ample;
        loop {
            match Self::reserve(host, &options, size, ample / SPARE_ADDRESSES) {
                Ok(heap) => {
                    let heap = &*Box::leak(heap);
                    heap.arrange_snapshot_at_exit();
                    return Ok(heap);
                }
                Err(error) if size < SMALLEST_USEFUL => return Err(StartError::Memory(error)),
                Err(_) => size = size / 2,
            }
        }
    }

    fn reserve(
        host: &'static dyn Host,
        options: &Options,
        size: Bytes,
        largest: Bytes,
    ) -> Result<Box<Self>, MapError> {
        let space = Space::new(size)?;
        let state = State {
            pool: RefCell::new(Pool::new()),
            partial: RefCell::new(Table::new(MOST_KINDS * CLASSES)?),
            sizing: RefCell::default(),
            threads: RefCell::default(),
            roots: RefCell::default(),
            markers: RefCell::default(),
            finalizers: RefCell::default(),
            links: RefCell::default(),
            guarded: RefCell::default(),
            busy: Cell::new(false),
            since_stress: Cell::new(0),
        };
        Ok(Box::new(Self {
            space,
            kinds: Kinds::new()?,
            host,
            options: options.clone(),
            observers: Observers::new(options),
            largest_object: largest.min(size),
            counters: Padded::default(),
            finalizers_due: AtomicBool::new(false),
            is_tracing: AtomicBool::new(false),
            resumptions: AtomicU32::new(0),
            state: Padded(state),
        }))
    }

    /// Waits for the lock.
    pub fn lock(&'static self) -> Locked {
        Locked { heap: self, guard: lock() }
    }

    /// Addresses that enclose every object there will ever be, and perhaps other mappings. Neither bound is in an object.
    pub fn bounds(&self) -> Span {
        self.space.bounds()
    }

    /// The figures now. Those of other threads lag by up to a few KiB each.
    pub fn usage(&self) -> Usage {
        if let Some(thread) = crate::Thread::current() {
            thread.report_traffic();
        }
        let read = |counter: &AtomicUsize| Bytes::new(counter.load(Relaxed));
        let counters = &*self.counters;
        let capacity = read(&counters.capacity);
        Usage {
            capacity,
            in_slabs: read(&counters.in_slabs),
            returned: read(&counters.peak_capacity).saturating_sub(capacity),
            allocated: read(&counters.allocated),
            allocated_earlier: read(&counters.allocated_earlier),
            freed: read(&counters.freed),
            reclaimed: read(&counters.reclaimed),
            reclaimed_earlier: read(&counters.reclaimed_earlier),
        }
    }
}

impl Locked {
    /// The totals of all collections.
    pub fn statistics(&self) -> Statistics {
        self.heap.observers.statistics()
    }

    /// The listeners. They are behind the lock so that no thread is stopped while it changes one.
    pub fn listeners(&self) -> &Listeners {
        self.heap.observers.listeners()
    }

    /// Limits the memory in slabs, unless the `heap` option does.
    pub fn set_limit(&self, limit: Option<Bytes>) {
        self.sizing.borrow_mut().set_limit(self.heap.options.settings().heap.or(limit));
        self.publish_size();
    }

    /// Adds room that will be used before the next collection, and kept. No page is touched.
    pub fn expand(&self, size: Bytes) -> bool {
        let expanded = size <= self.heap.largest_object && self.sizing.borrow_mut().expand(size);
        self.publish_size();
        expanded
    }

    /// Brings the public figures up to date, and tells the host if the capacity has changed.
    pub(crate) fn publish_size(&self) {
        let (counters, capacity) = (&self.heap.counters, self.sizing.borrow().capacity());
        counters.in_slabs.store(self.pool.borrow().in_slabs().get(), Relaxed);
        if counters.capacity.load(Relaxed) != capacity.get() {
            counters.capacity.store(capacity.get(), Relaxed);
            counters.peak_capacity.fetch_max(capacity.get(), Relaxed);
            let _uncancelled = os::NoCancellation::new();
            self.heap.observers.resized(capacity);
            self.heap.host.notice(Notice::Resized(capacity));
        }
    }
}
