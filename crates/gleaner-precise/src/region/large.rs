//! Address space for large objects, which never move.
//!
//! Runs are packed end to end across region boundaries, so an object just over a region in size wastes
//! nothing. A region is in use while any run touches it.

use std::collections::{BTreeMap, BTreeSet};

use gleaner_core::memory::{Addr, Bytes, Span, Table};
use gleaner_core::os::MapError;

use super::{Memory, RegionId, RegionMap, RegionPool};

/// Runs are multiples of this, so that no two share a card or a word of a bitmap.
const GRAIN: Bytes = Bytes::new(512);

pub(crate) struct LargeArea {
    map: RegionMap,
    region: Bytes,
    /// The gaps between runs, from start to end. The lowest also covers the small regions.
    gaps: BTreeMap<Addr, Addr>,
    gaps_by_size: BTreeSet<(Bytes, Addr)>,
    /// The number of runs that touch each region.
    runs: Table<u16>,
}

impl LargeArea {
    pub(crate) fn new(memory: &Memory) -> Result<Self, MapError> {
        let (map, count) = (memory.map, memory.region_count());
        let (gaps, gaps_by_size) = Default::default();
        let mut area =
            Self { map, region: memory.geometry.region, gaps, gaps_by_size, runs: Table::new(count)? };
        area.add_gap(Span { start: map.span(RegionId(1)).start, end: map.span(RegionId(count - 1)).end });
        Ok(area)
    }

    /// The tightest gap that holds `size` within the limit, and the run at its top.
    fn find(&self, size: Bytes, pool: &mut RegionPool) -> Option<(Span, Span)> {
        let size = size.round_up(GRAIN);
        let floor = self.map.span(pool.large_floor()).start;
        self.gaps_by_size.range((size, Addr::NULL)..).find_map(|&(gap_size, start)| {
            let run = Span::new(start + (gap_size - size), size);
            let fresh = || self.map.regions_of(run).filter(|region| self.runs[region.0] == 0).count();
            (run.start >= floor && self.region * fresh() <= pool.unused())
                .then(|| (Span::new(start, gap_size), run))
        })
    }

    pub(crate) fn has_room(&self, size: Bytes, pool: &mut RegionPool) -> bool {
        self.find(size, pool).is_some()
    }

    /// A run of at least `size`.
    pub(crate) fn take(&mut self, size: Bytes, pool: &mut RegionPool) -> Option<Span> {
        let (gap, run) = self.find(size, pool)?;
        self.remove_gap(gap);
        self.add_gap(Span { start: gap.start, end: run.start });
        for region in self.map.regions_of(run) {
            if self.runs[region.0] == 0 {
                pool.take_large(region);
            }
            self.runs[region.0] += 1;
        }
        Some(run)
    }

    /// Takes back a run that `take` returned.
    pub(crate) fn release(&mut self, run: Span, pool: &mut RegionPool) {
        for region in self.map.regions_of(run) {
            self.runs[region.0] -= 1;
            if self.runs[region.0] == 0 {
                pool.release(region);
            }
        }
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

    fn add_gap(&mut self, gap: Span) {
        if !gap.is_empty() {
            self.gaps.insert(gap.start, gap.end);
            self.gaps_by_size.insert((gap.size(), gap.start));
        }
    }

    fn remove_gap(&mut self, gap: Span) {
        self.gaps.remove(&gap.start);
        self.gaps_by_size.remove(&(gap.size(), gap.start));
    }
}
