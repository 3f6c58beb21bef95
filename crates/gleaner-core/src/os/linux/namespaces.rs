//! The two system calls that Linux refuses a process for having threads.
//!
//! `unshare` and `setns` are defined here in place of the C library's. Each makes the same system call, and if the
//! kernel refuses it while we have threads, ends those and tries once more. The program cannot know that our threads
//! exist, and the kernel gives no notice of these calls, so there is no other place to step aside.

use std::ffi::{c_int, c_long, c_void};
use std::io;
use std::mem::MaybeUninit;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Makes the system call, and returns its result and `errno`.
pub type Attempt<'a> = &'a dyn Fn() -> (c_int, c_int);
/// Makes an attempt while some threads are gone, if there were any.
type Aside = fn(Attempt<'_>) -> Option<(c_int, c_int)>;

static OTHER_THREADS: OnceLock<Aside> = OnceLock::new();

/// Has `aside` deal with threads of ours that are not the shared pool's. Only the first call counts.
pub fn step_aside_with(aside: Aside) {
    _ = OTHER_THREADS.set(aside);
}

/// Whether the program's calls come here, so that our threads cannot make them fail. They do not if the loader finds
/// the C library first, as it does when only another library needs ours. It is looked up when this one is loaded, since
/// that takes the loader's lock.
pub fn can_hide_threads() -> bool {
    IS_FOUND_FIRST.load(Relaxed)
}

/// Relaxed: it is set before the program runs.
static IS_FOUND_FIRST: AtomicBool = AtomicBool::new(false);

/// Finds out what [`can_hide_threads`] says.
pub(super) fn look_up_namespace_calls() {
    let object_of = |address: *const c_void| {
        let mut found = MaybeUninit::<libc::Dl_info>::zeroed();
        // SAFETY: `dladdr` only looks the address up, and zeros are valid if it finds nothing.
        unsafe {
            libc::dladdr(address, found.as_mut_ptr());
            found.assume_init().dli_fbase
        }
    };
    // SAFETY: the name is a C string. In a static program nothing is found, here or for our own address.
    let first = unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"unshare".as_ptr()) };
    IS_FOUND_FIRST.store(object_of(first) == object_of(std::ptr::from_ref(&IS_FOUND_FIRST).cast()), Relaxed);
}

#[unsafe(no_mangle)]
extern "C" fn unshare(flags: c_int) -> c_int {
    // SAFETY: it takes no pointer, and is the call that the program asked for.
    alone_if_need_be(|| unsafe { libc::syscall(libc::SYS_unshare, c_long::from(flags)) })
}

#[unsafe(no_mangle)]
extern "C" fn setns(descriptor: c_int, kind: c_int) -> c_int {
    // SAFETY: it takes no pointer, and is the call that the program asked for.
    alone_if_need_be(|| unsafe {
        libc::syscall(libc::SYS_setns, c_long::from(descriptor), c_long::from(kind))
    })
}

fn alone_if_need_be(call: impl Fn() -> c_long) -> c_int {
    let attempt = || (call() as c_int, io::Error::last_os_error().raw_os_error().unwrap_or(0));
    let (mut status, mut error) = attempt();
    if status != 0 && [libc::EINVAL, libc::EUSERS].contains(&error) {
        let without_pool = || crate::pool::without_shared_threads(attempt);
        let alone = OTHER_THREADS.get().and_then(|aside| aside(&|| without_pool().unwrap_or_else(attempt)));
        (status, error) = alone.or_else(without_pool).unwrap_or((status, error));
        super::set_errno(error);
    }
    status
}
