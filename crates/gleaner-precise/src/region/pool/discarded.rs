//! Free pages inside regions that are in use.
//!
//! Large and pinned objects cannot move, so the space between them cannot be gathered into free regions.
//! When regions are short its pages go back to the system instead. They then do not count against the limit,
//! and the heap takes as much in fresh regions from its range, which is larger than the limit.

use std::collections::BTreeMap;

use gleaner_core::memory::{Addr, Bytes, Span};
use gleaner_core::os;

use super::RegionPool;

/// Spans that do not overlap, from start to end.
#[derive(Default)]
pub(super) struct Discarded {
    spans: BTreeMap<Addr, Addr>,
    size: Bytes,
}

impl Discarded {
    fn touching(&self, span: Span) -> impl Iterator<Item = Span> {
        let before_end = self.spans.range(..span.end).rev().map(|(&start, &end)| Span { start, end });
        before_end.take_while(move |each| each.end > span.start)
    }

    fn add(&mut self, span: Span) {
        if span.start < span.end {
            self.spans.insert(span.start, span.end);
            self.size += span.size();
        }
    }

    fn remove(&mut self, span: Span) {
        for each in self.touching(span).collect::<Vec<_>>() {
            self.spans.remove(&each.start);
            self.size -= each.size();
            self.add(Span { end: span.start, ..each });
            self.add(Span { start: span.end, ..each });
        }
    }
}

/// The pages that lie wholly in `span`.
pub(crate) fn pages_within(span: Span) -> Span {
    let start = span.start.round_up(os::page_size()).min(span.end);
    Span::new(start, (span.end - start).round_down(os::page_size()))
}

fn pages_around(span: Span) -> Span {
    let start = span.start - Bytes::new(span.start.bits() % os::page_size().get());
    Span { start, end: span.end.round_up(os::page_size()) }
}

impl RegionPool {
    /// The discarded memory that does not count against the limit. It is rounded down, since the pool counts in whole
    /// regions.
    pub(super) fn credit(&self) -> Bytes {
        self.discarded.size.round_down(self.memory.geometry.region)
    }

    /// How much more would count against the limit if `span` were used.
    pub(crate) fn discarded_in(&self, span: Span) -> Bytes {
        let pages = pages_around(span);
        self.discarded.touching(pages).map(|each| each.end.min(pages.end) - each.start.max(pages.start)).sum()
    }

    /// Gives the whole pages of `gap` back to the system, if it will take them.
    ///
    /// # Safety
    /// `gap` must be in one region that is in use, and nothing may rely on what it holds.
    pub(crate) unsafe fn discard(&mut self, gap: Span) {
        let pages = pages_within(gap);
        // SAFETY: the pages lie within `gap`, which is in a region in use and holds nothing that is needed.
        if self.discarded_in(pages) < pages.size() && unsafe { self.memory.discard(pages) } {
            self.discarded.remove(pages);
            self.discarded.add(pages);
        }
    }

    /// Counts `span` against the limit again, before it is used.
    pub(crate) fn restore(&mut self, span: Span) {
        self.discarded.remove(pages_around(span));
    }
}
