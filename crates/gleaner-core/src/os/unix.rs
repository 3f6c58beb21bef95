//! What Linux and macOS have in common.

use std::{io, ptr};

use crate::memory::{Addr, Bytes, Span};

/// The size of an ordinary page.
pub fn page_size() -> Bytes {
    // SAFETY: `sysconf` has no preconditions.
    Bytes::new(unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize)
}

/// The machine's memory.
pub fn machine_memory() -> Bytes {
    // SAFETY: `sysconf` has no preconditions.
    page_size() * unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) } as usize
}

/// The limit on the process's address space (`ulimit -v`), if there is one.
pub fn address_space_limit() -> Option<Bytes> {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: `limit` is a valid place for the result.
    unsafe { libc::getrlimit(libc::RLIMIT_AS, &mut limit) };
    (limit.rlim_cur != libc::RLIM_INFINITY).then(|| Bytes::new(limit.rlim_cur as usize))
}

pub(super) const PRIVATE_ZEROS: i32 = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
pub(super) const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;

/// Maps whole pages at a multiple of `alignment`, which is a multiple of the page size.
pub(super) fn map(size: Bytes, alignment: Bytes) -> io::Result<Addr> {
    let padded = size + alignment - page_size();
    // SAFETY: the kernel picks an unused address, so no existing memory changes.
    let first = unsafe { libc::mmap(ptr::null_mut(), padded.get(), READ_WRITE, PRIVATE_ZEROS, -1, 0) };
    if first == libc::MAP_FAILED {
        return Err(io::Error::last_os_error());
    }
    let whole = Span::new(Addr::new(first), padded);
    let start = whole.start.round_up(alignment);
    for padding in [Span { end: start, ..whole }, Span { start: start + size, ..whole }] {
        if !padding.is_empty() {
            // SAFETY: it was just mapped, and is not handed out.
            unsafe { unmap(padding) };
        }
    }
    Ok(start)
}

/// # Safety
/// The pages must come from `map`, and not be used again.
pub(super) unsafe fn unmap(pages: Span) {
    // SAFETY: the caller's promise.
    unsafe { libc::munmap(pages.start.as_ptr(), pages.size().get()) };
}

/// Forks, and returns the child's id, or 0 in the child.
///
/// # Safety
/// The child must not use what another thread was changing.
pub unsafe fn fork() -> io::Result<u32> {
    // SAFETY: the caller's promise.
    u32::try_from(unsafe { libc::fork() }).map_err(|_| io::Error::last_os_error())
}
