//! A thread's supply of cells of one kind and class.
//!
//! Its thread uses it without the lock, and may be stopped for a collection between any two
//! instructions. That is safe because:
//!
//! 1. Only a slab's owner sets its allocated bits, and the slab stays its own across a collection. So a
//!    cell that the owner saw free stays free.
//! 2. A collection keeps the cells from `cursor` to `end`, and does not scan them.
//! 3. A new run is published before its bits are set, and is empty while it is half written.
//! 4. An object that has left the run is in a register, which is a root.

use std::ops::Range;
use std::sync::atomic::compiler_fence;

use gleaner_core::memory::{Addr, Bytes, Span};
use gleaner_core::sync::Ordering::{Acquire, Relaxed, Release, SeqCst};
use gleaner_core::sync::{AtomicU32, AtomicUsize, fence};

use crate::block::{Class, SlabId, Space, Status};

/// Relaxed, unless stated: one thread writes a run, and the collector reads it after stopping that thread.
#[repr(align(32))]
pub(crate) struct Run {
    cursor: AtomicUsize,
    end: AtomicUsize,
    /// Zero if it owns none.
    slab: AtomicU32,
    /// The cell of the slab at which to look for the next run.
    next: AtomicU32,
}

/// Keeps the compiler from moving memory accesses across a point at which a signal may arrive. No
/// weaker ordering covers both loads and stores in both directions, and it costs no instruction.
#[inline(always)]
pub(crate) fn in_order() {
    compiler_fence(SeqCst);
}

impl Run {
    /// The run that owns a slab.
    #[inline]
    pub(crate) fn owner_of(space: &Space, id: SlabId) -> Option<&'static Self> {
        // SAFETY: the word is zero or the address of a run, and runs are never unmapped.
        unsafe { Addr::exposed(space.slab(id).owner.load(Relaxed)).as_ptr::<Self>().as_ref() }
    }

    #[inline(always)]
    pub(crate) fn bump(&self, cell: Bytes) -> Option<Addr> {
        let start = self.cursor.load(Relaxed);
        let next = start + cell.get();
        if next > self.end.load(Relaxed) {
            std::hint::cold_path();
            return None;
        }
        self.cursor.store(next, Relaxed);
        in_order();
        Some(Addr::exposed(start))
    }

    /// Hands out the cells below `cursor`.
    #[inline]
    pub(crate) fn advance_to(&self, cursor: Addr) {
        in_order();
        self.cursor.store(cursor.bits(), Relaxed);
        in_order();
    }

    /// The cells that have not been handed out. From another thread, they were so at some point in the call.
    #[inline]
    pub(crate) fn unused(&self) -> Span {
        loop {
            // Acquire pairs with the Releases in `renew`: between two equal cursors, `end` is that run's or zero.
            let (cursor, end) = (self.cursor.load(Acquire), self.end.load(Acquire));
            if self.cursor.load(Relaxed) == cursor {
                return Span { start: Addr::exposed(cursor), end: Addr::exposed(end.max(cursor)) };
            }
        }
    }

    pub(crate) fn unused_bits(&self, space: &Space) -> Range<usize> {
        let (unused, id) = (self.unused(), SlabId(self.slab.load(Relaxed)));
        let Some(class) = space.slab(id).class().filter(|_| !unused.is_empty()) else { return 0..0 };
        let bit = |address: Addr| id.first_bit() + class.cells_in(address - space.start_of(id));
        bit(unused.start)..bit(unused.end)
    }

    /// Moves on to the slab's next free cells, at most `most` of them, and returns them uncleared.
    #[inline]
    pub(crate) fn renew(&self, space: &Space, class: Class, most: usize) -> Option<Span> {
        let id = SlabId(self.slab.load(Relaxed));
        if id.0 == 0 {
            return None;
        }
        let (first, last) = (id.first_bit(), id.first_bit() + class.cells());
        let next = first + self.next.load(Relaxed) as usize;
        // Cells behind us may have been freed since we passed.
        let from =
            space.allocated.first_clear(next..last).or_else(|| space.allocated.first_clear(first..next))?;
        let limit = last.min(from + most);
        let to = space.allocated.first_set(from + 1..limit).unwrap_or(limit);
        // Pairs with the Release fence of whoever freed the cells: its accesses come before ours.
        fence(Acquire);
        let cells = Span::new(space.start_of(id) + class.cell() * (from - first), class.cell() * (to - from));
        self.next.store((to - first) as u32, Relaxed);
        self.end.store(0, Relaxed);
        self.cursor.store(cells.start.bits(), Release);
        self.end.store(cells.end.bits(), Release);
        in_order();
        space.allocated.set_range::<true>(from..to);
        in_order();
        Some(cells)
    }

    /// Takes a slab. The caller holds the lock, and the run owns none.
    pub(crate) fn adopt(&'static self, space: &Space, id: SlabId) {
        space.slab(id).set(Status::Owned);
        space.slab(id).owner.store(std::ptr::from_ref(self).expose_provenance(), Relaxed);
        self.slab.store(id.0, Relaxed);
        self.next.store(0, Relaxed);
    }

    /// Gives up the slab, and frees the unused cells. The caller holds the lock, and is the run's thread
    /// or outlived it.
    pub(crate) fn retire(&self, space: &Space) -> Option<SlabId> {
        let id = Some(SlabId(self.slab.load(Relaxed))).filter(|id| id.0 != 0)?;
        space.allocated.clear_range::<true>(self.unused_bits(space));
        self.end.store(0, Relaxed);
        self.slab.store(0, Relaxed);
        space.slab(id).owner.store(0, Relaxed);
        space.slab(id).set(Status::Full);
        Some(id)
    }
}
