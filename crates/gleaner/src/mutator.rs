//! A thread's access to a heap, and the operations that may collect.
//!
//! A *mutator* is a thread of the program, as the collector sees it. Objects move only in a pause, and a pause begins
//! only when every mutator is at a *safepoint* or inside [`Mutator::blocking`]. The program polls for safepoints
//! itself, with one load and a branch.
//!
//! Invariant: every method that may let a pause begin takes `&mut self`. References borrow from `&self`, so at a
//! safepoint the only ones left are in roots, handles and objects, where the collector can update them. That is why the
//! collector needs no stack maps, which Rust does not provide, and no conservative scan of the stack, which would keep
//! it from moving what it found there.
//!
//! This module has only the type and its safepoints. Allocation, roots, handles, pins and profiles each add their
//! methods in their own module. The slow paths go through [`slow_paths`], so that they are compiled once.

use std::marker::PhantomData;
use std::time::Duration;

use crate::descriptor::InfoOf;
use crate::running::Suspended;
use crate::runtime::{Attachment, RawMutator};
use crate::{Bytes, External, Full, OutOfMemory, Request, Single, Trace, reserved, slow_paths};

/// An attached thread's access to its heap. [`Heap::attach`](crate::Heap::attach) lends one.
///
/// Methods on `&self` never collect, and the references that they return borrow from it. Methods on
/// `&mut self` may collect, and then drop the [`Leaf`](crate::Leaf) values of objects that died; a panic
/// in such a drop unwinds from the method.
#[repr(transparent)]
pub struct Mutator<K = Single> {
    pub(crate) raw: RawMutator,
    sharing: PhantomData<(K, *const ())>,
}

impl<K> Mutator<K> {
    pub(crate) fn new(raw: RawMutator) -> Self {
        Self { raw, sharing: PhantomData }
    }

    #[inline(always)]
    pub(crate) fn attachment(&self) -> &Attachment {
        self.raw.roots()
    }

    /// Whether [`safepoint`](Self::safepoint) has work to do. This is one load. Use it in a loop that would have to
    /// save its state in roots before a safepoint.
    #[inline(always)]
    pub fn should_yield(&self) -> bool {
        self.raw.should_yield()
    }

    /// Lets the collector run, if it wants to. Call it often: other threads wait for this one, and only
    /// the [headroom](crate::Options::headroom) is sure to be free between two calls.
    ///
    /// # Errors
    /// When a full collection cannot free the headroom. The heap works again once the program has dropped enough.
    #[inline(always)]
    pub fn safepoint(&mut self) -> Result<(), OutOfMemory> {
        if self.should_yield() { slow_paths::safepoint(&mut self.raw) } else { Ok(()) }
    }

    /// A safepoint that also sets `size` aside for this thread's next allocations. Use it before one
    /// whose size a script chooses, if you know that size, and otherwise [`retry`](Self::retry).
    /// Each object takes a header of 8 bytes, or 16 for a slice or string, and is rounded up to 8.
    ///
    /// # Errors
    /// At once if `size` is above the limit, and otherwise when a full collection cannot free it.
    #[inline]
    pub fn reserve(&mut self, size: impl Into<Bytes>) -> Result<(), OutOfMemory> {
        let size = size.into();
        self.raw.reserve(size)?;
        reserved::add(size);
        Ok(())
    }

    /// [`reserve`](Self::reserve) for a slice of `len` values of type `T`. For a string, `T` is `u8`.
    #[inline]
    pub fn reserve_slice<'a, T: Trace<'a>>(&mut self, len: usize) -> Result<(), OutOfMemory> {
        self.reserve(InfoOf::<T>::SLICE.size_for(len).unwrap_or(Bytes::new(usize::MAX)))
    }

    /// Runs `attempt`, which may allocate any amount. If it finds the heap [`Full`], makes room and runs it
    /// again, so it should allocate before it changes anything. It is not a safepoint otherwise.
    ///
    /// ```
    /// # gleaner::Heap::new(gleaner::Options::new())?.attach(|m| {
    /// let text = m.retry(|m| Ok(m.handle(m.alloc_str("of any length")?))).unwrap();
    /// assert_eq!(&*text.get(m), "of any length");
    /// # })?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// At once for an object above the limit, and otherwise when an attempt fails after a full collection.
    #[inline]
    pub fn retry<T>(&mut self, mut attempt: impl FnMut(&Self) -> Result<T, Full>) -> Result<T, OutOfMemory> {
        // SAFETY: `Mutator` is `repr(transparent)` over the raw mutator. `raw` is the one that `self` wraps, so `K` is
        // right.
        self.raw.retry(|raw| attempt(unsafe { &*std::ptr::from_ref(raw).cast() }))
    }

    /// Runs `wait` while collections go on without this thread. Anything that may take long or wait for
    /// another thread (input, a mutex, a join) belongs in here, or every thread's next pause waits too.
    pub fn blocking<R>(&mut self, wait: impl FnOnce() -> R) -> R {
        self.raw.blocking(|| {
            let _suspended = Suspended::begin();
            wait()
        })
    }

    /// Collects now, or for [`Request::Concurrent`] starts to.
    pub fn collect(&mut self, request: Request) {
        slow_paths::collect(&mut self.raw, request);
    }

    /// Runs a full collection that can be cancelled. It calls `abandon` now and then while it marks, and stops with the
    /// heap intact if that returns true. Returns whether it finished.
    pub fn collect_unless(&mut self, mut abandon: impl FnMut() -> bool) -> bool {
        slow_paths::collect_unless(&mut self.raw, &mut abandon)
    }

    /// Runs `work`, and meanwhile keeps every thread's safepoints and collections from running this heap's destructors.
    /// It first waits for any destructor that is running. So `work` can hold a lock that destructors take across a
    /// safepoint.
    ///
    /// If the calls of several threads always overlap, destructors wait until a thread outside one reaches the memory
    /// limit, runs short of files or calls [`run_destructors`](Self::run_destructors).
    pub fn without_destructors<R>(&mut self, work: impl FnOnce(&mut Self) -> R) -> R {
        // SAFETY: `raw` is a unique borrow of the mutator that `self` wraps, and `repr(transparent)` gives both one
        // layout.
        self.raw.without_destructors(|raw| work(unsafe { &mut *std::ptr::from_mut(raw).cast() }))
    }

    /// Runs every destructor that is waiting, even inside [`without_destructors`](Self::without_destructors). While
    /// another thread is inside that method it runs none, and waits for up to the `safepoint-timeout` option.
    pub fn run_destructors(&mut self) {
        slow_paths::run_destructors(&mut self.raw);
    }

    /// [`Heap::memory_used`](crate::Heap::memory_used), with all of this thread's changes.
    pub fn memory_used(&self) -> Bytes {
        self.raw.memory_used()
    }

    /// Lets the collector work for up to `time`, while the program has nothing to do.
    pub fn idle(&mut self, time: Duration) {
        slow_paths::idle(&mut self.raw, time);
    }

    /// Collects fully, and gives the free memory back to the system.
    pub fn release_memory(&mut self) {
        slow_paths::release_memory(&mut self.raw);
    }

    /// Writes every reachable object to a `.heapsnapshot` file, for `gleaner report` or Chrome's DevTools.
    pub fn write_snapshot(&mut self, file: impl AsRef<std::path::Path>) -> std::io::Result<()> {
        slow_paths::write_snapshot(&mut self.raw, file.as_ref())
    }

    /// Forks the process while the collector is idle, and returns the child's id, or 0 in the child. In the child this
    /// is the heap's only thread, and the heap works as before. Other heaps work there only if no other thread was
    /// using them. A thread that is its heap's only mutator does not need this method, and may call the C library's
    /// `fork`.
    ///
    /// # Safety
    /// The rule of `fork(2)` for programs with threads applies: the child must not use anything, outside this heap,
    /// that another thread may have been changing.
    #[cfg(unix)]
    pub unsafe fn fork(&mut self) -> std::io::Result<u32> {
        // SAFETY: the raw `fork` requires only that the child leave alone what other threads were changing outside the
        // heap, and this method's contract forbids the child to use that.
        unsafe { self.raw.fork() }
    }

    /// Drives the concurrent cycle to `point` and holds it there, for tests.
    #[doc(hidden)]
    pub fn hold_cycle_at(&mut self, point: gleaner_precise::CyclePoint) {
        slow_paths::hold_cycle_at(&mut self.raw, point);
    }

    /// Counts `size` bytes that an object owns inside a [`Leaf`](crate::Leaf), such as a foreign library's buffer,
    /// until the token is dropped. Keep the token in that object. Traced containers are counted without one.
    pub fn track_external(&self, size: impl Into<Bytes>) -> External {
        self.raw.track_external(size.into())
    }

    /// Changes the bytes that a token counts.
    pub fn resize_external(&self, external: &mut External, size: impl Into<Bytes>) {
        self.raw.resize_external(external, size.into());
    }
}
