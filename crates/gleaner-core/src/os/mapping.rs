//! Private, zero-filled memory straight from the kernel. A page costs nothing until it is touched.

use std::ops::Range;
use std::{fmt, io};

use super::page_size;
use super::system::memory;
use crate::faults::{self, Call};
use crate::memory::{Addr, Bytes, Span};

/// The size and alignment of a transparent huge page.
pub const HUGE_PAGE: Bytes = Bytes::mib(2);

/// The kernel refused a mapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MapError {
    size: Bytes,
    /// A kind, unlike an error, is formatted without allocating.
    reason: io::ErrorKind,
}

impl fmt::Display for MapError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the system refused {} of address space ({})", self.size, self.reason)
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
        Self::aligned(size, page_size())
    }

    /// The same, at a multiple of `alignment`, which is a multiple of the page size.
    pub fn aligned(size: Bytes, alignment: Bytes) -> Result<Self, MapError> {
        let size = size.max(Bytes::new(1)).round_up(page_size());
        if faults::is_refused(Call::Mapping) {
            return Err(MapError { size, reason: io::ErrorKind::OutOfMemory });
        }
        let start = memory::map(size, alignment).map_err(|error| MapError { size, reason: error.kind() })?;
        // Runtimes keep references as plain integers, and turn them back into pointers.
        start.as_ptr::<u8>().expose_provenance();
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

    /// Asks for huge pages at these offsets, or forbids them. A system without them ignores it.
    pub fn use_huge_pages(&self, offsets: Range<Bytes>, wanted: bool) {
        self.whole_pages(offsets).inspect(|&pages| memory::use_huge_pages(pages, wanted));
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
        // SAFETY: the pages are this mapping's, and the caller gives up their contents.
        self.whole_pages(offsets).inspect(|&pages| unsafe { memory::discard(pages) });
    }

    /// The whole pages of the mapping at these offsets, if there are any.
    pub(super) fn whole_pages(&self, offsets: Range<Bytes>) -> Option<Span> {
        let page = page_size();
        let (from, to) = (offsets.start.round_up(page), offsets.end.min(self.size).round_down(page));
        (from < to).then(|| Span { start: self.start + from, end: self.start + to })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this value owns the range, and nothing borrows from it any more.
        unsafe { memory::unmap(Span::new(self.start, self.size)) };
    }
}
