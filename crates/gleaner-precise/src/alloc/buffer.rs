//! A private allocation buffer: a mutator's TLAB, or the buffer into which a worker copies.
//!
//! An old buffer takes a range of an old region, which nobody else searches, and fills one hole of it at a time. The
//! whole hole is made valid when it is taken, so placing an object costs no more than in a young buffer.

use gleaner_core::memory::{Addr, Bytes, Span};
use gleaner_core::os::prefetch;

use super::Space;
use super::old::next_hole;
use crate::object::fill;
use crate::region::Memory;

/// A larger object gets old space of its own. Looking for a hole for it would make the buffer skip many small ones.
const LARGEST_IN_HOLES: Bytes = Bytes::new(512);

/// What a buffer asks [`Space::take`] for.
#[derive(Clone, Copy)]
pub(crate) enum Want {
    Young {
        least: Bytes,
        most: Bytes,
    },
    /// Up to this much of an old region, to search for holes.
    OldRange(Bytes),
    /// Exactly this much old space, already valid.
    Old(Bytes),
}

impl Want {
    /// The same request, for no more than `size`. The object that it is for must fit in that.
    pub(crate) fn at_most(self, size: Bytes) -> Self {
        match self {
            Self::Young { least, most } => Self::Young { least, most: most.min(size) },
            Self::OldRange(most) => Self::OldRange(most.min(size)),
            Self::Old(_) => self,
        }
    }
}

#[derive(Default)]
pub(crate) struct Buffer {
    pub(crate) free: Span,
    /// The part of an old buffer's range that it has not searched.
    range: Span,
    is_old: bool,
    /// Counts refills, and is halved when the buffer is retired. It sets the size of the next refill.
    refills: u32,
    /// What was left unused at the ends.
    pub(crate) waste: Bytes,
}

impl Buffer {
    pub(crate) fn new(is_old: bool) -> Self {
        Self { is_old, ..Self::default() }
    }

    pub(crate) fn is_old(&self) -> bool {
        self.is_old
    }

    /// Room for a small object that does not fit in `free`.
    #[inline]
    pub(crate) fn refill_and_allocate(
        &mut self,
        memory: &Memory,
        size: Bytes,
        mut take: impl FnMut(Want) -> Option<Span>,
    ) -> Option<Addr> {
        let usual = memory.geometry.buffer();
        if self.is_old && size > LARGEST_IN_HOLES {
            return take(Want::Old(size)).map(|exact| exact.start);
        } else if self.is_old {
            let hole = loop {
                match next_hole(memory, &mut self.range, size) {
                    Some(hole) => break hole,
                    None => {
                        self.close();
                        self.range = take(Want::OldRange((self.next_size(usual) * 2).max(size)))?;
                    }
                }
            };
            self.close();
            place_old(memory, hole);
            prefetch_beyond(hole);
            self.free = hole;
        } else if size > (usual / 8).max(LARGEST_IN_HOLES) {
            return take(Want::Young { least: size, most: size }).map(|exact| exact.start);
        } else {
            let fresh = take(Want::Young { least: size, most: self.next_size(usual).max(size) })?;
            self.close();
            self.free = fresh;
        }
        self.free.bump(size)
    }

    /// Takes back the allocation just made, and says whether the space can be used again.
    pub(crate) fn undo(&mut self, last: Span) -> bool {
        // A larger one may have come from elsewhere, even if it happens to end where `free` starts.
        let reusable = last.size() <= LARGEST_IN_HOLES;
        if reusable {
            debug_assert_eq!(last.end, self.free.start);
            self.free.start = last.start;
        } else {
            // SAFETY: the allocation is ours and was never published.
            unsafe { fill(last) };
        }
        reusable
    }

    /// Gives back what is unused, and leaves the space that it came from parsable.
    pub(crate) fn retire(&mut self, memory: &Memory, space: &mut Space) {
        let unused = std::mem::take(&mut self.free);
        self.refills /= 2;
        if !self.is_old {
            self.waste += space.return_young(unused);
            return;
        }
        let mut range = std::mem::take(&mut self.range);
        if !unused.is_empty() {
            debug_assert_eq!(unused.end, range.start);
            memory.make_hole(unused);
            if memory.is_marking() {
                memory.remove_live(memory.map.region_of(unused.start), unused.size());
            }
            range.start = unused.start;
        }
        space.old.give_back(memory, range);
    }

    /// A buffer starts small and doubles up to `usual`, so that many threads that allocate little do not
    /// use up the budget with space that they never touch.
    fn next_size(&mut self, usual: Bytes) -> Bytes {
        const DOUBLINGS: u32 = 4;
        self.refills = (self.refills + 1).min(DOUBLINGS * 2);
        (usual / (1 << DOUBLINGS.saturating_sub(self.refills))).max(LARGEST_IN_HOLES)
    }

    #[inline]
    fn close(&mut self) {
        let rest = std::mem::take(&mut self.free);
        self.waste += rest.size();
        // SAFETY: the rest of the buffer is ours.
        unsafe { fill(rest) };
    }
}

/// Holes are seldom in the cache, and are too short for the processor to see a stream in them. So taking a hole
/// prefetches as much memory as it has, a little further on, where the next holes will be.
#[inline]
fn prefetch_beyond(hole: Span) {
    const DISTANCE: Bytes = Bytes::kib(2);
    const LINE: Bytes = Bytes::new(64);
    let lines = (hole.size().get() / LINE.get() + 2).min(64);
    (0..lines).for_each(|line| prefetch(hole.start + DISTANCE + LINE * line));
}

/// Makes a span of one small region old, and live if marking is under way.
#[inline]
pub(crate) fn place_old(memory: &Memory, span: Span) {
    memory.make_old(span);
    if memory.is_marking() {
        memory.add_live(memory.map.region_of(span.start), span.size());
    }
}
