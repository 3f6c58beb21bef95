//! When to collect and how large to be: plain arithmetic on measurements.

use gleaner_core::memory::{Bytes, Footprint, Pressure, Shortage};

use crate::tuning::Tuning;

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
/// A smaller heap does not spend time on asking for the process's limits.
const FIRST_MEASUREMENT: Bytes = Bytes::mib(4);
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
#[derive(Debug)]
pub(crate) struct Sizing {
    capacity: Bytes,
    /// What the program asked to have.
    floor: Bytes,
    limit: Option<Bytes>,
    live: Option<Live>,
    was_oversized: bool,
    pressure: Pressure,
}

impl Default for Sizing {
    fn default() -> Self {
        let (capacity, floor, pressure) = (Bytes::ZERO, Bytes::ZERO, Pressure::new(FIRST_MEASUREMENT));
        Self { capacity, floor, limit: None, live: None, was_oversized: false, pressure }
    }
}

impl Sizing {
    pub(crate) fn capacity(&self) -> Bytes {
        self.capacity
    }

    pub(crate) fn live(&self) -> Option<Live> {
        self.live
    }

    pub(crate) fn allows(&self, size: Bytes) -> bool {
        size <= self.most()
    }

    /// The program's limit, or the system's if that is lower.
    fn most(&self) -> Bytes {
        let hard = self.pressure.ceiling().hard;
        self.limit.map_or(hard, |limit| limit.min(hard))
    }

    /// The most capacity that the system's limits make it wise to have.
    fn most_wanted(&self) -> Bytes {
        self.pressure.ceiling().capacity_for(self.live.unwrap_or_default().objects())
    }

    /// What keeps the heap from growing, if it is the system and not the program's limit.
    pub(crate) fn shortage(&self) -> Option<Shortage> {
        let ceiling = self.pressure.ceiling();
        ceiling.cause.filter(|_| self.limit.is_none_or(|limit| ceiling.hard < limit))
    }

    /// Whether to measure the pressure before the heap has `resident`.
    pub(crate) fn is_stale(&self, resident: Bytes) -> bool {
        self.pressure.is_due(resident)
    }

    pub(crate) fn measure_pressure(&mut self, footprint: Footprint, in_slabs: Bytes) {
        self.pressure.measure(footprint);
        self.resize(self.capacity.min(self.most_wanted().max(in_slabs)));
    }

    /// Notes that the system would not let slabs take more than `size`.
    pub(crate) fn refused_at(&mut self, size: Bytes) {
        self.pressure.refused_at(size);
        self.resize(self.capacity);
    }

    fn resize(&mut self, wanted: Bytes) {
        self.capacity = wanted.round_up(GROWTH_STEP).min(self.most());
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
        let live = self.live.unwrap_or_default();
        let enough = live.budget(tuning).min(self.most_wanted().saturating_sub(live.objects())).scale(0.6);
        !tuning.only_on_request
            && (allocated >= enough || tuning.reluctant_to_grow && allocated > Bytes::ZERO)
    }

    pub(crate) fn after_collection(&mut self, live: Live, in_slabs: Bytes, tuning: &Tuning) {
        self.live = Some(live);
        let wanted = (live.objects() + live.budget(tuning)).max(in_slabs);
        let oversized = self.capacity > wanted * OVERSIZE;
        let kept = if oversized && self.was_oversized { wanted } else { self.capacity };
        self.was_oversized = oversized;
        let chosen = if tuning.reluctant_to_grow { kept } else { kept.max(wanted) }.max(self.floor);
        self.resize(chosen.min(self.most_wanted().max(in_slabs)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn collect(sizing: &mut Sizing, live_mib: usize) -> Bytes {
        let scanned = Bytes::mib(live_mib);
        sizing.after_collection(Live { scanned, ..Live::default() }, scanned, &Tuning::USUAL);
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
