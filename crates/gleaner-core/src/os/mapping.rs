//! Private, zero-filled memory straight from the kernel. A page costs nothing until it is touched.

use std::ops::Range;
use std::{fmt, io, ptr};

use crate::faults::{self, Call};
use crate::memory::{Addr, Bytes};

/// The size and alignment of a transparent huge page.
pub const HUGE_PAGE: Bytes = Bytes::mib(2);

/// The size of an ordinary page.
pub fn page_size() -> Bytes {
    // SAFETY: `sysconf` has no preconditions.
    Bytes::new(unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize)
}

/// The kernel refused a mapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MapError {
    size: Bytes,
    errno: i32,
}

impl fmt::Display for MapError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The kind, unlike the error itself, is formatted without allocating.
        let reason = io::Error::from_raw_os_error(self.errno).kind();
        write!(f, "the system refused {} of address space ({reason})", self.size)
    }
}

impl std::error::Error for MapError {}

/// A range of readable and writable address space, unmapped when dropped.
#[derive(Debug)]
pub struct Mapping {
    start: Addr,
    size: Bytes,
}

impl Mapping {
    /// Maps at least `size` bytes, and at least a page.
    pub fn new(size: Bytes) -> Result<Self, MapError> {
        let size = size.max(Bytes::new(1)).round_up(page_size());
        if faults::is_refused(Call::Mapping) {
            return Err(MapError { size, errno: libc::ENOMEM });
        }
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        let protection = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the kernel picks an unused address, so no existing memory changes.
        let start = unsafe { libc::mmap(ptr::null_mut(), size.get(), protection, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(MapError { size, errno: io::Error::last_os_error().raw_os_error().unwrap_or(0) });
        }
        // Runtimes keep references as plain integers, and turn them back into pointers.
        start.expose_provenance();
        Ok(Self { start: Addr::new(start), size })
    }

    /// Maps at least `size` bytes at a multiple of `alignment`, which is a multiple of the page size.
    pub fn aligned(size: Bytes, alignment: Bytes) -> Result<Self, MapError> {
        let size = size.round_up(page_size());
        let padded = Self::new(size + alignment)?;
        let start = padded.start.round_up(alignment);
        // Dropping these two unmaps the padding on each side.
        let _before = Self { start: padded.start, size: start - padded.start };
        let _after = Self { start: start + size, size: padded.start + padded.size - (start + size) };
        std::mem::forget(padded);
        Ok(Self { start, size })
    }

    /// The first byte.
    #[inline(always)]
    pub fn start(&self) -> Addr {
        self.start
    }

    /// The length, a multiple of the page size.
    #[inline(always)]
    pub fn size(&self) -> Bytes {
        self.size
    }

    /// Asks for huge pages at these offsets, or forbids them. A kernel without them ignores it.
    pub fn use_huge_pages(&self, offsets: Range<Bytes>, wanted: bool) {
        let advice = if wanted { libc::MADV_HUGEPAGE } else { libc::MADV_NOHUGEPAGE };
        // SAFETY: this advice does not change what the memory holds.
        unsafe { self.advise(offsets, advice) }
    }

    /// Has core dumps include these offsets, or leave them out.
    pub fn include_in_dumps(&self, offsets: Range<Bytes>, wanted: bool) {
        // SAFETY: this advice does not change what the memory holds.
        unsafe { self.advise(offsets, if wanted { libc::MADV_DODUMP } else { libc::MADV_DONTDUMP }) }
    }

    /// Lets code in the mapping run, and says whether the system allowed it.
    pub fn make_executable(&self) -> bool {
        let protection = libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC;
        // SAFETY: this value owns the range, which stays readable and writable.
        unsafe { libc::mprotect(self.start.as_ptr(), self.size.get(), protection) == 0 }
    }

    /// Backs these offsets with memory now, without changing what they hold, so that no thread faults on
    /// them later. `MADV_POPULATE_WRITE` would hold up every `mmap` in the process meanwhile.
    pub fn populate(&self, offsets: Range<Bytes>) {
        for offset in (offsets.start.get()..offsets.end.min(self.size).get()).step_by(page_size().get()) {
            // SAFETY: the byte is in this mapping.
            unsafe { super::processor::rewrite(self.start + Bytes::new(offset)) }
        }
    }

    /// Gives the whole pages at these offsets back to the system. They read as zeros afterwards.
    ///
    /// # Safety
    /// Nothing may rely on what those bytes hold.
    pub unsafe fn discard(&self, offsets: Range<Bytes>) {
        // SAFETY: the caller gives up the contents. `MADV_FREE` would leave the pages resident.
        unsafe { self.advise(offsets, libc::MADV_DONTNEED) }
    }

    /// # Safety
    /// The effect of `advice` on the whole pages at `offsets` must be acceptable.
    unsafe fn advise(&self, offsets: Range<Bytes>, advice: i32) {
        let page = page_size();
        let (from, to) = (offsets.start.round_up(page), offsets.end.min(self.size).round_down(page));
        if from < to {
            // SAFETY: the range lies in this mapping, and the caller accepts the effect.
            unsafe { libc::madvise((self.start + from).as_ptr(), (to - from).get(), advice) };
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if self.size > Bytes::ZERO {
            // SAFETY: this value owns the range, and nothing borrows from it any more.
            unsafe { libc::munmap(self.start.as_ptr(), self.size.get()) };
        }
    }
}
