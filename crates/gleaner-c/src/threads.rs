//! Attaching, detaching, blocking and forking.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr;

use gleaner_core::observe::c::CStackWalker;

use crate::error::{Status, check_flags, pointer, required, status};
use crate::growable::Growable;
use crate::heap::CHeap;
use crate::roots::{Callback, ThreadRoots, TraceAmbiguous, TraceRoots};
use crate::runtime::attachment::{Activity, Attachment, own_attachments, with_mutator};
use crate::runtime::with_runtime;

const SCAN_NATIVE_STACK: u64 = 1;
const EXPLICIT_SAFEPOINTS: u64 = 2;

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

#[unsafe(no_mangle)]
unsafe extern "C" fn gleaner_attach_sized(
    heap: Option<&CHeap>,
    options: *const ThreadOptions,
    size: usize,
) -> *mut Attachment {
    pointer(|| {
        let heap = required(heap, "heap")?;
        let state = &*heap.state;
        // SAFETY: the header's inline wrapper passes null or the program's options, with their size.
        let options = unsafe { ThreadOptions::read(options, size) }?;
        check_flags(options.flags, SCAN_NATIVE_STACK | EXPLICIT_SAFEPOINTS, Status::BadOption)?;
        if own_attachments().any(|own| ptr::eq(own.heap, state) && own.activity.get() != Activity::Blocking) {
            return Err(Status::InUse.because("this thread is attached to the heap: use that gleaner_thread"));
        }
        let thread = state.threads.lock().take(state);
        let roots = ThreadRoots {
            frames: thread.frames.as_ptr(),
            trace: Callback::new(options.trace_roots, options.data),
            trace_ambiguous: Callback::new(options.trace_ambiguous, options.data),
            stack_walker: CStackWalker::NONE,
        };
        with_runtime!(state.encoding, R => {
            let mut mutator = heap.precise::<R>().attach(roots);
            mutator.scan_native_stack(options.flags & SCAN_NATIVE_STACK != 0);
            // SAFETY: the thread has no owner, so nothing else uses this place.
            unsafe { thread.mutator::<R>().write(mutator) };
        });
        thread.has_explicit_safepoints.set(options.flags & EXPLICIT_SAFEPOINTS != 0);
        thread.adopt();
        state.threads.lock().arrive(thread);
        Ok(ptr::from_ref(thread).cast_mut())
    })
}

#[unsafe(no_mangle)]
extern "C" fn gleaner_detach(thread: Option<&Attachment>) -> Status {
    status(|| {
        // The `Entry` is dropped first, because another thread may free the heap as soon as this one has detached.
        let thread = Attachment::enter(thread)?.0;
        thread.detach();
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gleaner_blocking(
    thread: Option<&Attachment>,
    wait: Option<unsafe extern "C" fn(*mut c_void)>,
    data: *mut c_void,
) -> Status {
    status(|| {
        let wait = required(wait, "wait")?;
        let wait = || {
            if let Some(thread) = thread {
                thread.activity.set(Activity::Blocking);
            }
            // SAFETY: the program gave `data` as the argument for `wait`, which by the header's rule 4 returns
            // normally.
            unsafe { wait(data) };
            // `wait` may have attached to this heap again and not detached. That attachment would never reach a
            // safepoint, so a pause led by this thread would wait for it for ever.
            let is_left = |own: &&Attachment| {
                thread.is_some_and(|thread| own.heap == thread.heap)
                    && own.activity.get() == Activity::Running
            };
            if let Some(left) = own_attachments().find(is_left) {
                left.abandon();
            }
            if let Some(thread) = thread {
                thread.activity.set(Activity::Inside);
            }
        };
        with_mutator!(thread, |mutator| mutator.blocking(wait));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn gleaner_fork(thread: Option<&Attachment>, child: Option<&mut MaybeUninit<c_int>>) -> Status {
    status(|| {
        let child = required(child, "child")?;
        let entry = Attachment::enter(thread)?;
        if own_attachments().filter(|own| own.heap == entry.heap).count() > 1 {
            return Err(Status::InUse.because("a thread cannot fork from inside gleaner_blocking"));
        }
        #[cfg(unix)]
        // SAFETY: `R` is the mutator's runtime, and `entry` excludes any other use of the mutator. The header tells
        // the program what the child may use.
        let forked = with_runtime!(entry.encoding, R => unsafe { (*entry.mutator::<R>()).fork() });
        #[cfg(windows)]
        let forked = Err::<u32, _>("Windows has no such call");
        let id = forked.map_err(|error| Status::SystemError.because(format_args!("fork failed: {error}")))?;
        if id == 0 {
            entry.state().threads.lock().forget_all_but(&entry);
        }
        child.write(id as c_int);
        Ok(())
    })
}
