//! Warnings, fatal errors and the log.

use std::ffi::{CStr, c_char, c_int};
use std::fmt;
use std::io::{Cursor, Write};
use std::sync::atomic::AtomicI32;

use gleaner_core::os;
use gleaner_core::sync::Ordering::Relaxed;

use crate::{callbacks, statistics};

/// Relaxed: it guards nothing.
static LOG: AtomicI32 = AtomicI32::new(libc::STDERR_FILENO);

unsafe extern "C" {
    fn dprintf(descriptor: c_int, format: *const c_char, ...) -> c_int;
}

/// Formats without `malloc`, cutting a long text short.
pub(crate) fn with_c_string<T>(text: fmt::Arguments<'_>, consume: impl FnOnce(&CStr) -> T) -> T {
    let mut buffer = [0; 512];
    _ = Cursor::new(&mut buffer[..511]).write_fmt(text);
    consume(CStr::from_bytes_until_nul(&buffer).unwrap_or_default())
}

pub(crate) fn print_line(descriptor: c_int, text: fmt::Arguments<'_>) {
    let _undisturbed = (os::SavedErrno::new(), os::NoCancellation::new());
    // SAFETY: the format takes one C string.
    with_c_string(text, |line| unsafe { dprintf(descriptor, c"%s\n".as_ptr(), line.as_ptr()) });
}

pub(crate) fn log(text: fmt::Arguments<'_>) {
    print_line(LOG.load(Relaxed), text);
}

/// Tells the user of a mistake that the program survives.
#[cold]
pub(crate) fn complain(message: fmt::Arguments<'_>) {
    let _undisturbed = (os::SavedErrno::new(), os::NoCancellation::new());
    os::write_line(format_args!("gleaner: {message}"));
}

/// Ends the process if the program asked for something impossible.
#[inline]
pub(crate) fn or_abort<T>(outcome: Result<T, impl fmt::Display>) -> T {
    outcome.unwrap_or_else(|error| abort(format_args!("{error}")))
}

/// `format` takes one word.
pub(crate) fn warn(format: &CStr, argument: usize) {
    callbacks::ON_WARNING.get().inspect(|warn| warn(format.as_ptr(), argument));
}

pub(crate) fn abort(reason: fmt::Arguments<'_>) -> ! {
    let _uncancelled = os::NoCancellation::new();
    with_c_string(reason, |reason| callbacks::ON_ABORT.get().inspect(|report| report(reason.as_ptr())));
    std::process::abort()
}

pub(crate) extern "C-unwind" fn print_warning(format: *const c_char, argument: usize) {
    // SAFETY: by the header, the format takes one word.
    unsafe { dprintf(libc::STDERR_FILENO, format, argument) };
}

pub(crate) extern "C-unwind" fn print_abort(reason: *const c_char) {
    if !reason.is_null() {
        // SAFETY: by the header, it is a C string.
        let reason = unsafe { CStr::from_ptr(reason) };
        os::write_line(format_args!("gleaner: {}", reason.to_string_lossy()));
    }
}

#[unsafe(no_mangle)]
extern "C-unwind" fn GC_ignore_warn_proc(format: *const c_char, argument: usize) {
    if statistics::PRINT.load(Relaxed) {
        print_warning(format, argument);
    }
}

#[unsafe(no_mangle)]
extern "C" fn GC_set_log_fd(descriptor: c_int) {
    LOG.store(descriptor, Relaxed);
}

#[unsafe(no_mangle)]
extern "C-unwind" fn GC_abort_on_oom() -> ! {
    os::write_line(format_args!("gleaner: out of memory. Raise the heap's limit, or keep less alive."));
    callbacks::ON_ABORT.get().inspect(|report| report(std::ptr::null()));
    // SAFETY: `exit` has no preconditions.
    unsafe { libc::exit(1) }
}
