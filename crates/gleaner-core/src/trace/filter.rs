//! A quick test of whether a trace needs a slot, for the runtime to make before it reports that slot.
//!
//! A young pause needs only the few slots that refer to young objects. A runtime that walks a big vector can test each
//! slot as it goes, which is much cheaper than buffering them all for the collector to reject.

use std::ops::Range;

use crate::sync::{AtomicU8, Ordering::Relaxed};

/// The addresses that a trace cares about: those whose entry in a table has any of some bits.
#[derive(Clone, Copy, Debug)]
pub struct Filter {
    start: usize,
    size: usize,
    table: *const AtomicU8,
    /// The table's length, a power of two, less one.
    index_mask: usize,
    shift: u32,
    bits: u8,
    is_young_only: bool,
}

// SAFETY: it only reads a table of atomics, which outlives it.
unsafe impl Send for Filter {}
// SAFETY: no method changes the filter, and the table is read only with atomic loads.
unsafe impl Sync for Filter {}

impl Filter {
    /// Admits the `addresses` whose entry has any of `bits`. Each entry covers `1 << shift` bytes.
    ///
    /// # Safety
    /// `table` must outlive every use of the filter and its copies.
    pub unsafe fn new(addresses: Range<usize>, table: &[AtomicU8], shift: u32, bits: u8) -> Self {
        assert!(table.len().is_power_of_two());
        Self {
            start: addresses.start,
            size: addresses.len(),
            table: table.as_ptr(),
            index_mask: table.len() - 1,
            shift,
            bits,
            is_young_only: false,
        }
    }

    /// Says that the filter admits every young object, and that no other object will move or be freed.
    #[must_use]
    pub fn young_only(self) -> Self {
        Self { is_young_only: true, ..self }
    }

    /// Whether the filter is [`young_only`](Self::young_only). If so, a root that it rejects may be left out of later
    /// pauses with such a filter too, for as long as that root does not change.
    #[inline(always)]
    pub fn is_young_only(&self) -> bool {
        self.is_young_only
    }

    /// Whether a slot that refers to `address` must be reported.
    #[inline(always)]
    pub fn admits(&self, address: usize) -> bool {
        let offset = address.wrapping_sub(self.start);
        // SAFETY: the mask keeps the index inside the table, and `new` requires the table to outlive the filter.
        let entry = unsafe { &*self.table.add(offset >> self.shift & self.index_mask) };
        // Relaxed: an entry changes only before any object that it covers is published.
        entry.load(Relaxed) & self.bits != 0 && offset < self.size
    }
}

impl Default for Filter {
    /// Admits every address.
    #[inline]
    fn default() -> Self {
        static ONLY_ENTRY: [AtomicU8; 1] = [AtomicU8::new(1)];
        // SAFETY: the table is static.
        unsafe { Self::new(0..usize::MAX, &ONLY_ENTRY, 0, 1) }
    }
}
