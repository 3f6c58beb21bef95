//! The signal that stops a thread.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::{io, ptr};

use super::c_library::SET_ID_SIGNAL;
use crate::units::Addr;

/// Runs `handler` on `signal`, with the program's other signals blocked. Interrupted system calls restart.
///
/// # Safety
/// `handler` must be safe to run between any two instructions of any thread.
pub(super) unsafe fn handle_signal(signal: c_int, handler: extern "C" fn(c_int)) -> io::Result<()> {
    // SAFETY: all zeros is a valid `sigaction` and all ones a valid mask; the caller vouches for `handler`.
    let outcome = unsafe {
        let mut action = MaybeUninit::<libc::sigaction>::zeroed().assume_init();
        action.sa_sigaction = handler as usize;
        // The handler ignores the information. Without it that part of its frame would keep stale words.
        action.sa_flags = libc::SA_RESTART | libc::SA_SIGINFO;
        // `sigfillset` would leave out the signal by which the C library cancels a thread.
        ptr::write_bytes(&raw mut action.sa_mask, 0xff, 1);
        // Another thread's `setgid` waits until this one has taken that signal, which `sigdelset` refuses to name.
        let first_word = (&raw mut action.sa_mask).cast::<u64>();
        first_word.write(first_word.read() & !(1 << (SET_ID_SIGNAL - 1)));
        libc::sigaction(signal, &action, ptr::null_mut())
    };
    if outcome == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Lets the calling thread receive `signal`.
pub(super) fn unblock_signal(signal: c_int) {
    let mut signals = MaybeUninit::uninit();
    // SAFETY: `sigemptyset` initialises the set before it is read.
    unsafe {
        libc::sigemptyset(signals.as_mut_ptr());
        libc::sigaddset(signals.as_mut_ptr(), signal);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, signals.as_ptr(), ptr::null_mut());
    }
}

/// The cold end of the alternate signal stack, if the calling thread is running on it.
pub(in crate::os) fn signal_stack_end() -> Option<Addr> {
    let mut stack = libc::stack_t { ss_sp: ptr::null_mut(), ss_flags: 0, ss_size: 0 };
    // SAFETY: `stack` is a valid place for the result, and nothing is changed.
    unsafe { libc::sigaltstack(ptr::null(), &mut stack) };
    (stack.ss_flags & libc::SS_ONSTACK != 0).then(|| Addr::new(stack.ss_sp.wrapping_byte_add(stack.ss_size)))
}
