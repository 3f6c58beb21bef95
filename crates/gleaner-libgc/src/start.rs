//! Making the heap on first use.

use std::ffi::c_int;
use std::sync::OnceLock;

use gleaner_conservative::{Heap, Setup, lock};
use gleaner_core::options::Options;
use gleaner_core::sync::{AtomicBool, Ordering::Relaxed};
use gleaner_core::{fatal, os};

use crate::host::Program;
use crate::settings::{self, is_on};
use crate::{dump, environment, events, incremental, messages, threads};

const MOST_MARKERS: usize = 1024;

static HEAP: OnceLock<&'static Heap> = OnceLock::new();
/// Relaxed, both: they only answer questions.
static STARTED: AtomicBool = AtomicBool::new(false);
static SHUT_DOWN: AtomicBool = AtomicBool::new(false);

/// The heap, if anything has needed it yet.
#[inline]
pub(crate) fn existing_heap() -> Option<&'static Heap> {
    HEAP.get().copied()
}

/// The heap. Settings that must precede initialisation can still be made afterwards.
#[inline]
pub(crate) fn heap() -> &'static Heap {
    existing_heap().unwrap_or_else(make_heap)
}

/// The heap, initialised, with the calling thread among those that it scans.
#[inline]
pub(crate) fn joined_heap() -> &'static Heap {
    let heap = heap();
    heap.thread();
    heap
}

/// The heap, initialised. The calling thread joins only if it is the first.
pub(crate) fn started_heap() -> &'static Heap {
    if is_started() { heap() } else { joined_heap() }
}

pub(crate) fn is_started() -> bool {
    STARTED.load(Relaxed)
}

#[cold]
fn make_heap() -> &'static Heap {
    /// Relaxed: it is used under the lock.
    static IS_BEGUN: AtomicBool = AtomicBool::new(false);
    let _lock = lock();
    if HEAP.get().is_none() && IS_BEGUN.swap(true, Relaxed) {
        fatal::abort(format_args!(
            "the program's `malloc` calls the collector, which needs Linux with glibc"
        ));
    }
    HEAP.get_or_init(|| {
        std::panic::set_hook(Box::new(|panic| messages::abort(format_args!("{panic}"))));
        let heap = Heap::new(&Program, Options::new().listener(events::translate)).unwrap_or_else(|error| {
            os::write_line(format_args!("gleaner: {error}"));
            // SAFETY: `_exit` has no preconditions. Exit handlers could need the heap.
            unsafe { libc::_exit(2) }
        });
        settings::GC_least_plausible_heap_addr.store(heap.cells().bounds().start.bits(), Relaxed);
        settings::GC_greatest_plausible_heap_addr.store(heap.cells().bounds().end.bits(), Relaxed);
        threads::handle_forks();
        #[cfg(target_os = "linux")]
        os::step_aside_with(incremental::without_marker);
        crate::observe::pass_events_on(heap.lock().listeners());
        heap
    })
}

/// Fixes the settings, once the environment has overridden what the program has set so far.
pub(crate) fn set_up() -> Setup {
    environment::apply();
    // libgc counts a collection of the empty heap, which there is no need to make.
    settings::GC_gc_no.store((!is_on(&settings::GC_dont_precollect)).into(), Relaxed);
    if is_on(&settings::GC_find_leak) {
        os::at_exit(report_leaks);
    }
    STARTED.store(true, Relaxed);
    dump::if_regular();
    let asked = Some(settings::MARKERS.load(Relaxed)).filter(|&count| count > 0);
    Setup {
        signal: settings::SUSPEND_SIGNAL.load(Relaxed),
        markers: environment::count("GC_MARKERS")
            .or(asked)
            .or_else(|| environment::count("GC_NPROCS"))
            .map(|count| count.min(MOST_MARKERS)),
        executable: is_on(&settings::EXECUTABLE),
        patience: environment::value("GC_UNMAP_THRESHOLD"),
        is_incremental: incremental::is_wanted(),
        notes_writes: is_on(&settings::MANUAL_DIRTY_BITS),
    }
}

extern "C" fn report_leaks() {
    if is_on(&settings::GC_find_leak) && !gleaner_conservative::is_abandoned("look for leaks") {
        heap().collect(&mut || false, false);
    }
}

#[unsafe(no_mangle)]
extern "C" fn GC_init() {
    started_heap();
}

#[unsafe(no_mangle)]
extern "C" fn GC_is_init_called() -> c_int {
    (is_started() && !SHUT_DOWN.load(Relaxed)).into()
}

#[unsafe(no_mangle)]
extern "C" fn GC_deinit() {
    SHUT_DOWN.store(true, Relaxed);
}

gleaner_core::run_on_load!(on_load);

extern "C" fn on_load() {
    let _errno = os::SavedErrno::new();
    os::prepare_to_scan();
    // This tells `gleaner run` that the library was loaded. The directory may exist already.
    _ = os::variable("GLEANER_RUN_WITNESS").map(std::fs::create_dir);
}
