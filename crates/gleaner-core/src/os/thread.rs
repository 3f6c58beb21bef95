//! Threads and processes.

use std::ffi::CStr;
use std::io;
use std::mem::MaybeUninit;
use std::thread::{Builder, JoinHandle};

/// Nothing in a collector recurses, but an embedder's trace functions run here too.
const STACK_BYTES: usize = 2 << 20;

/// Starts a thread with asynchronous signals blocked, so that the program's handlers never run on it.
pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    let mut blocked = MaybeUninit::uninit();
    let mut previous = MaybeUninit::uninit();
    // SAFETY: `sigfillset` initialises `blocked` before it is read; `pthread_sigmask` fills `previous`.
    unsafe {
        libc::sigfillset(blocked.as_mut_ptr());
        for fault in [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT] {
            libc::sigdelset(blocked.as_mut_ptr(), fault);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, blocked.as_ptr(), previous.as_mut_ptr());
    }
    let thread = Builder::new().name(name.into()).stack_size(STACK_BYTES).spawn(body);
    // SAFETY: `previous` was filled above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, previous.as_ptr(), std::ptr::null_mut()) };
    thread
}

/// The calling thread's name and the kernel's id for it, for messages.
pub fn describe_thread() -> String {
    let mut name = [0_u8; 16];
    // SAFETY: the kernel writes at most 16 bytes, ending in a zero.
    let id = unsafe {
        libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr());
        libc::gettid()
    };
    let (thread, short) = (std::thread::current(), CStr::from_bytes_until_nul(&name).unwrap_or_default());
    format!("`{}` (id {id})", thread.name().unwrap_or(&short.to_string_lossy()).escape_debug())
}

/// Forks, and returns the child's id, or 0 in the child.
///
/// # Safety
/// The child must not use what another thread was changing.
pub unsafe fn fork() -> io::Result<u32> {
    // SAFETY: the caller's promise.
    u32::try_from(unsafe { libc::fork() }).map_err(|_| io::Error::last_os_error())
}
