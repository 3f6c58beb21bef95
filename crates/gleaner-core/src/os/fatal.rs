//! Ending the process when going on would corrupt a heap.

use std::fmt;

use crate::os;

/// Writes `gleaner: MESSAGE` to standard error and aborts.
#[cold]
pub fn abort(message: fmt::Arguments<'_>) -> ! {
    os::write_line(format_args!("gleaner: {message}"));
    std::process::abort()
}

/// Runs `work`, and aborts if it unwinds: a half-collected heap must never be seen again.
#[inline]
pub fn abort_on_panic<T>(during: &str, work: impl FnOnce() -> T) -> T {
    struct Guard<'a>(&'a str);
    impl Drop for Guard<'_> {
        fn drop(&mut self) {
            abort(format_args!("a panic during {} left the heap unusable", self.0));
        }
    }
    let guard = Guard(during);
    let result = work();
    std::mem::forget(guard);
    result
}
