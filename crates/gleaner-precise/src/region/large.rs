//! Address space for large objects, which never move.
//!
//! Runs are packed end to end across region boundaries, so an object just over a region in size wastes
//! nothing. A region is in use while any run touches it.

use std::collections::{BTreeMap, BTreeSet};

use gleaner_core::memory::{Addr, Bytes, CommitError, Span};
use gleaner_core::sync::Ordering::Relaxed;

use super::{Attributes, Memory, RegionId, RegionPool};

/// Runs are multiples of this, so that no two share a card or a word of a bitmap.
const GRAIN: Bytes = Bytes::new(512);

#[derive(Default)]
pub(crate) struct LargeArea {
    /// The gaps between runs, from start to end. The lowest also covers the small regions.
    gaps: BTreeMap<Addr, Addr>,
    gaps_by_size: BTreeSet<(Bytes, Addr)>,
    /// The starts of the gaps whose pages have not been discarded.
    resident: BTreeSet<Addr>,
}

impl LargeArea {
    pub(crate) fn new(memory: &Memory) -> Self {
        let (map, last, mut area) = (memory.map, RegionId(memory.region_count() - 1), Self::default());
        area.add_gap(Span { start: map.span(RegionId(1)).start, end: map.span(last).end });
        area
    }

    /// The tightest gap that holds `size` within the limit, and the run at its top, which is committed.
    fn find(&mut self, memory: &Memory, size: Bytes, pool: &mut RegionPool) -> Option<(Span, Span)> {
        let (map, size) = (memory.map, size.round_up(GRAIN));
        let floor = map.span(pool.large_floor()).start;
        loop {
            let (gap, run) =
                self.gaps_by_size.range((size, Addr::NULL)..).find_map(|&(gap_size, start)| {
                    let run = Span::new(start + (gap_size - size), size);
                    let fresh =
                        || map.regions_of(run).filter(|&region| map.get(region) == Attributes::FREE).count();
                    let cost = || memory.geometry.region * fresh() + pool.discarded_in(run);
                    (run.start >= floor && cost() <= pool.unused()).then(|| (Span::new(start, gap_size), run))
                })?;
            match pool.commit_large(run) {
                Ok(()) => return Some((gap, run)),
                Err(CommitError::Refused(_)) => return None,
                Err(CommitError::Occupied(offsets)) => {
                    let within = |offset: Bytes| (map.base() + offset).clamp(gap.start, gap.end);
                    self.remove_gap(gap);
                    self.add_gap(Span { end: within(offsets.start), ..gap });
                    self.add_gap(Span { start: within(offsets.end), ..gap });
                }
            }
        }
    }

    /// Keeps the addresses for a run of `size` from other threads, until [`put_back`](Self::put_back). It takes no
    /// region.
    pub(crate) fn set_aside(&mut self, memory: &Memory, size: Bytes, pool: &mut RegionPool) -> Option<Span> {
        let (gap, run) = self.find(memory, size, pool)?;
        self.remove_gap(gap);
        self.add_gap(Span { start: gap.start, end: run.start });
        Some(run)
    }

    /// A run of at least `size`.
    pub(crate) fn take(&mut self, memory: &Memory, size: Bytes, pool: &mut RegionPool) -> Option<Span> {
        let run = self.set_aside(memory, size, pool)?;
        for region in memory.map.regions_of(run) {
            if memory.region(region).runs.fetch_add(1, Relaxed) == 0 {
                pool.take_large(region);
            }
        }
        pool.restore(run);
        pool.trim_to_limit();
        Some(run)
    }

    /// Takes back a run that `take` returned.
    pub(crate) fn release(&mut self, memory: &Memory, run: Span, pool: &mut RegionPool) {
        for region in memory.map.regions_of(run) {
            if memory.region(region).runs.fetch_sub(1, Relaxed) == 1 {
                pool.release(region);
            }
        }
        self.put_back(run);
    }

    /// Makes the addresses of `run` a gap again, joined to those on either side.
    pub(crate) fn put_back(&mut self, run: Span) {
        let mut gap = run;
        if let Some((&start, &end)) =
            self.gaps.range(..run.start).next_back().filter(|(_, end)| **end == run.start)
        {
            self.remove_gap(Span { start, end });
            gap.start = start;
        }
        if let Some(&end) = self.gaps.get(&run.end) {
            self.remove_gap(Span { start: run.end, end });
            gap.end = end;
        }
        self.add_gap(gap);
    }

    /// Discards the pages between runs until the pool has `wanted` free, or there are no more.
    pub(crate) fn discard_gaps(&mut self, memory: &Memory, pool: &mut RegionPool, wanted: Bytes) {
        while pool.free() < wanted
            && let Some(start) = self.resident.pop_last()
        {
            // What lies between its first and last regions is free or small.
            let gap = Span { start, end: self.gaps[&start] };
            for region in [gap.start, gap.end - Bytes::WORD].map(|address| memory.map.region_of(address)) {
                let whole = memory.map.span(region);
                if memory.map.get(region).has(Attributes::LARGE) {
                    // SAFETY: a gap holds nothing.
                    unsafe {
                        pool.discard(Span { start: gap.start.max(whole.start), end: gap.end.min(whole.end) })
                    };
                }
            }
        }
    }

    fn add_gap(&mut self, gap: Span) {
        if !gap.is_empty() {
            self.gaps.insert(gap.start, gap.end);
            self.gaps_by_size.insert((gap.size(), gap.start));
            self.resident.insert(gap.start);
        }
    }

    fn remove_gap(&mut self, gap: Span) {
        self.gaps.remove(&gap.start);
        self.resident.remove(&gap.start);
        self.gaps_by_size.remove(&(gap.size(), gap.start));
    }
}
