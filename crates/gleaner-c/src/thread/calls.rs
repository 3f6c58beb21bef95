//! Attaching, detaching, blocking and forking.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

use gleaner_core::observe::c::CStackWalker;

use super::{Activity, Thread, current_id, own_attachments, set_newest, with_mutator};
use crate::error::{Status, check_flags, pointer, required, status};
use crate::growable::Growable;
use crate::heap::Heap;
use crate::roots::{Callback, ThreadRoots, TraceAmbiguous, TraceRoots};
use crate::runtime::with_door;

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
    heap: Option<&Heap>,
    options: *const ThreadOptions,
    size: usize,
) -> *mut Thread {
    pointer(|| {
        let heap = required(heap, "heap")?;
        let common = &*heap.common;
        // SAFETY: the header's contract.
        let options = unsafe { ThreadOptions::read(options, size) }?;
        check_flags(options.flags, SCAN_NATIVE_STACK | EXPLICIT_SAFEPOINTS, Status::BadOption)?;
        if own_attachments().any(|own| ptr::eq(own.heap, common) && own.activity.get() != Activity::Blocking)
        {
            return Err(Status::InUse.because("this thread is attached to the heap: use that gleaner_thread"));
        }
        let thread = common.threads.lock().take(common);
        let roots = ThreadRoots {
            frames: thread.frames.as_ptr(),
            trace: Callback::new(options.trace_roots, options.data),
            trace_ambiguous: Callback::new(options.trace_ambiguous, options.data),
            stack_walker: CStackWalker::NONE,
        };
        with_door!(common.encoding, R => {
            let mut mutator = heap.precise::<R>().attach(roots);
            mutator.scan_native_stack(options.flags & SCAN_NATIVE_STACK != 0);
            // SAFETY: the thread has no owner, so nothing else uses this place.
            unsafe { thread.mutator::<R>().write(mutator) };
        });
        thread.has_explicit_safepoints.set(options.flags & EXPLICIT_SAFEPOINTS != 0);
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
            own_attachments().find(is_left).map(Thread::abandon);
            thread.inspect(|thread| thread.activity.set(Activity::Inside));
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
        #[cfg(unix)]
        // SAFETY: the runtime is that of the encoding; the rest is the header's contract.
        let forked = with_door!(entry.encoding, R => unsafe { (*entry.mutator::<R>()).fork() });
        #[cfg(windows)]
        let forked = Err::<u32, _>("Windows has no such call");
        let id = forked.map_err(|error| Status::SystemError.because(format_args!("fork failed: {error}")))?;
        if id == 0 {
            entry.common().threads.lock().forget_all_but(&entry);
        }
        child.write(id as c_int);
        Ok(())
    })
}
