//! Listeners, snapshots and statistics.

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;
use std::path::Path;
use std::ptr::NonNull;
use std::time::Duration;

use gleaner_core::observe::Listeners;
use gleaner_core::observe::c::{CListener, CPauseTotals, CThreadListener};
use gleaner_core::os;

use crate::error::{Result, Status, or_abort, required, status};
use crate::growable::Growable;
use crate::heap::Heap;
use crate::runtime::with_door;
use crate::thread::{Thread, with_mutator};

fn listeners<'a>(function: &str, heap: Option<&'a Heap>) -> &'a Listeners {
    let heap = or_abort(function, || required(heap, "heap"));
    with_door!(heap.common.encoding, R => heap.precise::<R>().listeners())
}

#[unsafe(no_mangle)]
extern "C" fn gleaner_set_listener(heap: Option<&Heap>, listener: CListener) -> CListener {
    listener.install(listeners("gleaner_set_listener", heap))
}

#[unsafe(no_mangle)]
extern "C" fn gleaner_get_listener(heap: Option<&Heap>) -> CListener {
    CListener::of(listeners("gleaner_get_listener", heap))
}

#[unsafe(no_mangle)]
extern "C" fn gleaner_set_thread_listener(heap: Option<&Heap>, listener: CThreadListener) -> CThreadListener {
    listener.install(listeners("gleaner_set_thread_listener", heap))
}

#[unsafe(no_mangle)]
extern "C" fn gleaner_get_thread_listener(heap: Option<&Heap>) -> CThreadListener {
    CThreadListener::of(listeners("gleaner_get_thread_listener", heap))
}

/// # Safety
/// `path` must be null, or a string that lasts as long as the result.
pub(crate) unsafe fn path_argument<'a>(path: Option<NonNull<c_char>>) -> Result<&'a Path> {
    // SAFETY: the caller vouches for the string.
    let text = unsafe { CStr::from_ptr(required(path, "path")?.as_ptr()) };
    os::path_from_c(text)
        .map_err(|error| Status::BadArgument.because(format_args!("cannot use {text:?}: {error}")))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gleaner_write_snapshot(
    thread: Option<&Thread>,
    path: Option<NonNull<c_char>>,
) -> Status {
    status(|| {
        // SAFETY: the header asks for a string.
        let path = unsafe { path_argument(path) }?;
        with_mutator!(thread, |mutator| mutator.write_snapshot(path))
            .map_err(|error| Status::SystemError.because(format_args!("cannot write {path:?}: {error}")))
    })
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
    heap: Option<&Heap>,
    statistics: Option<NonNull<Statistics>>,
    size: usize,
) -> Status {
    status(|| {
        let (heap, target) = (required(heap, "heap")?, required(statistics, "statistics")?);
        let (totals, limit) = with_door!(heap.common.encoding, R => {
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
        // SAFETY: the header's contract.
        unsafe { statistics.write(target.as_ptr(), size) }
    })
}

#[unsafe(no_mangle)]
extern "C" fn gleaner_get_pause_totals(
    heap: Option<&Heap>,
    totals: Option<&mut MaybeUninit<CPauseTotals>>,
) -> Status {
    status(|| {
        let (heap, totals) = (required(heap, "heap")?, required(totals, "totals")?);
        totals.write(with_door!(heap.common.encoding, R => heap.precise::<R>().statistics()).into());
        Ok(())
    })
}
