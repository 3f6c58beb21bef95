//! A heap, and attaching a thread to it.

use std::cell::Cell;
use std::error::Error;
use std::fmt;
use std::hash::BuildHasher;
use std::marker::PhantomData;

use gleaner_core::fatal;

use crate::handle::SlabOwner;
use crate::observe::Statistics;
use crate::runtime::{Attachment, SafeRuntime};
use crate::{Bytes, HeapError, Mutator, Options};

/// Marks a heap that stays on one thread and may hold anything. Its collector still works in parallel.
pub struct Single(PhantomData<*const ()>);

/// Marks a heap that one thread at a time may use, and whose objects are `Send`. It can be handed to
/// another thread, but not cloned or shared.
pub struct Movable(PhantomData<Cell<()>>);

/// Marks a heap that any number of threads may attach to, and whose objects are `Send` and `Sync`.
pub struct Shared(());

mod sealed {
    pub trait Sealed {
        const IS_SHARED: bool;
    }

    pub trait Admits<T> {}
}

/// [`Single`], [`Movable`] or [`Shared`].
pub trait Sharing: sealed::Sealed + 'static {}

impl<K: sealed::Sealed + 'static> Sharing for K {}

impl sealed::Sealed for Single {
    const IS_SHARED: bool = false;
}

impl sealed::Sealed for Movable {
    const IS_SHARED: bool = false;
}

impl sealed::Sealed for Shared {
    const IS_SHARED: bool = true;
}

/// Says that a heap of this kind may hold a `T`: any type if it is [`Single`], those that are `Send` if it
/// is [`Movable`], and those that are `Send` and `Sync` if it is [`Shared`].
pub trait Admits<T>: Sharing + sealed::Admits<T> {}

impl<T, K: Sharing + sealed::Admits<T>> Admits<T> for K {}
impl<T> sealed::Admits<T> for Single {}
impl<T: Send> sealed::Admits<T> for Movable {}
impl<T: Send + Sync> sealed::Admits<T> for Shared {}

/// A collected heap. A process may have many.
///
/// A clone is the same heap. Dropping the last one drops the objects that are left, and gives back the
/// memory and the collector's threads.
#[repr(transparent)]
pub struct Heap<K = Single> {
    raw: gleaner_precise::Heap<SafeRuntime>,
    sharing: PhantomData<K>,
}

impl Heap<Single> {
    /// A heap for this thread alone.
    pub fn new(options: Options) -> Result<Self, HeapError> {
        Self::with_options(options)
    }
}

impl Heap<Movable> {
    /// A heap that can be handed from one thread to another.
    pub fn new_movable(options: Options) -> Result<Self, HeapError> {
        Self::with_options(options)
    }
}

impl Heap<Shared> {
    /// A heap that threads can share.
    pub fn new_shared(options: Options) -> Result<Self, HeapError> {
        Self::with_options(options)
    }
}

impl<K> Heap<K> {
    fn with_options(options: Options) -> Result<Self, HeapError> {
        Ok(Self { raw: gleaner_precise::Heap::new(SafeRuntime::default(), options)?, sharing: PhantomData })
    }

    pub(crate) fn from_raw(raw: &gleaner_precise::Heap<SafeRuntime>) -> &Self {
        // SAFETY: `Self` is a transparent wrapper.
        unsafe { &*std::ptr::from_ref(raw).cast() }
    }

    /// Runs `work` with this thread attached to the heap. Only [roots](crate::Root) last from one call to
    /// the next.
    ///
    /// # Errors
    /// A thread has one running mutator, across all heaps, which keeps one heap's references out of
    /// another. To attach again, do it inside [`Mutator::blocking`].
    pub fn attach<R>(&self, work: impl FnOnce(&mut Mutator<K>) -> R) -> Result<R, AlreadyAttached> {
        // These are dropped in reverse: the mutator detaches before its handles' slab is let go.
        let _running = Running::begin()?;
        let handles = SlabOwner::new();
        let SafeRuntime { roots, hasher } = self.raw.runtime();
        let mut mutator = Mutator::new(self.raw.attach(Attachment {
            handles: handles.slab(),
            roots: roots.clone(),
            hasher: hasher.clone(),
            thread: foldhash::quality::FixedState::default().hash_one(std::thread::current().id()),
        }));
        Ok(work(&mut mutator))
    }

    /// What the collector has done so far.
    pub fn statistics(&self) -> Statistics {
        self.raw.statistics()
    }

    /// The listeners that can be set, read back and removed while the heap runs.
    pub fn listeners(&self) -> &crate::observe::Listeners {
        self.raw.listeners()
    }

    /// The most that the heap may hold.
    pub fn limit(&self) -> Bytes {
        self.raw.limit()
    }
}

impl Clone for Heap<Single> {
    fn clone(&self) -> Self {
        Self { raw: self.raw.clone(), sharing: PhantomData }
    }
}

impl Clone for Heap<Shared> {
    fn clone(&self) -> Self {
        Self { raw: self.raw.clone(), sharing: PhantomData }
    }
}

impl<K> fmt::Debug for Heap<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Heap").field("limit", &self.limit()).finish_non_exhaustive()
    }
}

/// The error of [`Heap::attach`] on a thread that is already running a mutator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AlreadyAttached;

impl fmt::Display for AlreadyAttached {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            "this thread is already attached to a heap: pass its `Mutator` down, or attach inside \
             `Mutator::blocking`",
        )
    }
}

impl Error for AlreadyAttached {}

thread_local! {
    static RUNNING: Cell<bool> = const { Cell::new(false) };
}

/// While this lives, the thread has a running mutator.
struct Running(());

impl Running {
    fn begin() -> Result<Self, AlreadyAttached> {
        if RUNNING.replace(true) { Err(AlreadyAttached) } else { Ok(Self(())) }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        RUNNING.set(false);
    }
}

/// While this lives, the thread's mutator is blocking and another may run.
pub(crate) struct Suspended(());

impl Suspended {
    pub(crate) fn begin() -> Self {
        RUNNING.set(false);
        Self(())
    }
}

impl Drop for Suspended {
    fn drop(&mut self) {
        if RUNNING.replace(true) {
            fatal::abort(format_args!(
                "`blocking` returned while another mutator was running on its thread: a coroutine must \
                 switch stacks only inside `blocking`"
            ));
        }
    }
}
