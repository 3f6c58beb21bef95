//! Which memory gets huge pages, and which large objects go straight back to the system.
//!
//! A huge page is resident as soon as any byte of it is written. That costs nothing where the heap clears or fills
//! every byte, but a pointer-free buffer is often only begun. So a chunk gets huge pages only if nearly all the fresh
//! memory that went before it went to objects that are cleared or filled.

use gleaner_core::memory::{Bytes, CHUNK};

/// An object of this size gets fresh pages, and returns them when the program frees it.
const HUGE_OBJECT: Bytes = Bytes::mib(8);
/// An object of this size is often touched only here and there, even if it holds pointers.
const SPARSE_OBJECT: Bytes = Bytes::mib(64);
/// An object that is not cleared may leave pages untouched from this size on.
const SPARSE_BUFFER: Bytes = Bytes::kib(8);
/// Huge pages stop once more than one part in this many of fresh memory may stay untouched.
const SPARSE_WEIGHT: usize = 8;

/// Whether much of an object of this size may never be touched.
pub(super) fn may_be_sparse(size: Bytes, is_cleared: bool) -> bool {
    size >= if is_cleared { SPARSE_OBJECT } else { SPARSE_BUFFER }
}

#[derive(Debug, Default)]
pub(super) struct Pages {
    /// The fresh memory that has lately gone to dense objects, less a multiple of that for sparse ones.
    dense: Bytes,
    /// The size of the last object that went straight back.
    returned: Bytes,
    /// Up to this size the program has been seen to ask again for what it gave up.
    reused: Bytes,
}

impl Pages {
    /// Notes that a heap of `heap` bytes takes `size` of fresh memory, and says whether huge pages suit it.
    pub(super) fn take_fresh(&mut self, size: Bytes, is_sparse: bool, heap: Bytes) -> bool {
        // Each switch between huge and small pages splits a mapping, and a process may have only so many mappings.
        let enough = CHUNK.max(heap / 256);
        self.dense = match is_sparse {
            true => self.dense.saturating_sub(size * SPARSE_WEIGHT),
            false => (self.dense + size).min(enough * 2),
        };
        !is_sparse && self.dense >= enough
    }

    /// Notes a request for a large object.
    pub(super) fn request(&mut self, size: Bytes) {
        if size >= HUGE_OBJECT && size <= self.returned * 2 {
            self.reused = self.reused.max(self.returned * 2);
        }
    }

    /// Whether used memory of this size should go back to the system now, rather than be kept or zeroed.
    pub(super) fn returns(&mut self, size: Bytes) -> bool {
        let returns = size >= HUGE_OBJECT && size > self.reused;
        if returns {
            self.returned = size;
        }
        returns
    }

    /// Forgets what the program reused, when the heap has shrunk.
    pub(super) fn forget_reuse(&mut self) {
        (self.returned, self.reused) = (Bytes::ZERO, Bytes::ZERO);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_goes_back_until_the_program_has_asked_for_it_again() {
        let mut pages = Pages::default();
        let mut use_once = |mib| {
            pages.request(Bytes::mib(mib));
            pages.returns(Bytes::mib(mib))
        };
        assert_eq!([1, 10, 10, 12, 100].map(&mut use_once), [false, true, false, false, true]);
    }
}
