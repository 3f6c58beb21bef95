//! macOS.

use std::io;

use crate::memory::{Addr, Bytes, Span};
use crate::os::unix::{READ_WRITE, map_zeros};
pub(in crate::os) use crate::os::unix::{commit_held, decommit_held, hold, map, unmap};
pub use crate::os::unix::{machine_memory, page_size};

/// # Safety
/// The pages must be the caller's, and nothing may rely on what they hold.
pub(crate) unsafe fn discard(pages: Span) -> io::Result<()> {
    // SAFETY: the caller gives them up. New pages replace the old in one step; no `madvise` here gives zeros.
    unsafe { map_zeros(pages.start, pages.size(), READ_WRITE, libc::MAP_FIXED) }.map(drop)
}

/// Whether the program is setuid or setgid.
pub(in crate::os) fn is_privileged() -> bool {
    // SAFETY: it has no preconditions.
    unsafe { libc::issetugid() != 0 }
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
