//! Sleeping on a word. Safe in a signal handler, never a cancellation point, and `errno` is left alone.

use std::ptr;
use std::time::Duration;

use super::SavedErrno;
use crate::atomic::AtomicU32;

/// Sleeps while `word` holds `expected`, for at most `limit`. It may return early, so callers loop.
pub fn sleep_while(word: &AtomicU32, expected: u32, limit: Option<Duration>) {
    let limit =
        limit.map(|time| libc::timespec { tv_sec: time.as_secs() as _, tv_nsec: time.subsec_nanos() as _ });
    futex(word, libc::FUTEX_WAIT, expected, limit.as_ref());
}

/// Wakes one thread that sleeps on `word`.
pub fn wake_one(word: &AtomicU32) {
    futex(word, libc::FUTEX_WAKE, 1, None);
}

/// Wakes every thread that sleeps on `word`.
pub fn wake_all(word: &AtomicU32) {
    futex(word, libc::FUTEX_WAKE, i32::MAX as u32, None);
}

fn futex(word: &AtomicU32, operation: i32, value: u32, limit: Option<&libc::timespec>) {
    let _errno = SavedErrno::new();
    let limit = limit.map_or(ptr::null(), ptr::from_ref);
    // SAFETY: the kernel only reads `word` and `limit`, which outlive the call.
    unsafe {
        libc::syscall(libc::SYS_futex, word.as_ptr(), operation | libc::FUTEX_PRIVATE_FLAG, value, limit)
    };
}
