//! The collector's threads, and the names of others.

use std::ffi::{CStr, c_void};
use std::mem::MaybeUninit;
use std::{io, ptr};

use crate::fatal;
use crate::faults::{self, Call};
use crate::os::STACK_BYTES;

/// One of the collector's own threads.
#[derive(Debug)]
pub struct Spawned(libc::pthread_t);

impl Spawned {
    /// Whether it is the calling thread.
    pub fn is_current(&self) -> bool {
        // SAFETY: it has no preconditions.
        self.0 == unsafe { libc::pthread_self() }
    }

    /// Waits for it to end.
    pub fn join(self) {
        // SAFETY: the thread is joinable, and this consumes its only handle.
        unsafe { libc::pthread_join(self.0, ptr::null_mut()) };
    }
}

/// Starts a thread with asynchronous signals blocked, so that the program's handlers never run on it.
///
/// A thread of the standard library would not do. It takes the loader's lock as it starts, so a
/// collection in a library's constructor could never join it.
pub fn spawn<F: FnOnce() + Send + 'static>(name: &'static CStr, body: F) -> io::Result<Spawned> {
    extern "C" fn run<F: FnOnce()>(launch: *mut c_void) -> *mut c_void {
        // SAFETY: `spawn` gave this thread the box. The name is a C string.
        let body = unsafe {
            let (name, body) = *Box::from_raw(launch.cast::<(&CStr, F)>());
            libc::prctl(libc::PR_SET_NAME, name.as_ptr());
            body
        };
        fatal::abort_on_panic("the work of a collector thread", body);
        ptr::null_mut()
    }

    if faults::is_refused(Call::Thread) {
        return Err(io::Error::from_raw_os_error(libc::EAGAIN));
    }
    let launch = Box::into_raw(Box::new((name, body)));
    let (mut blocked, mut previous) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    let (mut attributes, mut id) = (MaybeUninit::uninit(), 0);
    // SAFETY: each place is initialised by a call before any other reads it, and the box is taken back
    // only if no thread got it.
    unsafe {
        libc::sigfillset(blocked.as_mut_ptr());
        for fault in [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT] {
            libc::sigdelset(blocked.as_mut_ptr(), fault);
        }
        libc::pthread_attr_init(attributes.as_mut_ptr());
        libc::pthread_attr_setstacksize(attributes.as_mut_ptr(), STACK_BYTES);
        libc::pthread_sigmask(libc::SIG_BLOCK, blocked.as_ptr(), previous.as_mut_ptr());
        let error = libc::pthread_create(&mut id, attributes.as_ptr(), run::<F>, launch.cast());
        libc::pthread_sigmask(libc::SIG_SETMASK, previous.as_ptr(), ptr::null_mut());
        libc::pthread_attr_destroy(attributes.as_mut_ptr());
        if error != 0 {
            drop(Box::from_raw(launch));
            return Err(io::Error::from_raw_os_error(error));
        }
    }
    Ok(Spawned(id))
}

/// The kernel's id for the calling thread, and its name.
pub fn identify_thread() -> (u32, std::sync::Arc<str>) {
    let mut name = [0_u8; 16];
    // SAFETY: the kernel writes at most 16 bytes, ending in a zero.
    let id = unsafe {
        libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr());
        libc::gettid()
    };
    let (thread, short) = (std::thread::current(), CStr::from_bytes_until_nul(&name).unwrap_or_default());
    (id as u32, thread.name().unwrap_or(&short.to_string_lossy()).into())
}
