//! One thread's attachment to one heap, which C knows as a `gleaner_thread`.
//!
//! It starts with the thread's `Mutator`, so the header's inline functions read the allocation buffer and the
//! barrier's tables directly. Every call into the library first checks that the calling thread owns the attachment
//! and is not already in a call with it. That check is what makes a `&mut Mutator` sound.
//!
//! An attachment is not freed when its thread detaches, since a late use would then corrupt memory. It is kept until
//! the heap is freed, with values that send every inline function to its slow path, which reports the mistake.

use std::cell::{Cell, UnsafeCell};
use std::ffi::c_void;
use std::mem::{MaybeUninit, offset_of};
use std::ptr::{self, NonNull};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use gleaner_core::memory::Addr;
use gleaner_core::os::{ThreadId, ThreadKey};
use gleaner_precise::{Mutator, Object, Runtime, fast_path};

use crate::error::{Result, Status, required};
use crate::roots::Frame;
use crate::runtime::{Encoding, HeapState, with_runtime};

/// The words kept for a `Mutator`, with room for it to grow.
const MUTATOR_WORDS: usize = 24;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Activity {
    /// In the program's own code.
    Running,
    /// In a function of this library. A call that arrives now comes from a callback, and is refused.
    Inside,
    /// In the `wait` function of `gleaner_blocking`.
    Blocking,
}

/// The public fields of a `gleaner_thread`, followed by private ones. Only the owning thread uses the cells.
#[repr(C)]
pub(crate) struct Attachment {
    /// While there is an owner, a `Mutator` of the runtime for `encoding`.
    mutator: UnsafeCell<MaybeUninit<[usize; MUTATOR_WORDS]>>,
    pub(crate) frames: Cell<*const Frame>,
    compressed_shift: u32,
    pub(crate) encoding: Encoding,
    pub(crate) activity: Cell<Activity>,
    pub(crate) has_explicit_safepoints: Cell<bool>,
    /// A thread's id, or 0. Relaxed: a thread finds its own id here only if it wrote it.
    owner: AtomicUsize,
    /// The owner's previous attachment, to any heap.
    older: Cell<*const Attachment>,
    pub(crate) heap: *const HeapState,
}

const _: () =
    assert!(offset_of!(Attachment, frames) == 192 && offset_of!(Attachment, compressed_shift) == 200);

/// Evaluates `$body` with `$mutator` bound to the mutator of `$thread`. Returns an error from the enclosing function
/// if the calling thread may not use it.
macro_rules! with_mutator {
    ($thread:expr, |$mutator:ident| $body:expr) => {{
        let entry = $crate::runtime::attachment::Attachment::enter($thread)?;
        $crate::runtime::with_runtime!(entry.encoding, R => {
            // SAFETY: the runtime is that of the encoding, and the entry excludes any other use.
            let $mutator = unsafe { &mut *entry.mutator::<R>() };
            $body
        })
    }};
}
pub(crate) use with_mutator;

/// Proof that the calling thread owns an attachment and is in no other call with it.
pub(crate) struct Entry<'a>(pub(crate) &'a Attachment);

impl std::ops::Deref for Entry<'_> {
    type Target = Attachment;
    fn deref(&self) -> &Attachment {
        self.0
    }
}

impl Drop for Entry<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.activity.set(Activity::Running);
    }
}

#[inline(always)]
fn current_id() -> usize {
    ThreadId::current().0
}

impl Attachment {
    /// One with no owner yet.
    pub(super) fn new(heap: &HeapState) -> Self {
        Self {
            mutator: UnsafeCell::new(MaybeUninit::uninit()),
            frames: Cell::default(),
            compressed_shift: with_runtime!(heap.encoding, R => R::COMPRESSED_SHIFT),
            encoding: heap.encoding,
            activity: Cell::new(Activity::Running),
            has_explicit_safepoints: Cell::default(),
            owner: AtomicUsize::new(0),
            older: Cell::default(),
            heap,
        }
    }

    /// Makes the calling thread the owner, once the mutator is in place.
    pub(crate) fn adopt(&self) {
        self.owner.store(current_id(), Relaxed);
        self.older.set(own_attachments().next().map_or(ptr::null(), ptr::from_ref));
        set_newest(self);
    }

    #[inline(always)]
    pub(crate) fn enter(thread: Option<&Self>) -> Result<Entry<'_>> {
        match thread {
            Some(thread)
                if thread.owner.load(Relaxed) == current_id()
                    && thread.activity.get() == Activity::Running =>
            {
                thread.activity.set(Activity::Inside);
                Ok(Entry(thread))
            }
            _ => Err(Self::refusal(thread)),
        }
    }

    #[cold]
    fn refusal(thread: Option<&Self>) -> crate::error::Error {
        let problem = match thread.map(|thread| thread.owner.load(Relaxed)) {
            None => "is null",
            Some(0) => "was detached",
            Some(owner) if owner != current_id() => "belongs to another thread",
            Some(_) => {
                return Status::InUse.because(
                    "the gleaner_thread was used from a callback or inside gleaner_blocking, where the heap \
                     is out of reach",
                );
            }
        };
        Status::NotAttached.because(format_args!(
            "this thread is not attached: the gleaner_thread {problem}. Each thread needs its own, from \
             gleaner_attach"
        ))
    }

    #[inline(always)]
    pub(crate) fn mutator<R: Runtime>(&self) -> *mut Mutator<R> {
        const { assert!(size_of::<Mutator<R>>() <= MUTATOR_WORDS * 8 && align_of::<Mutator<R>>() <= 8) };
        self.mutator.get().cast()
    }

    pub(crate) fn state(&self) -> &HeapState {
        // SAFETY: the heap's state owns this attachment, and so outlives it.
        unsafe { &*self.heap }
    }

    /// Sends every inline function to its slow path. There must be no mutator.
    pub(super) fn disarm(&self) {
        static RAISED: u8 = 1;
        static NO_ATTRIBUTES: u8 = 0;
        let mut words = [0; MUTATOR_WORDS];
        words[fast_path::POLL / 8] = (&raw const RAISED).expose_provenance();
        words[fast_path::ATTRIBUTES / 8] = (&raw const NO_ATTRIBUTES).expose_provenance();
        words[fast_path::IS_MARKING / 8] = 1;
        // SAFETY: nothing else refers to these words.
        unsafe { self.mutator.get().write(MaybeUninit::new(words)) };
        self.frames.set(ptr::null());
        self.activity.set(Activity::Running);
        self.owner.store(0, Relaxed);
    }

    /// Detaches for an owner that has returned or exited without doing so. Its roots may have been in frames
    /// that are gone, and the `snapshot` option would still read them.
    pub(crate) fn abandon(&self) {
        self.frames.set(ptr::null());
        with_runtime!(self.encoding, R => {
            // SAFETY: an owned thread holds a mutator of this runtime, and its owner is in no call with it.
            let roots = unsafe { (*self.mutator::<R>()).roots_mut() };
            (roots.trace, roots.trace_ambiguous) = (None, None);
        });
        self.detach();
    }

    /// The calling thread must own the attachment, and be in no call with it.
    pub(crate) fn detach(&self) {
        match own_attachments().find(|newer| ptr::eq(newer.older.get(), self)) {
            Some(newer) => newer.older.set(self.older.get()),
            None => set_newest(self.older.get()),
        }
        let state = self.state();
        // The registry counts this attachment until `retire`, so the heap cannot be freed meanwhile, and the mutator
        // never holds the last handle to it. `leave` comes first, while the attached mutator still holds off any
        // fork, so that a child never finds a dropped mutator among the running ones.
        state.threads.lock().leave(self);
        // SAFETY: an owned thread holds a mutator of this runtime, which is not used again.
        with_runtime!(self.encoding, R => unsafe { self.mutator::<R>().drop_in_place() });
        self.disarm();
        state.threads.lock().retire(self);
    }
}

/// The object at `pointer`, which must lie in the mutator's heap.
#[inline(always)]
pub(crate) fn object_in<R: Runtime>(mutator: &Mutator<R>, pointer: *const c_void) -> Result<Object> {
    let address = required(NonNull::new(pointer.cast_mut()), "object")?.addr().get();
    if !mutator.heap().holds(address) {
        return Err(Status::WrongHeap.because(format_args!("{pointer:p} is not in this thread's heap")));
    }
    if !address.is_multiple_of(8) {
        return Err(Status::BadArgument.because(format_args!("{pointer:p} is no object: remove its tags")));
    }
    // SAFETY: the address is aligned and in this heap, and the header allows only an object's own address here.
    Ok(unsafe { Object::from_address(address) })
}

/// Holds each thread's newest attachment. Unlike Rust's thread-locals, it leaves the first thread attached
/// while `atexit` handlers run.
static NEWEST: LazyLock<ThreadKey> = LazyLock::new(|| {
    extern "C" fn detach_all(newest: *mut c_void) {
        set_newest(newest.cast());
        while let Some(thread) = own_attachments().next() {
            thread.abandon();
        }
    }
    ThreadKey::new(detach_all)
});

fn set_newest(thread: *const Attachment) {
    NEWEST.set(Addr::new(thread.cast_mut()));
}

/// The calling thread's attachments to all heaps, the newest first.
pub(crate) fn own_attachments<'a>() -> impl Iterator<Item = &'a Attachment> {
    // SAFETY: the list holds attached threads, whose heaps cannot be freed.
    unsafe {
        std::iter::successors(NEWEST.get().as_ptr::<Attachment>().as_ref(), |thread| {
            thread.older.get().as_ref()
        })
    }
}
