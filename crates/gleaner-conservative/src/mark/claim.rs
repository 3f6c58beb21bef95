//! Which worker scans an object.
//!
//! An atomic update for each mark would be a large part of the cost of marking. So there are two *sides*: the
//! collecting thread alone writes the `unreached` bitmap, and its helpers write `helped`. The two are merged when the
//! helpers leave. Helpers need atomics only if there are several of them. Both sides may scan the same object, which
//! does no harm, but at least one of them must.

use gleaner_core::sync::Ordering::{AcqRel, Relaxed};
use gleaner_core::sync::{AtomicU64, fence};

/// Who is marking, as a constant parameter.
pub(super) mod role {
    /// The collecting thread, with no helper running and nothing in `helped`.
    pub(crate) const ALONE: u8 = 0;
    /// The collecting thread.
    pub(crate) const LEADER: u8 = 1;
    pub(crate) const HELPER: u8 = 2;
    /// Added to either of those, for a worker that does not read the other side's marks.
    pub(crate) const UNCHECKED: u8 = 4;
}
use role::{HELPER, LEADER};

/// Who is to scan an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Claim {
    Won,
    OtherHelper,
    OtherSide,
}

/// One cell's bit in the two bitmaps. Relaxed: it only decides who scans the object, which was written before
/// the world stopped.
#[derive(Clone, Copy)]
pub(super) struct MarkBit<'a> {
    unreached: &'a AtomicU64,
    helped: &'a AtomicU64,
    /// The word of this worker's side.
    own: u64,
    mask: u64,
}

impl<'a> MarkBit<'a> {
    #[inline(always)]
    pub(super) fn read<const ROLE: u8>(unreached: &'a AtomicU64, helped: &'a AtomicU64, bit: usize) -> Self {
        let own = if ROLE & HELPER != 0 { helped.load(Relaxed) } else { unreached.load(Relaxed) };
        Self { unreached, helped, own, mask: 1 << bit }
    }

    /// Whether the cell holds an object that this side has not marked.
    #[inline(always)]
    pub(super) fn is_new<const ROLE: u8>(self) -> bool {
        (self.own & self.mask == 0) == (ROLE & HELPER != 0)
    }

    /// Marks a new object on this side.
    #[inline(always)]
    pub(super) fn claim<const ROLE: u8>(self, has_many_helpers: bool) -> Claim {
        let Self { unreached, helped, own, mask } = self;
        let is_taken = ROLE == LEADER && helped.load(Relaxed) & mask != 0
            || ROLE == HELPER && unreached.load(Relaxed) & mask == 0;
        if is_taken {
            // Pairs with the same fence on the other side. Each looks before it marks, so they cannot both
            // see the other's mark and leave the object unscanned.
            fence(AcqRel);
        }
        if ROLE & HELPER == 0 {
            unreached.store(own & !mask, Relaxed);
        } else if !has_many_helpers {
            helped.store(own | mask, Relaxed);
        } else if helped.fetch_or(mask, Relaxed) & mask != 0 {
            return Claim::OtherHelper;
        }
        if is_taken { Claim::OtherSide } else { Claim::Won }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    const WORDS: usize = 1 << 16;

    /// Claims every bit in order, and returns those that were won.
    fn race<const ROLE: u8>(words: &[[AtomicU64; 2]], start: &Barrier) -> Vec<u64> {
        let wins = |[unreached, helped]: &[AtomicU64; 2], bit| {
            let bit = MarkBit::read::<ROLE>(unreached, helped, bit);
            bit.is_new::<ROLE>() && bit.claim::<ROLE>(false) == Claim::Won
        };
        let mut won = Vec::new();
        for some in words.chunks(WORDS / 64) {
            start.wait();
            won.extend(
                some.iter().map(|pair| (0..64).map(|bit| u64::from(wins(pair, bit)) << bit).sum::<u64>()),
            );
        }
        won
    }

    #[test]
    fn an_object_that_both_sides_reach_at_once_is_scanned() {
        let words = Vec::from_iter((0..WORDS).map(|_| [AtomicU64::new(u64::MAX), AtomicU64::new(0)]));
        let start = Barrier::new(2);
        let (leader, helper) = std::thread::scope(|scope| {
            let helper = scope.spawn(|| race::<HELPER>(&words, &start));
            (race::<LEADER>(&words, &start), helper.join().expect("it does not panic"))
        });
        assert!(leader.iter().zip(&helper).all(|(leader, helper)| leader | helper == u64::MAX));
    }
}
