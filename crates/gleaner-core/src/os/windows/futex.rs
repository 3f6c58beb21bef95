//! Sleeping on a word, in a way that a suspended thread cannot hold up.
//!
//! `WaitOnAddress` keeps all of a process's sleepers in one table of locked lists. A thread that is suspended inside it
//! can keep the collector from waking its markers. So here each sleeper claims an entry in a table without locks, and
//! waits for the entry's event in the kernel.

use std::ptr;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize, fence};
use std::time::Duration;

use windows_sys::Win32::System::Threading::{
    CreateEventW, GetCurrentProcess, GetExitCodeProcess, INFINITE, SetEvent, TerminateProcess,
    WaitForSingleObject,
};

use super::SavedErrno;

/// If more threads than this sleep at once, the others poll their words every millisecond.
const MOST_SLEEPERS: usize = 1024;
/// The unit of the kernel's timeouts.
const MILLISECOND: Duration = Duration::from_millis(1);
const FREE: usize = 0;
/// Added to the address in an entry once its sleeper is being woken.
const WOKEN: usize = 1;

/// SeqCst throughout. A sleeper announces itself and then reads its word, and a waker changes the word and then looks
/// for sleepers, so at least one of them sees the other.
struct Entry {
    /// The word that is slept on.
    address: AtomicUsize,
    /// Null until the entry is first used. It is never closed, and resets when a wait ends.
    event: AtomicPtr<std::ffi::c_void>,
}

static ENTRIES: [Entry; MOST_SLEEPERS] =
    [const { Entry { address: AtomicUsize::new(FREE), event: AtomicPtr::new(ptr::null_mut()) } }; _];
/// No entry from this one on has ever been used.
static USED: AtomicUsize = AtomicUsize::new(0);

#[link(name = "ntdll", kind = "raw-dylib")]
unsafe extern "system" {
    safe fn RtlDllShutdownInProgress() -> u8;
}

/// Whether the process is exiting, and the system has ended all its other threads wherever they were.
pub fn is_exiting() -> bool {
    RtlDllShutdownInProgress() != 0
}

fn claim_entry(word: &AtomicU32) -> Option<&'static Entry> {
    let claims = |entry: &Entry| {
        entry.address.load(SeqCst) == FREE
            && entry.address.compare_exchange(FREE, word.as_ptr().addr(), SeqCst, SeqCst).is_ok()
    };
    let index = ENTRIES.iter().position(claims)?;
    let entry = &ENTRIES[index];
    USED.fetch_max(index + 1, SeqCst);
    if entry.event.load(SeqCst).is_null() {
        // SAFETY: the attributes and the name may be null.
        entry.event.store(unsafe { CreateEventW(ptr::null(), 0, 0, ptr::null()) }, SeqCst);
    }
    Some(entry)
}

/// Sleeps while `word` holds `expected`, for at most `limit`. It may return early, so callers loop.
pub fn sleep_while(word: &AtomicU32, expected: u32, limit: Option<Duration>) {
    let _errno = SavedErrno::new();
    if word.load(SeqCst) != expected {
        return;
    }
    match limit {
        // The standard library has a finer timer, and so short a sleep can do without being woken.
        Some(time) if time < MILLISECOND => return std::thread::sleep(time),
        None if is_exiting() => finish_exiting(),
        _ => {}
    }
    let Some(entry) = claim_entry(word) else { return std::thread::sleep(MILLISECOND) };
    let event = entry.event.load(SeqCst);
    if event.is_null() {
        std::thread::sleep(MILLISECOND);
    } else if word.load(SeqCst) == expected && entry.address.load(SeqCst) & WOKEN == 0 {
        let timeout = limit.map_or(INFINITE, |time| time.as_millis().min((INFINITE - 1).into()) as u32);
        // SAFETY: the event is never closed.
        unsafe { WaitForSingleObject(event, timeout) };
    }
    // A wake that comes too late makes the entry's next sleeper return early.
    entry.address.store(FREE, SeqCst);
}

/// No thread is left to wake this one. Windows does the same when one of its own locks is awaited at that stage.
#[cold]
fn finish_exiting() {
    crate::os::write_line(format_args!(
        "gleaner: the exiting process needs a lock that an ended thread held, so it ends at once"
    ));
    // SAFETY: null means every stream. The C library would flush them only when it is detached, which is later.
    unsafe { libc::fflush(ptr::null_mut()) };
    let mut code = 0;
    // SAFETY: `code` is a valid place for the result, and the process was ending anyway.
    unsafe {
        GetExitCodeProcess(GetCurrentProcess(), &mut code);
        TerminateProcess(GetCurrentProcess(), code);
    }
}

fn used_entries() -> impl Iterator<Item = &'static Entry> {
    fence(SeqCst);
    ENTRIES[..USED.load(SeqCst)].iter()
}

impl Entry {
    fn signal(&self) {
        let (_errno, event) = (SavedErrno::new(), self.event.load(SeqCst));
        // If there is no event yet, the sleeper has not begun to wait. It will first read its word and its entry's
        // `WOKEN` bit, and so see this wake. It needs the bit because the word may have changed back, and `wake_one`
        // never chooses the same entry twice.
        if !event.is_null() {
            // SAFETY: the event is never closed.
            unsafe { SetEvent(event) };
        }
    }
}

/// Wakes one thread that sleeps on `word`.
pub fn wake_one(word: &AtomicU32) {
    let address = word.as_ptr().addr();
    let chooses = |entry: &&Entry| {
        entry.address.load(SeqCst) == address
            && entry.address.compare_exchange(address, address | WOKEN, SeqCst, Relaxed).is_ok()
    };
    if let Some(entry) = used_entries().find(chooses) {
        entry.signal();
    }
}

/// Wakes every thread that sleeps on `word`, even one whose waker has been suspended half way.
pub fn wake_all(word: &AtomicU32) {
    used_entries()
        .filter(|entry| entry.address.load(SeqCst) & !WOKEN == word.as_ptr().addr())
        .for_each(Entry::signal);
}
