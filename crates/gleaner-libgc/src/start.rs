//! Making the heap on first use.

use std::ffi::{c_char, c_int};
use std::sync::OnceLock;

use gleaner_conservative::{Heap, Setup, lock};
use gleaner_core::options::Options;
use gleaner_core::os;
use gleaner_core::sync::{AtomicBool, Ordering::Relaxed};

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
    let _lock = lock();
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
        // SAFETY: the library is never unloaded.
        unsafe { libc::atexit(report_leaks) };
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
    if is_on(&settings::GC_find_leak) {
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

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;

extern "C" fn on_load() {
    os::measure_static_thread_locals();
    os::look_up_namespace_calls();
    bear_witness();
}

/// Tells `gleaner run` that this library was loaded, by making the directory that it names.
fn bear_witness() {
    unsafe extern "C" {
        fn secure_getenv(name: *const c_char) -> *const c_char;
    }
    let _errno = os::SavedErrno::new();
    // SAFETY: both are given C strings. If the directory exists, the witness has been borne.
    unsafe {
        let path = secure_getenv(c"GLEANER_RUN_WITNESS".as_ptr());
        if !path.is_null() {
            libc::mkdir(path, 0o700);
        }
    }
}
