//! Attaching threads, and checking that a `gleaner_thread` is the caller's.
//!
//! A detached `gleaner_thread` is kept until its heap is freed, laid out so that every inline function
//! takes its slow path. A late use is then named, and corrupts nothing.

use std::cell::{Cell, UnsafeCell};
use std::collections::{HashSet, VecDeque};
use std::ffi::{c_int, c_void};
use std::mem::{MaybeUninit, offset_of};
use std::ptr::{self, NonNull};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use gleaner_precise::{Mutator, Object, Runtime, fast_path};

use crate::error::{Result, Status, check_flags, pointer, required, status};
use crate::growable::Growable;
use crate::heap::{Common, Heap};
use crate::roots::{Callback, Frame, ThreadRoots, TraceAmbiguous, TraceRoots};
use crate::runtime::{Encoding, with_door};

const SCAN_STACK: u64 = 1;
const POLLS_ONLY: u64 = 2;

/// The words kept for a `Mutator`, with room for it to grow.
const MUTATOR_WORDS: usize = 24;
/// The detached threads that wait before one is used again.
const QUARANTINE: usize = 64;

#[repr(C)]
struct ThreadOptions {
    flags: u64,
    trace_roots: Option<TraceRoots>,
    trace_ambiguous: Option<TraceAmbiguous>,
    data: *mut c_void,
}

// SAFETY: every field is a word that may be zero.
unsafe impl Growable for ThreadOptions {
    const NAME: &str = "gleaner_thread_options";
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Activity {
    /// In the program's own code.
    Running,
    /// In a function of ours, from which only callbacks could call again.
    Inside,
    Blocking,
}

/// A `gleaner_thread`, and what follows it. Only its owner uses the cells.
#[repr(C)]
pub(crate) struct Thread {
    /// While there is an owner, a `Mutator` of the runtime for `encoding`.
    mutator: UnsafeCell<MaybeUninit<[usize; MUTATOR_WORDS]>>,
    frames: Cell<*const Frame>,
    compressed_shift: u32,
    pub(crate) encoding: Encoding,
    activity: Cell<Activity>,
    pub(crate) polls_only: Cell<bool>,
    /// A thread's id, or 0. Relaxed: a thread finds its own id here only if it wrote it.
    owner: AtomicUsize,
    /// The owner's previous attachment, to any heap.
    older: Cell<*const Thread>,
    heap: *const Common,
}

const _: () = assert!(offset_of!(Thread, frames) == 192 && offset_of!(Thread, compressed_shift) == 200);

/// Evaluates `$body`, a `Result`, with `$mutator` bound to the calling thread's, if `$thread` is that.
macro_rules! with_mutator {
    ($thread:expr, |$mutator:ident| $body:expr) => {{
        let entry = $crate::thread::Thread::enter($thread)?;
        $crate::runtime::with_door!(entry.encoding, R => {
            // SAFETY: the runtime is that of the encoding, and the entry excludes any other use.
            let $mutator = unsafe { &mut *entry.mutator::<R>() };
            $body
        })
    }};
}
pub(crate) use with_mutator;

/// Proof that the caller owns a thread and is in no other call with it.
pub(crate) struct Entry<'a>(&'a Thread);

impl std::ops::Deref for Entry<'_> {
    type Target = Thread;
    fn deref(&self) -> &Thread {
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
    // SAFETY: it has no preconditions.
    unsafe { libc::pthread_self() as usize }
}

impl Thread {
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

    pub(crate) fn common(&self) -> &Common {
        // SAFETY: it owns this thread.
        unsafe { &*self.heap }
    }

    /// Sends every inline function to its slow path. There must be no mutator.
    fn disarm(&self) {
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

    /// The calling thread must own it, and be running.
    fn detach(&self) {
        match own_attachments().find(|newer| ptr::eq(newer.older.get(), self)) {
            Some(newer) => newer.older.set(self.older.get()),
            None => set_newest(self.older.get()),
        }
        let common = self.common();
        // While this is listed the heap cannot be freed, so the mutator never holds the last handle. It is
        // unlisted from those that a fork's child takes over first, while no fork can happen.
        common.threads.lock().leave(self);
        // SAFETY: an owned thread holds a mutator of this runtime, which is not used again.
        with_door!(self.encoding, R => unsafe { self.mutator::<R>().drop_in_place() });
        self.disarm();
        common.threads.lock().retire(self);
    }
}

/// The object at `pointer`, which must lie in the mutator's heap.
#[inline(always)]
pub(crate) fn object_in<R: Runtime>(mutator: &Mutator<R>, pointer: *const c_void) -> Result<Object> {
    let address = required(NonNull::new(pointer.cast_mut()), "object")?.addr().get();
    if !mutator.heap().addresses().contains(&address) {
        return Err(Status::WrongHeap.because(format_args!("{pointer:p} is not in this thread's heap")));
    }
    if !address.is_multiple_of(8) {
        return Err(Status::BadArgument.because(format_args!("{pointer:p} is no object: remove its tags")));
    }
    // SAFETY: by the header's contract, such an address is an object's.
    Ok(unsafe { Object::from_address(address) })
}

/// A heap's `gleaner_thread`s.
#[derive(Default)]
pub(crate) struct Threads {
    running: HashSet<*const Thread>,
    /// Those that are between the two lists, attaching or detaching.
    in_transit: usize,
    detached: VecDeque<*const Thread>,
}

// SAFETY: the threads are only listed here, and freed once none has an owner.
unsafe impl Send for Threads {}

impl Threads {
    pub(crate) fn attached(&self) -> usize {
        self.running.len() + self.in_transit
    }

    /// A thread without an owner, which lasts as long as `heap`.
    fn take<'a>(&mut self, heap: &'a Common) -> &'a Thread {
        self.in_transit += 1;
        let reused = if self.detached.len() > QUARANTINE { self.detached.pop_front() } else { None };
        let thread = reused.unwrap_or_else(|| {
            Box::into_raw(Box::new(Thread {
                mutator: UnsafeCell::new(MaybeUninit::uninit()),
                frames: Cell::default(),
                compressed_shift: with_door!(heap.encoding, R => R::COMPRESSED_SHIFT),
                encoding: heap.encoding,
                activity: Cell::new(Activity::Running),
                polls_only: Cell::default(),
                owner: AtomicUsize::new(0),
                older: Cell::default(),
                heap,
            }))
        });
        // SAFETY: it is freed only with the heap.
        unsafe { &*thread }
    }

    fn arrive(&mut self, thread: &Thread) {
        self.in_transit -= 1;
        self.running.insert(thread);
    }

    fn leave(&mut self, thread: &Thread) {
        self.in_transit += 1;
        self.running.remove(&ptr::from_ref(thread));
    }

    fn retire(&mut self, thread: &Thread) {
        self.in_transit -= 1;
        self.detached.push_back(thread);
    }

    /// In the child of a fork, gives up the threads that did not come along.
    fn forget_all_but(&mut self, survivor: &Thread) {
        self.in_transit = 0;
        for thread in self.running.extract_if(|&thread| !ptr::eq(thread, survivor)) {
            // SAFETY: its owner is gone and the heap has forgotten its mutator, which must not detach. Only
            // its handle is dropped, so that freeing the heap still runs the destructors.
            unsafe {
                with_door!(survivor.encoding, R => drop(ptr::read((*(*thread).mutator::<R>()).heap())));
                (*thread).disarm();
            }
            self.detached.push_back(thread);
        }
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        // SAFETY: each came from a box, and C may not use it once the heap is freed.
        self.detached.drain(..).for_each(|thread| drop(unsafe { Box::from_raw(thread.cast_mut()) }));
    }
}

/// Holds each thread's newest attachment. Unlike Rust's thread-locals, it leaves the first thread attached
/// while `atexit` handlers run.
static NEWEST: LazyLock<libc::pthread_key_t> = LazyLock::new(|| {
    extern "C" fn detach_all(newest: *mut c_void) {
        set_newest(newest.cast());
        while let Some(thread) = own_attachments().next() {
            thread.detach();
        }
    }
    let mut key = 0;
    // SAFETY: `key` is a valid place for the result.
    assert_eq!(unsafe { libc::pthread_key_create(&mut key, Some(detach_all)) }, 0, "no pthread key is left");
    key
});

fn set_newest(thread: *const Thread) {
    // SAFETY: the key is valid.
    assert_eq!(unsafe { libc::pthread_setspecific(*NEWEST, thread.cast()) }, 0, "no memory is left");
}

fn own_attachments<'a>() -> impl Iterator<Item = &'a Thread> {
    // SAFETY: the list holds attached threads, whose heaps cannot be freed.
    unsafe {
        let newest = libc::pthread_getspecific(*NEWEST).cast::<Thread>().as_ref();
        std::iter::successors(newest, |thread| thread.older.get().as_ref())
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gleaner_attach_sized(
    heap: Option<&Heap>,
    options: *const ThreadOptions,
    size: usize,
) -> *mut Thread {
    pointer(|| {
        let heap = required(heap, "heap")?;
        let common = &*heap.common;
        // SAFETY: the header's contract.
        let options = unsafe { ThreadOptions::read(options, size) }?;
        check_flags(options.flags, SCAN_STACK | POLLS_ONLY, Status::BadOption)?;
        if own_attachments().any(|own| ptr::eq(own.heap, common) && own.activity.get() != Activity::Blocking)
        {
            return Err(Status::InUse.because("this thread is attached to the heap: use that gleaner_thread"));
        }
        let thread = common.threads.lock().take(common);
        let roots = ThreadRoots {
            frames: thread.frames.as_ptr(),
            trace: Callback::new(options.trace_roots, options.data),
            trace_ambiguous: Callback::new(options.trace_ambiguous, options.data),
        };
        with_door!(common.encoding, R => {
            let mut mutator = heap.precise::<R>().attach(roots);
            mutator.scan_native_stack(options.flags & SCAN_STACK != 0);
            // SAFETY: the thread has no owner, so nothing else uses this place.
            unsafe { thread.mutator::<R>().write(mutator) };
        });
        thread.polls_only.set(options.flags & POLLS_ONLY != 0);
        thread.owner.store(current_id(), Relaxed);
        thread.older.set(own_attachments().next().map_or(ptr::null(), ptr::from_ref));
        set_newest(thread);
        common.threads.lock().arrive(thread);
        Ok(ptr::from_ref(thread).cast_mut())
    })
}

#[unsafe(no_mangle)]
extern "C" fn gleaner_detach(thread: Option<&Thread>) -> Status {
    status(|| {
        // The entry ends first: once the thread is retired, another may free the heap.
        let thread = Thread::enter(thread)?.0;
        thread.detach();
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gleaner_blocking(
    thread: Option<&Thread>,
    wait: Option<unsafe extern "C" fn(*mut c_void)>,
    data: *mut c_void,
) -> Status {
    status(|| {
        let wait = required(wait, "wait")?;
        let wait = || {
            thread.inspect(|thread| thread.activity.set(Activity::Blocking));
            // SAFETY: the header's contract.
            unsafe { wait(data) };
            // An attachment that is still running would keep this one from ever leading a pause.
            let is_left = |own: &&Thread| {
                thread.is_some_and(|thread| own.heap == thread.heap)
                    && own.activity.get() == Activity::Running
            };
            own_attachments().find(is_left).map(Thread::detach);
        };
        with_mutator!(thread, |mutator| mutator.blocking(wait));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn gleaner_fork(thread: Option<&Thread>, child: Option<&mut MaybeUninit<c_int>>) -> Status {
    status(|| {
        let child = required(child, "child")?;
        let entry = Thread::enter(thread)?;
        if own_attachments().filter(|own| own.heap == entry.heap).count() > 1 {
            return Err(Status::InUse.because("a thread cannot fork from inside gleaner_blocking"));
        }
        // SAFETY: the runtime is that of the encoding; the rest is the header's contract.
        let forked = with_door!(entry.encoding, R => unsafe { (*entry.mutator::<R>()).fork() });
        let id = forked.map_err(|error| Status::SystemError.because(format_args!("fork failed: {error}")))?;
        if id == 0 {
            entry.common().threads.lock().forget_all_but(&entry);
        }
        child.write(id as c_int);
        Ok(())
    })
}
