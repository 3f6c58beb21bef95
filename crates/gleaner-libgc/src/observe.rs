//! The functions of `include/gleaner-libgc.h`.
//!
//! The heap has one Rust listener of each sort for good, which passes events on. So a setter never calls
//! `malloc`, and a listener can call it while the world is stopped.

use std::ffi::{CStr, c_char, c_int};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use gleaner_conservative::lock;
use gleaner_core::observe::c::{CListener, CPauseTotals, CThreadListener};
use gleaner_core::observe::{Event, Listener, Listeners, ThreadEvent, ThreadListener};
use gleaner_core::os;
use gleaner_core::sync::Mutex;

use crate::start::joined_heap;

/// Used only under the heap's lock, so never by a thread that is stopped.
struct Seat<L>(Mutex<State<L>>);

struct State<L> {
    listener: Option<L>,
    /// Whether a collection has started since it was set.
    is_hearing: bool,
}

static EVENTS: Seat<CListener> = Seat::empty();
static THREADS: Seat<CThreadListener> = Seat::empty();

impl<L: Copy + Default> Seat<L> {
    const fn empty() -> Self {
        Self(Mutex::new(State { listener: None, is_hearing: false }))
    }

    fn set(&self, listener: L) -> L {
        let _heap = lock();
        let new = State { listener: Some(listener), is_hearing: false };
        std::mem::replace(&mut *self.0.lock(), new).listener.unwrap_or_default()
    }

    fn get(&self) -> L {
        let _heap = lock();
        self.0.lock().listener.unwrap_or_default()
    }

    fn hearing(&self) -> L {
        let state = self.0.lock();
        state.listener.filter(|_| state.is_hearing).unwrap_or_default()
    }
}

pub(crate) fn pass_events_on(listeners: &Listeners) {
    listeners.set(Some(Arc::new(|event: &Event<'_>| {
        if matches!(event, Event::CollectionStarted { .. }) {
            EVENTS.0.lock().is_hearing = true;
            THREADS.0.lock().is_hearing = true;
        }
        EVENTS.hearing().event(event);
    })));
    listeners.set_for_threads(Some(Arc::new(|event: &ThreadEvent| THREADS.hearing().event(event))));
}

#[unsafe(no_mangle)]
extern "C" fn gleaner_libgc_set_listener(listener: CListener) -> CListener {
    EVENTS.set(listener)
}

#[unsafe(no_mangle)]
extern "C" fn gleaner_libgc_get_listener() -> CListener {
    EVENTS.get()
}

#[unsafe(no_mangle)]
extern "C" fn gleaner_libgc_set_thread_listener(listener: CThreadListener) -> CThreadListener {
    THREADS.set(listener)
}

#[unsafe(no_mangle)]
extern "C" fn gleaner_libgc_get_thread_listener() -> CThreadListener {
    THREADS.get()
}

#[unsafe(no_mangle)]
extern "C" fn gleaner_libgc_get_pause_totals() -> CPauseTotals {
    joined_heap().lock().statistics().into()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gleaner_libgc_write_snapshot(path: *const c_char) -> c_int {
    // As before a collection, or stale words would show up as roots.
    os::wipe_stack();
    // SAFETY: our header asks for a string.
    unsafe { write_file(path, |path| joined_heap().write_snapshot(path)) }
}

/// Has `write` write a file, and returns 0 or a value of `errno`.
///
/// # Safety
/// `path` must be null or a string.
pub(crate) unsafe fn write_file(path: *const c_char, write: impl FnOnce(&Path) -> io::Result<()>) -> c_int {
    if path.is_null() {
        return libc::EINVAL;
    }
    // SAFETY: the caller's promise.
    let path = os::path_from_c(unsafe { CStr::from_ptr(path) });
    let Err(error) = path.and_then(write) else { return 0 };
    os::errno_of(&error).unwrap_or(match error.kind() {
        ErrorKind::Unsupported => libc::ENOTSUP,
        ErrorKind::OutOfMemory => libc::ENOMEM,
        ErrorKind::ResourceBusy => libc::EBUSY,
        _ => libc::EIO,
    })
}
