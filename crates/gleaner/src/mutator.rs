//! A thread's access to a heap, and the operations that may collect.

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

    /// Whether [`safepoint`](Self::safepoint) has work to do. It is one load, for loops that would have
    /// to put their state away first.
    #[inline(always)]
    pub fn should_yield(&self) -> bool {
        self.raw.should_yield()
    }

    /// Lets the collector run, if it wants to. Call it often: other threads wait for this one, and only
    /// the [headroom](crate::Options::headroom) is sure to be free between two calls.
    ///
    /// # Errors
    /// When a full collection cannot free the headroom. The heap works again once enough is let go.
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
        // SAFETY: `Self` is a transparent wrapper, and this is the mutator that `self` wraps.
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

    /// A full collection that asks `abandon` now and then while it marks, and gives up, losing nothing,
    /// if that returns true. Returns whether it finished.
    pub fn collect_unless(&mut self, mut abandon: impl FnMut() -> bool) -> bool {
        slow_paths::collect_unless(&mut self.raw, &mut abandon)
    }

    /// Runs `work`, during which no thread's safepoints and collections run a destructor of this heap. It first waits
    /// for any that is running. Inside it, a lock that destructors take can be held across a safepoint.
    ///
    /// If the calls of several threads always overlap, destructors wait until a thread outside one reaches the memory
    /// limit, runs short of files or calls [`run_destructors`](Self::run_destructors).
    pub fn without_destructors<R>(&mut self, work: impl FnOnce(&mut Self) -> R) -> R {
        // SAFETY: `Self` is a transparent wrapper, and this is the mutator that `self` wraps.
        self.raw.without_destructors(|raw| work(unsafe { &mut *std::ptr::from_mut(raw).cast() }))
    }

    /// Runs every destructor that is waiting, even if this thread is holding them off. It runs none while another thread
    /// is, and waits for that for up to the `safepoint-timeout` option.
    pub fn run_destructors(&mut self) {
        slow_paths::run_destructors(&mut self.raw);
    }

    /// [`Heap::memory_used`](crate::Heap::memory_used), with all of this thread's changes.
    pub fn memory_used(&self) -> Bytes {
        self.raw.memory_used()
    }

    /// Gives the collector up to `time` that the program has no use for.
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

    /// Forks the process with the heap at rest, and returns the child's id, or 0 in the child. There this
    /// is the heap's only thread, and the heap works as before. Other heaps work there only if no other thread
    /// was using them. A heap's only mutator needs none of this, and may call the C library's `fork`.
    ///
    /// # Safety
    /// As for `fork(2)` in a program with threads: the child must not use anything, outside this heap,
    /// that another thread may have been changing.
    #[cfg(unix)]
    pub unsafe fn fork(&mut self) -> std::io::Result<u32> {
        // SAFETY: the caller's promise is the same.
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
