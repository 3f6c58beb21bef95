//! The free space in old regions.
//!
//! Holes are never listed: they are the runs of zeros in the valid bitmap. What is listed is the spans of regions
//! that are worth searching for holes, and each span has one searcher at a time. A fresh region is just a span with
//! one big hole. A *medium* object is one that is too big to take from an old buffer, but is not large.

use gleaner_core::memory::{Bytes, Span};
use gleaner_core::os;

use super::place_old;
use crate::region::{Attributes, Memory, RegionId, RegionPool, pages_within};

/// Taking a smaller hole costs more than it gives.
const SMALLEST_HOLE: Bytes = Bytes::new(48);
/// The regions searched for a medium object before it takes a fresh one.
const MEDIUM_TRIES: usize = 2;

/// The next hole in `span` with room for `size`. The span then starts after it.
#[inline]
pub(super) fn next_hole(memory: &Memory, span: &mut Span, size: Bytes) -> Option<Span> {
    if span.is_empty() {
        return None;
    }
    let (map, valid, words) = (memory.map, memory.valid(), size.max(SMALLEST_HOLE).words());
    let mut bits = map.bits(*span);
    while let Some(start) = valid.first_clear(bits.clone()) {
        bits.start = valid.first_set(start..bits.end).unwrap_or(bits.end);
        if bits.start - start >= words {
            span.start = map.address(bits.start);
            return Some(Span { start: map.address(start), end: span.start });
        }
    }
    span.start = span.end;
    None
}

fn free_in(memory: &Memory, span: Span) -> Bytes {
    span.size() - Bytes::WORD * memory.valid().count(memory.map.bits(span))
}

/// Which regions may have their holes discarded. What is not whole pages cannot be used afterwards.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Discard {
    /// Those whose free space is mostly whole pages.
    MostlyPages,
    AnyPages,
}

#[derive(Default)]
pub(crate) struct OldSpace {
    /// Whole regions, the next to use last.
    unsearched: Vec<Span>,
    /// Spans for small objects only, which take these first.
    leftovers: Vec<Span>,
    /// The hole that medium objects are filling, and what follows it in its span.
    medium_hole: Span,
    medium_rest: Span,
    /// The free bytes in all of those.
    holes: Bytes,
    /// The bytes in objects, and in holes that were passed over.
    used: Bytes,
}

impl OldSpace {
    pub(crate) fn holes(&self) -> Bytes {
        self.holes
    }

    pub(crate) fn used(&self) -> Bytes {
        self.used
    }

    /// Takes on a region that holds `live` bytes of valid objects. If pages of it are discarded, its holes
    /// are used only if the limit has plenty of room.
    pub(crate) fn add(&mut self, memory: &Memory, pool: &mut RegionPool, region: RegionId, live: Bytes) {
        let span = memory.map.span(region);
        self.used += live;
        if pool.discarded_in(span) > Bytes::ZERO {
            if pool.unused() < pool.limit() / 2 + pool.headroom() {
                return;
            }
            pool.restore(span);
        }
        if span.size() - live >= span.size() / 32 {
            self.holes += span.size() - live;
            self.unsearched.push(span);
        }
    }

    /// Counts the live bytes of a region whose holes are not to be filled, such as a candidate.
    pub(crate) fn withhold(&mut self, live: Bytes) {
        self.used += live;
    }

    pub(crate) fn remove_withheld(&mut self, live: Bytes) {
        self.used -= live;
    }

    /// Discards the holes of regions until the pool has `wanted` free.
    pub(super) fn discard_holes(
        &mut self,
        memory: &Memory,
        pool: &mut RegionPool,
        wanted: Bytes,
        which: Discard,
    ) {
        self.unsearched.retain(|&region| {
            if pool.free() >= wanted {
                return true;
            }
            let mut rest = region;
            let holes: Vec<Span> =
                std::iter::from_fn(|| next_hole(memory, &mut rest, os::page_size())).collect();
            let free = free_in(memory, region);
            let least = if which == Discard::MostlyPages { free / 4 * 3 } else { Bytes::ZERO };
            if holes.iter().map(|&hole| pages_within(hole).size()).sum::<Bytes>() > least {
                // SAFETY: they are holes, and no buffer is searching the region.
                holes.into_iter().for_each(|hole| unsafe { pool.discard(hole) });
            }
            let is_whole = pool.discarded_in(region) == Bytes::ZERO;
            self.holes -= if is_whole { Bytes::ZERO } else { free };
            is_whole
        });
    }

    /// A range for a buffer to search, and the free bytes in it.
    pub(super) fn take_range(
        &mut self,
        memory: &Memory,
        pool: &mut RegionPool,
        most: Bytes,
    ) -> Option<(Span, Bytes)> {
        let listed = self.leftovers.pop().or_else(|| self.unsearched.pop());
        let mut span = listed.or_else(|| self.fresh_region(memory, pool))?;
        let range = span.take_up_to(most);
        if !span.is_empty() {
            self.leftovers.push(span);
        }
        let free = free_in(memory, range);
        self.holes -= free;
        self.used += free;
        Some((range, free))
    }

    /// Takes back the part of a range that its buffer did not use.
    pub(super) fn give_back(&mut self, memory: &Memory, span: Span) {
        if !span.is_empty() {
            let free = free_in(memory, span);
            self.holes += free;
            self.used -= free;
            self.leftovers.push(span);
        }
    }

    /// Exactly `size`, made valid. Smaller holes that it passes are left to small objects.
    pub(super) fn take_medium(
        &mut self,
        memory: &Memory,
        pool: &mut RegionPool,
        size: Bytes,
    ) -> Option<Span> {
        if self.medium_hole.size() < size {
            let rest = std::mem::take(&mut self.medium_hole);
            let rest = Span { start: rest.start, end: std::mem::take(&mut self.medium_rest).end };
            let mut passed = Vec::new();
            let found = self.find_medium_hole(memory, pool, size, rest, &mut passed);
            self.leftovers.append(&mut passed);
            (self.medium_hole, self.medium_rest) = found?;
        }
        let exact = self.medium_hole.take_up_to(size);
        place_old(memory, exact);
        self.holes -= size;
        self.used += size;
        Some(exact)
    }

    /// A hole for `size` and the rest of its span. What was searched in vain goes to `passed`.
    fn find_medium_hole(
        &mut self,
        memory: &Memory,
        pool: &mut RegionPool,
        size: Bytes,
        first: Span,
        passed: &mut Vec<Span>,
    ) -> Option<(Span, Span)> {
        let mut search = |span: Span| {
            let mut rest = span;
            let hole = next_hole(memory, &mut rest, size);
            let before = Span { start: span.start, end: hole.map_or(span.end, |hole| hole.start) };
            passed.extend(Some(before).filter(|before| !before.is_empty()));
            hole.map(|hole| (hole, rest))
        };
        let nearby = std::iter::from_fn(|| self.unsearched.pop()).take(MEDIUM_TRIES);
        if let Some(found) = [first].into_iter().chain(nearby).find_map(&mut search) {
            return Some(found);
        }
        if let Some(region) = self.fresh_region(memory, pool) {
            return search(region);
        }
        std::iter::from_fn(|| self.unsearched.pop().or_else(|| self.leftovers.pop())).find_map(search)
    }

    fn fresh_region(&mut self, memory: &Memory, pool: &mut RegionPool) -> Option<Span> {
        let span = memory.map.span(pool.take_small(Attributes::OLD)?);
        self.holes += span.size();
        Some(span)
    }
}
