//! Listeners, snapshots, heap profiles and statistics.

use std::ffi::{CStr, c_char};
use std::io;
use std::mem::MaybeUninit;
use std::path::Path;
use std::ptr::NonNull;
use std::time::Duration;

use gleaner_core::observe::Listeners;
use gleaner_core::observe::c::{CListener, CPauseTotals, CStackWalker, CThreadListener, push_c_frame};
use gleaner_core::os;
use gleaner_precise::observe::CallStack;

use crate::error::{Result, Status, or_abort, required, status};
use crate::growable::Growable;
use crate::heap::CHeap;
use crate::runtime::attachment::{Attachment, with_mutator};
use crate::runtime::with_runtime;

fn listeners<'a>(function: &str, heap: Option<&'a CHeap>) -> &'a Listeners {
    let heap = or_abort(function, || required(heap, "heap"));
    with_runtime!(heap.state.encoding, R => heap.precise::<R>().listeners())
}

#[unsafe(no_mangle)]
extern "C" fn gleaner_set_listener(heap: Option<&CHeap>, listener: CListener) -> CListener {
    listener.install(listeners("gleaner_set_listener", heap))
}

#[unsafe(no_mangle)]
extern "C" fn gleaner_get_listener(heap: Option<&CHeap>) -> CListener {
    CListener::of(listeners("gleaner_get_listener", heap))
}

#[unsafe(no_mangle)]
extern "C" fn gleaner_set_thread_listener(
    heap: Option<&CHeap>,
    listener: CThreadListener,
) -> CThreadListener {
    listener.install(listeners("gleaner_set_thread_listener", heap))
}

#[unsafe(no_mangle)]
extern "C" fn gleaner_get_thread_listener(heap: Option<&CHeap>) -> CThreadListener {
    CThreadListener::of(listeners("gleaner_get_thread_listener", heap))
}

/// Calls `write` with a path from C, and gives a failure the status that `status_of` chooses.
///
/// # Safety
/// `path` must be null or a C string.
unsafe fn write_file(
    path: Option<NonNull<c_char>>,
    status_of: fn(&io::Error) -> Status,
    write: impl FnOnce(&Path) -> Result<io::Result<()>>,
) -> Result<()> {
    // SAFETY: the pointer is checked for null, and the string is used only during this call.
    let text = unsafe { CStr::from_ptr(required(path, "path")?.as_ptr()) };
    let path = os::path_from_c(text)
        .map_err(|error| Status::BadArgument.because(format_args!("cannot use {text:?}: {error}")))?;
    write(path)?.map_err(|error| status_of(&error).because(format_args!("cannot write {path:?}: {error}")))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gleaner_write_snapshot(
    thread: Option<&Attachment>,
    path: Option<NonNull<c_char>>,
) -> Status {
    let write = |path: &Path| Ok(with_mutator!(thread, |mutator| mutator.write_snapshot(path)));
    // SAFETY: the program passes null or a C string.
    status(|| unsafe { write_file(path, |_| Status::SystemError, write) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gleaner_write_profile(
    thread: Option<&Attachment>,
    path: Option<NonNull<c_char>>,
) -> Status {
    // `Unsupported` with no code from the system means that the heap takes no samples.
    let status_of = |error: &io::Error| match (error.kind(), error.raw_os_error()) {
        (io::ErrorKind::Unsupported, None) => Status::BadOption,
        _ => Status::SystemError,
    };
    let write = |path: &Path| Ok(with_mutator!(thread, |mutator| mutator.write_profile(path)));
    // SAFETY: the program passes null or a C string.
    status(|| unsafe { write_file(path, status_of, write) })
}

#[unsafe(no_mangle)]
extern "C" fn gleaner_set_stack_walker(thread: Option<&Attachment>, walker: CStackWalker) -> Status {
    status(|| {
        with_mutator!(thread, |mutator| mutator.roots_mut().stack_walker = walker);
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gleaner_add_script_frame(
    stack: Option<&mut CallStack>,
    function: *const c_char,
    file: *const c_char,
    line: u32,
) -> bool {
    let stack = or_abort("gleaner_add_script_frame", || required(stack, "stack"));
    // SAFETY: the walker passes C strings or nulls, which are copied before this returns.
    unsafe { push_c_frame(stack, function, file, line) }
}

#[repr(C)]
struct Statistics {
    collections: u64,
    full_collections: u64,
    mixed_collections: u64,
    marking_cycles: u64,
    max_pause_ns: u64,
    total_pause_ns: u64,
    total_assist_ns: u64,
    overruns: u64,
    copied: usize,
    failed: usize,
    used: usize,
    limit: usize,
}

// SAFETY: every field is a word that may be zero.
unsafe impl Growable for Statistics {
    const NAME: &str = "gleaner_statistics";
}

fn nanoseconds(time: Duration) -> u64 {
    time.as_nanos() as u64
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gleaner_get_statistics_sized(
    heap: Option<&CHeap>,
    statistics: Option<NonNull<Statistics>>,
    size: usize,
) -> Status {
    status(|| {
        let (heap, target) = (required(heap, "heap")?, required(statistics, "statistics")?);
        let (totals, limit) = with_runtime!(heap.state.encoding, R => {
            (heap.precise::<R>().statistics(), heap.precise::<R>().limit())
        });
        let statistics = Statistics {
            collections: totals.collections,
            full_collections: totals.full_collections,
            mixed_collections: totals.mixed_collections,
            marking_cycles: totals.marking_cycles,
            max_pause_ns: nanoseconds(totals.max_pause),
            total_pause_ns: nanoseconds(totals.total_pause),
            total_assist_ns: nanoseconds(totals.total_assist),
            overruns: totals.overruns().map(|(_, count)| count).sum(),
            copied: totals.copied.get(),
            failed: totals.failed.get(),
            used: totals.used.get(),
            limit: limit.get(),
        };
        // SAFETY: the header's inline wrapper passes the program's struct with its size, and it is not null.
        unsafe { statistics.write(target.as_ptr(), size) }
    })
}

#[unsafe(no_mangle)]
extern "C" fn gleaner_get_pause_totals(
    heap: Option<&CHeap>,
    totals: Option<&mut MaybeUninit<CPauseTotals>>,
) -> Status {
    status(|| {
        let (heap, totals) = (required(heap, "heap")?, required(totals, "totals")?);
        totals.write(with_runtime!(heap.state.encoding, R => heap.precise::<R>().statistics()).into());
        Ok(())
    })
}
