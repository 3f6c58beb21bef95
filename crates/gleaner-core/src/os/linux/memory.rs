//! Telling the kernel how mapped memory is used.

use std::ops::Range;

use crate::memory::{Bytes, Span};
use crate::os::Mapping;
use crate::os::unix::READ_WRITE;
pub(in crate::os) use crate::os::unix::{map, unmap};

/// # Safety
/// The effect of `advice` on the pages must be acceptable.
unsafe fn advise(pages: Span, advice: i32) {
    // SAFETY: the caller's promise.
    unsafe { libc::madvise(pages.start.as_ptr(), pages.size().get(), advice) };
}

pub(in crate::os) fn use_huge_pages(pages: Span, wanted: bool) {
    // SAFETY: this advice does not change what the memory holds.
    unsafe { advise(pages, if wanted { libc::MADV_HUGEPAGE } else { libc::MADV_NOHUGEPAGE }) }
}

/// # Safety
/// The pages must come from `map`, and nothing may rely on what they hold.
pub(in crate::os) unsafe fn discard(pages: Span) {
    // SAFETY: the caller's promise. `MADV_FREE` would leave the pages resident.
    unsafe { advise(pages, libc::MADV_DONTNEED) }
}

impl Mapping {
    /// Has core dumps include these offsets, or leave them out.
    pub fn include_in_dumps(&self, offsets: Range<Bytes>, wanted: bool) {
        let advice = if wanted { libc::MADV_DODUMP } else { libc::MADV_DONTDUMP };
        // SAFETY: this advice does not change what the memory holds.
        self.whole_pages(offsets).inspect(|&pages| unsafe { advise(pages, advice) });
    }

    /// Lets code in the mapping run, and says whether the system allowed it.
    pub fn make_executable(&self) -> bool {
        // SAFETY: this value owns the range, which stays readable and writable.
        unsafe { libc::mprotect(self.start().as_ptr(), self.size().get(), READ_WRITE | libc::PROT_EXEC) == 0 }
    }
}
