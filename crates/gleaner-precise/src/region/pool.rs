//! Which regions are in use, and which of the free ones are still resident.
//!
//! Invariants: at most the limit is in use, and at most the limit and `SLACK` is resident. Small
//! regions are taken lowest first, which keeps eden on the same warm memory, and all lie below the large
//! ones, which are taken from the top.

use gleaner_core::memory::{Bitmap, Bytes, Span};
use gleaner_core::observe::RegionUse;
use gleaner_core::os::{HUGE_PAGE, MapError};
use gleaner_core::sync::Arc;

use super::{Attributes, Memory, RegionId};

/// Touching one region can make a whole huge page resident.
const SLACK: Bytes = Bytes::mib(4);
/// From this size on, huge pages for the side tables add little to the whole.
const BIG_HEAP: Bytes = Bytes::mib(128);

pub(crate) struct RegionPool {
    memory: Arc<Memory>,
    small: Bitmap,
    large: Bitmap,
    /// Free and resident.
    idle: Bitmap,
    used: usize,
    idle_count: usize,
    /// What mutators have reserved, which nobody else may take.
    set_aside: Bytes,
    /// No region below this is free.
    lowest_free: usize,
    /// No region from here up is small.
    small_end: usize,
    /// No region below this is large.
    large_start: usize,
}

impl RegionPool {
    pub(crate) fn new(memory: &Arc<Memory>) -> Result<Self, MapError> {
        let count = memory.region_count();
        Ok(Self {
            memory: Arc::clone(memory),
            small: Bitmap::new(count)?,
            large: Bitmap::new(count)?,
            idle: Bitmap::new(count)?,
            used: 0,
            idle_count: 0,
            set_aside: Bytes::ZERO,
            lowest_free: 1,
            small_end: 1,
            large_start: count,
        })
    }

    /// The memory of the regions in use.
    pub(crate) fn used(&self) -> Bytes {
        self.memory.geometry.region * self.used
    }

    pub(crate) fn resident(&self) -> Bytes {
        self.memory.geometry.region * (self.used + self.idle_count)
    }

    /// What the limit has left.
    pub(crate) fn unused(&self) -> Bytes {
        self.memory.geometry.limit - self.used() - self.set_aside
    }

    /// Withholds `regions`, which is at most what is unused.
    pub(crate) fn set_aside(&mut self, regions: Bytes) {
        self.set_aside += regions;
    }

    pub(crate) fn put_back(&mut self, regions: Bytes) {
        self.set_aside -= regions;
    }

    /// The memory that small regions can still take. It is less than `unused` only when a cramped
    /// reservation has gaps between its large objects.
    pub(crate) fn free(&self) -> Bytes {
        let large_area = self.memory.region_count() - self.large_start;
        if large_area + self.memory.geometry.regions() < self.memory.region_count() {
            return self.unused();
        }
        let below = self.large_start - 1 - self.small.count(0..self.small_end);
        self.unused().min((self.memory.geometry.region * below).saturating_sub(self.set_aside))
    }

    pub(crate) fn take_small(&mut self, attributes: Attributes) -> Option<RegionId> {
        if self.unused() == Bytes::ZERO {
            return None;
        }
        let index = self.small.first_clear(self.lowest_free..self.large_start)?;
        self.lowest_free = index + 1;
        self.small_end = self.small_end.max(index + 1);
        self.occupy(RegionId(index), attributes);
        self.small.set_range::<false>(index..index + 1);
        Some(RegionId(index))
    }

    /// The lowest region that may become large.
    pub(super) fn large_floor(&mut self) -> RegionId {
        self.small_end = self.small.last_set(self.small_end).map_or(1, |highest| highest + 1);
        RegionId(self.small_end)
    }

    /// Takes a free region at or above `large_floor`, which the limit has room for.
    pub(super) fn take_large(&mut self, region: RegionId) {
        self.large_start = self.large_start.min(region.0);
        self.occupy(region, Attributes::LARGE);
        self.large.set_range::<false>(region.0..region.0 + 1);
    }

    pub(crate) fn release(&mut self, region: RegionId) {
        let bit = region.0..region.0 + 1;
        if self.large.get(region.0) {
            self.large.clear_range::<false>(bit.clone());
            let count = self.memory.region_count();
            self.large_start = self.large.first_set(self.large_start..count).unwrap_or(count);
        } else {
            debug_assert!(self.small.get(region.0), "{region:?} was freed twice");
            self.small.clear_range::<false>(bit.clone());
        }
        self.lowest_free = self.lowest_free.min(region.0);
        self.idle.set_range::<false>(bit);
        self.idle_count += 1;
        self.used -= 1;
        self.memory.mark_free(region);
    }

    /// The small regions in use, lowest first.
    pub(crate) fn small_regions(&self) -> Vec<RegionId> {
        (1..self.small_end).filter(|&index| self.small.get(index)).map(RegionId).collect()
    }

    /// What each region holds, without the untouched gap between the small and the large ones.
    pub(crate) fn uses(&self) -> Vec<RegionUse> {
        let indices =
            (1..self.small_end).chain(self.large_start.max(self.small_end)..self.memory.region_count());
        let use_of = |attributes: Attributes| match attributes {
            Attributes::FREE => RegionUse::Free,
            _ if attributes.has(Attributes::LARGE) => RegionUse::Large,
            _ if attributes.has(Attributes::CANDIDATE) => RegionUse::Candidate,
            _ if attributes.has(Attributes::YOUNG) => RegionUse::Young,
            _ => RegionUse::Old,
        };
        indices.map(|index| use_of(self.memory.map.get(RegionId(index)))).collect()
    }

    /// The regions in use of both kinds.
    pub(crate) fn all_regions(&self) -> Vec<RegionId> {
        let mut regions = self.small_regions();
        let mut rest = self.large_start..self.memory.region_count();
        while let Some(index) = self.large.first_set(rest.clone()) {
            regions.push(RegionId(index));
            rest.start = index + 1;
        }
        regions
    }

    /// Gives about `size` of free regions back to the system, highest first, or all that are resident.
    pub(crate) fn trim(&mut self, size: Bytes) {
        let target = self.resident().saturating_sub(size);
        let mut end = self.memory.region_count();
        while self.resident() > target {
            let Some(last) = self.idle.last_set(end) else { return };
            // Ending on a huge page's boundary avoids splitting it.
            let wanted = (self.resident() - target).get().div_ceil(self.memory.geometry.region.get());
            let lowest = self.huge_page((last + 1).saturating_sub(wanted)).start;
            let first = (lowest..last).rev().take_while(|&index| self.idle.get(index)).last().unwrap_or(last);
            let map = self.memory.map;
            let run = Span { start: map.span(RegionId(first)).start, end: map.span(RegionId(last)).end };
            // SAFETY: idle regions are free, and `&mut self` keeps them so.
            unsafe { self.memory.discard(run) };
            self.idle.clear_range::<false>(first..last + 1);
            self.idle_count -= last + 1 - first;
            end = first;
        }
    }

    /// Counts the next huge page that small regions will need as resident, and returns it, if fewer than
    /// `ahead` of those that come next are and `most` allows it.
    pub(crate) fn plan_to_touch(&mut self, ahead: Bytes, most: Bytes) -> Option<Span> {
        let page = self.huge_page(self.next_to_touch(ahead, most)?);
        self.idle_count += page.len();
        self.idle.set_range::<false>(page.clone());
        Some(Span::new(self.memory.map.span(RegionId(page.start)).start, HUGE_PAGE))
    }

    /// The first region of that huge page.
    pub(crate) fn next_to_touch(&self, ahead: Bytes, most: Bytes) -> Option<usize> {
        let count = ahead.get() / self.memory.geometry.region.get();
        if self.idle_count >= count || self.resident() + HUGE_PAGE > most.min(self.memory.geometry.limit) {
            return None;
        }
        let index = self.idle.first_clear(self.small_end..self.large_start.min(self.small_end + count))?;
        let page = self.huge_page(index);
        (page.start == index && page.end <= self.large_start && self.idle.count(page) == 0).then_some(index)
    }

    fn occupy(&mut self, region: RegionId, attributes: Attributes) {
        if !self.idle.get(region.0) {
            let limit = self.memory.geometry.limit;
            if self.resident() >= limit + SLACK {
                self.trim(self.resident() - limit);
            }
            if self.resident() >= BIG_HEAP {
                self.memory.use_huge_side_tables();
            }
            let page = self.huge_page(region.0);
            let untouched =
                [&self.small, &self.large, &self.idle].iter().all(|set| set.count(page.clone()) == 0);
            let faulted = if untouched && page.start > 0 { page } else { region.0..region.0 + 1 };
            self.idle_count += faulted.len();
            self.idle.set_range::<false>(faulted);
        }
        self.idle.clear_range::<false>(region.0..region.0 + 1);
        self.idle_count -= 1;
        self.used += 1;
        self.memory.map.set(region, attributes);
    }

    /// The regions that share a huge page with region `index`.
    fn huge_page(&self, index: usize) -> std::ops::Range<usize> {
        let count = HUGE_PAGE.get() / self.memory.geometry.region.get();
        let first = index - index % count;
        first..(first + count).min(self.memory.region_count())
    }
}
