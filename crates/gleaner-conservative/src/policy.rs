//! When to collect and how large to be: plain arithmetic on measurements.

use gleaner_core::memory::Bytes;

use crate::Tuning;

/// Below this a collection's fixed costs outweigh the memory that it saves.
const LEAST_BUDGET: Bytes = Bytes::mib(2);
/// What marking a byte of pointer-free objects costs, beside a byte that it must read.
const LEAF_COST: f64 = 0.5;
/// The room between collections is this share of the marking work, plus the geometric mean of the work
/// and `CHEAP_MEMORY`. So a small heap, where memory is cheap, may triple, and a large one grows by half.
const SHARE_OF_WORK: f64 = 0.45;
const CHEAP_MEMORY: Bytes = Bytes::mib(25);
const DEFAULT_DIVISOR: f64 = 3.0;
/// Room that was once needed is kept until the heap is this many times too large, twice running.
const OVERSIZE: usize = 4;
const GROWTH_STEP: Bytes = Bytes::kib(256);

/// What a collection found.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Live {
    /// Objects that may hold pointers.
    pub(crate) scanned: Bytes,
    pub(crate) leaves: Bytes,
    pub(crate) roots: Bytes,
}

impl Live {
    pub(crate) fn objects(self) -> Bytes {
        self.scanned + self.leaves
    }

    fn budget(self, tuning: &Tuning) -> Bytes {
        let work = self.scanned + self.roots + self.leaves.scale(LEAF_COST);
        let usual = work.scale(SHARE_OF_WORK) + CHEAP_MEMORY.scale(work.fraction_of(CHEAP_MEMORY).sqrt());
        let factor = DEFAULT_DIVISOR / tuning.space_divisor.max(1) as f64;
        usual.max(LEAST_BUDGET).scale(factor).max(tuning.least_budget.min(Bytes::gib(1 << 20)))
    }
}

/// The heap's capacity: how much memory slabs may take before it must collect or grow.
#[derive(Debug, Default)]
pub(crate) struct Sizing {
    capacity: Bytes,
    /// What the program asked to have.
    floor: Bytes,
    limit: Option<Bytes>,
    live: Option<Live>,
    was_oversized: bool,
}

impl Sizing {
    pub(crate) fn capacity(&self) -> Bytes {
        self.capacity
    }

    pub(crate) fn live(&self) -> Option<Live> {
        self.live
    }

    pub(crate) fn allows(&self, size: Bytes) -> bool {
        self.limit.is_none_or(|limit| size <= limit)
    }

    fn resize(&mut self, wanted: Bytes) {
        let wanted = wanted.round_up(GROWTH_STEP);
        self.capacity = self.limit.map_or(wanted, |limit| wanted.min(limit));
    }

    pub(crate) fn set_limit(&mut self, limit: Option<Bytes>) {
        self.limit = limit;
        self.resize(self.capacity);
    }

    pub(crate) fn expand(&mut self, size: Bytes) -> bool {
        let allowed = self.allows(self.floor + size);
        if allowed {
            self.floor += size;
            self.resize(self.capacity + size);
        }
        allowed
    }

    /// Makes the capacity at least `needed`, if the limit allows.
    pub(crate) fn grow_to(&mut self, needed: Bytes) {
        if self.allows(needed) && needed > self.capacity {
            self.resize(needed);
        }
    }

    /// Gives up `size` bytes of capacity, as far as the floor and the slabs allow.
    pub(crate) fn shrink_by(&mut self, size: Bytes, in_slabs: Bytes) {
        self.resize(self.capacity.saturating_sub(size).max(self.floor.min(self.capacity)).max(in_slabs));
    }

    /// Gives up all the room that is not in use, until the next collection.
    pub(crate) fn shrink_to(&mut self, in_slabs: Bytes) {
        self.resize(in_slabs);
    }

    /// Whether a full heap should collect rather than grow. It fills early when its free cells are of
    /// the wrong sizes, and a collection would not change that.
    pub(crate) fn is_worth_collecting(&self, allocated: Bytes, tuning: &Tuning) -> bool {
        let enough = self.live.unwrap_or_default().budget(tuning).scale(0.6);
        !tuning.only_on_request
            && (allocated >= enough || tuning.reluctant_to_grow && allocated > Bytes::ZERO)
    }

    pub(crate) fn after_collection(&mut self, live: Live, in_slabs: Bytes, tuning: &Tuning) {
        self.live = Some(live);
        let wanted = (live.objects() + live.budget(tuning)).max(in_slabs);
        let oversized = self.capacity > wanted * OVERSIZE;
        let kept = if oversized && self.was_oversized { wanted } else { self.capacity };
        self.was_oversized = oversized;
        self.resize(if tuning.reluctant_to_grow { kept } else { kept.max(wanted) }.max(self.floor));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TUNING: Tuning = Tuning {
        disabled: false,
        only_on_request: false,
        reluctant_to_grow: false,
        interior_pointers: true,
        scan_libraries: true,
        find_leaks: false,
        finalize_on_demand: false,
        space_divisor: 3,
        least_budget: Bytes::ZERO,
    };

    fn collect(sizing: &mut Sizing, live_mib: usize) -> Bytes {
        let scanned = Bytes::mib(live_mib);
        sizing.after_collection(Live { scanned, ..Live::default() }, scanned, &TUNING);
        sizing.capacity()
    }

    #[test]
    fn a_dip_keeps_the_room_and_a_lasting_drop_returns_it() {
        let mut sizing = Sizing::default();
        let peak = collect(&mut sizing, 100);
        assert!(peak > Bytes::mib(150));
        assert_eq!([1, 100, 1].map(|live| collect(&mut sizing, live)), [peak; 3]);
        assert!(collect(&mut sizing, 1) < Bytes::mib(8));
    }

    #[test]
    fn the_capacity_stays_between_the_floor_and_the_limit() {
        let mut sizing = Sizing::default();
        sizing.set_limit(Some(Bytes::mib(64)));
        assert!(sizing.expand(Bytes::mib(48)) && !sizing.expand(Bytes::mib(48)));
        assert_eq!([1, 1, 1, 60].map(|live| collect(&mut sizing, live)), [48, 48, 48, 64].map(Bytes::mib));
    }
}
