//! What the heap asks of the interface that it serves, and what it tells it.
//!
//! The steps of a collection are not told here. The host hears them as any listener does.

use std::ffi::{CStr, c_int};

use gleaner_core::memory::{Addr, Bytes, Shortage, Span};
use gleaner_core::observe::profile::CallStack;
use gleaner_core::os::ThreadHandle;
use gleaner_core::sync::AtomicUsize;

use crate::tuning::Tuning;

/// The program's side of the heap. Every call is made under the collector's lock, unless it says otherwise.
pub trait Host: Sync {
    /// Called once, when the first thread is about to join. Until then the program may change its mind.
    fn start(&self) -> Setup;

    /// The settings now. Programs store to them at any time, so they are read again at each use.
    /// Also called without the lock.
    fn tuning(&self) -> Tuning;

    /// Where the program keeps the cold end of the first thread's stack.
    fn first_stack_bottom(&self) -> &'static AtomicUsize;

    /// Hears what listeners do not.
    fn notice(&self, notice: Notice<'_>);

    /// Reports the objects that the host's own tables keep alive, with the world stopped.
    fn for_each_root(&self, visit: &mut dyn FnMut(Addr));

    /// Has the program push the remaining roots, the threads' stacks among them, with the world stopped.
    fn push_roots(&self);

    /// Where the program says that a thread's frames begin, if it was stopped with this stack pointer.
    fn correct_stack_pointer(&self, thread: ThreadHandle, pointer: Addr) -> Addr;

    /// Whether this data segment of that library holds roots.
    fn wants_segment(&self, library: &CStr, segment: Span) -> bool;

    /// Adds the frames of the script that the calling thread is running, if the program says which they are.
    fn walk_stack(&self, stack: &mut CallStack);

    /// Whether to abandon a collection that allocation started. Asked often.
    fn should_abandon(&self) -> bool;

    /// Ends the process, because the program asked for something impossible. Also called without the lock.
    fn abort(&self, reason: std::fmt::Arguments<'_>) -> !;
}

/// The settings that are fixed when the first thread joins.
#[derive(Clone, Copy, Debug)]
pub struct Setup {
    /// The signal that stops threads, where a signal does.
    pub signal: c_int,
    /// The threads that mark, unless the `workers` option says. The default is one for each CPU.
    pub markers: Option<usize>,
    /// Whether objects may hold code.
    pub executable: bool,
    /// For how many collections spare memory is kept, if not for the default. With zero it is kept for good.
    pub patience: Option<usize>,
    /// Whether to start in incremental mode, as the `pause-goal` option also asks.
    pub is_incremental: bool,
    /// Whether the program reports its own writes in that mode.
    pub notes_writes: bool,
}

/// Something that happened.
#[derive(Clone, Copy, Debug)]
pub enum Notice<'a> {
    /// This thread has stopped, for a collection or at the program's request.
    ThreadStopped(ThreadHandle),
    /// It may run again.
    ThreadResumed(ThreadHandle),
    /// This object can reach itself, so its ordered finalizer will not run.
    FinalizationCycle(Addr),
    /// This object's finalizer has been queued.
    FinalizerQueued(Addr),
    /// Every object that is still unreached is about to be reclaimed.
    Sweeping,
    /// The program is freeing this object, which may have been annotated.
    Freeing(Addr),
    /// Finalizers await a request to run. Told once a collection, without the lock.
    FinalizersDue,
    /// This many helper threads now stand by.
    Helpers(usize),
    /// A request failed in a heap of this size, perhaps because the system let it grow no further.
    Exhausted(Bytes, Option<Shortage>),
    /// Marking will stop the world, because the program's writes cannot be followed, for this reason.
    NotIncremental(&'a std::io::Error),
}
