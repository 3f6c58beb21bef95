//! How much is allocated between young pauses, and whether new objects are young at all.
//!
//! The pause goal is a cap and never a target: a small eden stays in the cache, so eden grows only while
//! that lowers the bytes copied per byte allocated.

use std::time::Duration;

use gleaner_core::memory::Bytes;

use super::predictor::PausePredictor;

pub(super) const STARTING_EDEN: Bytes = Bytes::mib(4);
/// Below this, the fixed cost of pauses would swamp the program, whatever the goal.
pub(super) const SMALLEST_EDEN: Bytes = Bytes::kib(256);
/// Survival below this costs too little to be worth a colder eden.
const NEGLIGIBLE: f64 = 0.015;
/// An eden is worth its size only if its survival is at most this share of that of an eden half as large.
const IMPROVEMENT: f64 = 0.8;
/// The pauses whose survival is averaged before a decision.
const WINDOW: usize = 2;

/// The share of an eden's bytes that survived.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Survival {
    pub(super) whole: f64,
    /// The share for the half that was allocated last, which is what an eden of half the size would have shown.
    pub(super) newer_half: f64,
}

/// Finds eden's preferred size. It tries twice the size now and then, and goes back whenever half would do as well.
pub(super) struct EdenSizer {
    size: Bytes,
    sum: Survival,
    samples: usize,
    /// The decisions to skip before it may grow again, and the number to skip after it next shrinks.
    wait: usize,
    backoff: usize,
}

impl Default for EdenSizer {
    fn default() -> Self {
        Self { size: STARTING_EDEN, sum: Survival::default(), samples: 0, wait: 0, backoff: 2 }
    }
}

impl EdenSizer {
    pub(super) fn size(&self) -> Bytes {
        self.size
    }

    /// Learns from an eden of `actual` bytes. Limits may have kept it small.
    pub(super) fn record(&mut self, actual: Bytes, survival: Survival) {
        self.sum.whole += survival.whole / WINDOW as f64;
        self.sum.newer_half += survival.newer_half / WINDOW as f64;
        self.samples += 1;
        if self.samples < WINDOW {
            return;
        }
        let Survival { whole, newer_half } = std::mem::take(&mut self.sum);
        self.samples = 0;
        if whole < NEGLIGIBLE / 4.0 {
            self.halve();
        } else if self.size > STARTING_EDEN && whole > newer_half * IMPROVEMENT {
            self.halve();
            self.wait = self.backoff;
            self.backoff = (self.backoff * 2).min(32);
        } else if self.wait > 0 {
            self.wait -= 1;
        } else if whole > NEGLIGIBLE && actual >= self.size {
            self.size = self.size * 2;
        } else {
            self.backoff = 2;
        }
    }

    fn halve(&mut self) {
        self.size = (self.size / 2).max(STARTING_EDEN);
    }
}

pub(super) struct Costs<'a> {
    pub(super) preferred: Bytes,
    pub(super) goal: Duration,
    pub(super) predictor: &'a PausePredictor,
    pub(super) work_ratio: f64,
    /// Bytes per second.
    pub(super) allocation_rate: f64,
}

/// The eden to use, given what pauses cost.
pub(super) fn within_goal(costs: &Costs<'_>) -> Bytes {
    let fixed = costs.predictor.fixed();
    // Large enough that the fixed part of pauses takes a twentieth of the time.
    let amortising = Bytes::new((costs.allocation_rate * fixed.as_secs_f64() * 20.0) as usize);
    let wanted = costs.preferred.max(amortising);
    // When the fixed part alone comes near the goal, a smaller eden only makes long pauses more frequent.
    let for_copying = costs.goal.saturating_sub(fixed).max(fixed);
    let affordable = costs.predictor.work_in(for_copying);
    // Everything may suddenly survive, so assume that at least half does.
    let assumed = if amortising > costs.preferred { 0.01 } else { 0.5 };
    wanted.min(affordable.scale(1.0 / costs.work_ratio.max(assumed))).max(SMALLEST_EDEN.min(costs.preferred))
}

/// Decides when so much survives that new objects had better be old at once.
#[derive(Default)]
pub(super) struct DirectAllocation {
    /// Young pauses in a row that found high survival.
    streak: u32,
    /// What may still be allocated directly before a young pause measures again.
    left: Bytes,
    /// Whether there is no room for an eden.
    forced: bool,
    /// Whether the `stress` option is asking for it.
    trying: bool,
}

impl DirectAllocation {
    const HIGH_SURVIVAL: f64 = 0.7;
    /// The most that is allocated directly between two measurements. Copying one eden costs little beside that.
    const LONGEST: Bytes = Bytes::mib(512);

    pub(super) fn is_wanted(&self) -> bool {
        self.left > Bytes::ZERO || self.forced || self.trying
    }

    /// What may be allocated before the next decision.
    pub(super) fn interval(&self) -> Bytes {
        if self.left > Bytes::ZERO { self.left } else { STARTING_EDEN }
    }

    /// Each confirmation doubles the time until the next measurement.
    pub(super) fn record_young(&mut self, survival: f64) {
        self.streak = if survival > Self::HIGH_SURVIVAL { (self.streak + 1).min(8) } else { 0 };
        self.left = match self.streak {
            0 | 1 => Bytes::ZERO,
            streak => (STARTING_EDEN * (1 << streak)).min(Self::LONGEST),
        };
    }

    pub(super) fn record_direct(&mut self, allocated: Bytes) {
        self.left = self.left.saturating_sub(allocated);
    }

    pub(super) fn set_forced(&mut self, forced: bool) {
        self.forced = forced;
    }

    pub(super) fn set_trying(&mut self, trying: bool) {
        self.trying = trying;
    }
}
