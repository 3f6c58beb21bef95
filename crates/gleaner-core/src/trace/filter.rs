//! Telling, where a slot is found, whether the collector has any use for it.
//!
//! A young pause cares only for the few slots that refer to young objects. A runtime that tests each
//! slot as it walks a big vector spends about a nanosecond on the others, and never buffers them.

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
// SAFETY: as for `Send`.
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

    /// If so, a root that was not admitted in one such pause may be left out of the later ones, for as
    /// long as it does not change.
    #[inline(always)]
    pub fn is_young_only(&self) -> bool {
        self.is_young_only
    }

    /// Whether a slot that refers to `address` must be reported.
    #[inline(always)]
    pub fn admits(&self, address: usize) -> bool {
        let offset = address.wrapping_sub(self.start);
        // SAFETY: the mask keeps the index inside the table, which is alive by the promise of `new`.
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
