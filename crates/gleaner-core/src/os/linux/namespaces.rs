//! The two system calls that Linux refuses a process for having threads.

use std::ffi::{c_int, c_long};
use std::io;

/// Defines `unshare` and `setns` in place of the C library's. Each makes the same system call, and if the
/// kernel refuses it while the shared pool has threads, ends those and tries once more.
///
/// The program cannot know that our threads exist, and the kernel gives no notice of these calls, so there
/// is no other place to step aside.
#[macro_export]
macro_rules! step_aside_for_namespaces {
    () => {
        #[unsafe(no_mangle)]
        extern "C" fn unshare(flags: std::ffi::c_int) -> std::ffi::c_int {
            $crate::os::unshare(flags)
        }

        #[unsafe(no_mangle)]
        extern "C" fn setns(descriptor: std::ffi::c_int, kind: std::ffi::c_int) -> std::ffi::c_int {
            $crate::os::setns(descriptor, kind)
        }
    };
}

/// `unshare(2)`, as if the shared pool had no threads.
pub fn unshare(flags: c_int) -> c_int {
    // SAFETY: it takes no pointer, and is the call that the program asked for.
    alone_if_need_be(|| unsafe { libc::syscall(libc::SYS_unshare, c_long::from(flags)) })
}

/// `setns(2)`, as if the shared pool had no threads.
pub fn setns(descriptor: c_int, kind: c_int) -> c_int {
    // SAFETY: it takes no pointer, and is the call that the program asked for.
    alone_if_need_be(|| unsafe {
        libc::syscall(libc::SYS_setns, c_long::from(descriptor), c_long::from(kind))
    })
}

fn alone_if_need_be(call: impl Fn() -> c_long) -> c_int {
    let attempt = || (call() as c_int, io::Error::last_os_error().raw_os_error().unwrap_or(0));
    let (mut status, mut error) = attempt();
    if status != 0 && [libc::EINVAL, libc::EUSERS].contains(&error) {
        (status, error) = crate::pool::without_shared_threads(attempt).unwrap_or((status, error));
        // SAFETY: the location is the calling thread's own.
        unsafe { *libc::__errno_location() = error };
    }
    status
}
