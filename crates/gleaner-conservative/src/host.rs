//! What the heap asks of the interface that it serves, and what it tells it.

use std::ffi::CStr;

use gleaner_core::memory::{Addr, Bytes, Shortage, Span};
use gleaner_core::observe::Collection;
use gleaner_core::os::ThreadId;
use gleaner_core::sync::AtomicUsize;

use crate::{Locked, Setup};

/// The program's side of the heap. Every call is made under the lock, unless it says otherwise.
pub trait Host: Sync {
    /// Called once, when the first thread is about to join. Until then the program may change its mind.
    fn start(&self, heap: &Locked) -> Setup;

    /// The settings now. Programs store to them at any time, so they are read again at each use.
    /// Also called without the lock.
    fn tuning(&self) -> Tuning;

    /// Where the program keeps the cold end of the first thread's stack.
    fn first_stack_bottom(&self) -> &'static AtomicUsize;

    /// Hears what happens.
    fn notice(&self, notice: Notice<'_>);

    /// Reports the remaining roots, with the world stopped. It should call [`Locked::push_stacks`].
    fn push_roots(&self);

    /// Whether this data segment of that library holds roots.
    fn wants_segment(&self, library: &CStr, segment: Span) -> bool;

    /// Whether to abandon a collection that allocation started. Asked often.
    fn should_abandon(&self) -> bool;

    /// Ends the process, because the program asked for something impossible. Also called without the lock.
    fn abort(&self, reason: std::fmt::Arguments<'_>) -> !;

    /// What a toggle reference to `object` should be in the coming collection.
    fn toggle(&self, object: Addr) -> Toggle;
}

/// The settings that a program may change at any time.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// No collection runs, even on request.
    pub disabled: bool,
    /// The heap grows instead of collecting, until it reaches its limit.
    pub only_on_request: bool,
    /// The heap collects instead of growing, whenever that might help.
    pub reluctant_to_grow: bool,
    /// A pointer to any byte of an object, or just past it, keeps it alive.
    pub interior_pointers: bool,
    /// The data segments of the program and its libraries are roots.
    pub scan_libraries: bool,
    /// Unreachable objects are reported as leaks, and finalizers and links are ignored.
    pub find_leaks: bool,
    /// Finalizers wait for [`Heap::run_finalizers`](crate::Heap::run_finalizers).
    pub finalize_on_demand: bool,
    /// The room to allocate between collections is inversely proportional to this; 3 is the default.
    pub space_divisor: usize,
    /// The least room to allocate between collections.
    pub least_budget: Bytes,
}

/// Something that happened. A collection's steps are listed in their order.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the steps of a collection are named for what they are")]
pub enum Notice<'a> {
    Started,
    Stopping,
    ThreadStopped(ThreadId),
    Stopped,
    MarkStarted,
    /// Marking is complete. An abandoned collection skips this, and all that follows `Restarted`.
    MarkEnded,
    Restarting,
    ThreadResumed(ThreadId),
    Restarted,
    ReclaimStarted,
    /// This object can reach itself, so its ordered finalizer will not run.
    FinalizationCycle(Addr),
    /// This object's finalizer has been queued.
    FinalizerQueued(Addr),
    ReclaimEnded,
    Ended(&'a Collection),
    /// Finalizers await a request to run. Told once a collection, without the lock.
    FinalizersDue,
    /// The heap has this new size.
    Resized(Bytes),
    /// This many helper threads now stand by.
    Helpers(usize),
    /// A request failed in a heap of this size, perhaps because the system let it grow no further.
    Exhausted(Bytes, Option<Shortage>),
}

/// What becomes of a toggle reference.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Toggle {
    /// It is forgotten.
    Drop,
    /// It keeps its object alive.
    Strong,
    /// It goes when its object dies.
    Weak,
}
