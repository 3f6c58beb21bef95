//! macOS.

use std::io;

use crate::fatal;
use crate::memory::{Addr, Bytes, Span};
use crate::os::unix::{PRIVATE_ZEROS, READ_WRITE};
pub use crate::os::unix::{address_space_limit, machine_memory as memory_limit, page_size};
pub(in crate::os) use crate::os::unix::{map, unmap};

/// # Safety
/// The pages must come from `map`, and nothing may rely on what they hold.
pub(in crate::os) unsafe fn discard(pages: Span) {
    let (start, size) = (pages.start.as_ptr(), pages.size().get());
    // SAFETY: the caller's promise. New pages replace the old in one step; no `madvise` here gives zeros.
    if unsafe { libc::mmap(start, size, READ_WRITE, PRIVATE_ZEROS | libc::MAP_FIXED, -1, 0) } != start {
        let error = io::Error::last_os_error();
        fatal::abort(format_args!("the system refused to renew {} of the heap ({error})", pages.size()));
    }
}

/// The stack that the calling thread was born with.
pub fn own_stack() -> Option<Span> {
    // SAFETY: the thread exists.
    let (end, size) = unsafe {
        let thread = libc::pthread_self();
        (libc::pthread_get_stackaddr_np(thread), libc::pthread_get_stacksize_np(thread))
    };
    Some(Span::new(Addr::new(end.wrapping_byte_sub(size)), Bytes::new(size)))
}

pub(super) fn thread_id() -> u32 {
    let mut id = 0;
    // SAFETY: the thread exists, and `id` is a valid place for the result.
    unsafe { libc::pthread_threadid_np(libc::pthread_self(), &mut id) };
    id as u32
}
