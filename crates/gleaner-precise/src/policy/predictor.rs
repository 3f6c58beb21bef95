//! Predicting a pause, and explaining one that missed the goal.

use std::time::Duration;

use gleaner_core::memory::Bytes;
use gleaner_core::observe::{Cause, Collection, Kind, Overrun, Phase};

/// A decaying mean and deviation. The first sample replaces the guess, which would otherwise take
/// dozens of pauses to wash out.
#[derive(Clone, Copy, Debug)]
pub(super) struct Average {
    mean: f64,
    deviation: f64,
    measured: bool,
}

impl Average {
    pub(super) fn guessing(mean: f64) -> Self {
        Self { mean, deviation: 0.0, measured: false }
    }

    pub(super) fn add(&mut self, sample: f64) {
        self.add_weighted(sample, 0.3);
    }

    pub(super) fn add_weighted(&mut self, sample: f64, weight: f64) {
        if std::mem::replace(&mut self.measured, true) {
            self.deviation += weight * ((sample - self.mean).abs() - self.deviation);
            self.mean += weight * (sample - self.mean);
        } else {
            self.mean = sample;
        }
    }

    pub(super) fn mean(self) -> f64 {
        self.mean
    }

    /// A value that samples seldom exceed.
    pub(super) fn high(self) -> f64 {
        self.mean + self.deviation
    }
}

/// One measure for all that an evacuation does. A remembered slot is a cache miss, and costs about as
/// much as copying this many bytes.
pub(crate) fn copying_work(copied: Bytes, remembered_slots: usize) -> Bytes {
    copied + Bytes::new(48) * remembered_slots
}

/// The slots of logged objects that a pause had to look at, only to find that they needed nothing done.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct OwnerScans {
    /// Those of small objects. More allocation means more objects written, so they count as copying work.
    pub(crate) small_slots: usize,
    /// Those of big ones, and the time that they took. One write to such an object costs as much as many, so this
    /// time does not depend on the size of eden.
    pub(crate) big_slots: usize,
    pub(crate) big_time: Duration,
}

impl OwnerScans {
    /// Adds what another worker did at the same time.
    pub(crate) fn add_worker(&mut self, other: Self) {
        self.small_slots += other.small_slots;
        self.big_slots += other.big_slots;
        self.big_time = self.big_time.max(other.big_time);
    }

    /// They are read in order, which costs about as much as copying them.
    pub(crate) fn work(self) -> Bytes {
        Bytes::WORD * self.small_slots
    }
}

/// A pause takes a fixed time, for finding roots and scanning big logged objects, plus a time for each byte of
/// copying work.
pub(super) struct PausePredictor {
    seconds_per_byte: Average,
    /// The last few fixed times. Only the least is used, since a page fault or a lost processor is not a fixed cost.
    fixed_times: [Duration; 3],
}

impl Default for PausePredictor {
    fn default() -> Self {
        Self { seconds_per_byte: Average::guessing(0.5e-9), fixed_times: Default::default() }
    }
}

impl PausePredictor {
    /// Less work than this says more about cold caches than about its rate.
    const SMALLEST_SAMPLE: Bytes = Bytes::kib(128);

    pub(super) fn record(&mut self, work: Bytes, copy_time: Duration, fixed_time: Duration) {
        self.fixed_times.rotate_left(1);
        self.fixed_times[2] = fixed_time;
        if work >= Self::SMALLEST_SAMPLE {
            // One pause that lost its processor must not shrink eden for long.
            let sample = copy_time.as_secs_f64() / work.get() as f64;
            let cap =
                if self.seconds_per_byte.measured { self.seconds_per_byte.mean * 3.0 } else { f64::MAX };
            self.seconds_per_byte.add(sample.min(cap));
        }
    }

    pub(super) fn fixed(&self) -> Duration {
        self.fixed_times.into_iter().fold(Duration::MAX, Duration::min)
    }

    pub(super) fn time_for(&self, work: Bytes) -> Duration {
        self.fixed() + Duration::from_secs_f64(self.seconds_per_byte.mean() * work.get() as f64)
    }

    /// The copying work that fits in `time`.
    pub(super) fn work_in(&self, time: Duration) -> Bytes {
        Bytes::new((time.as_secs_f64() / self.seconds_per_byte.high().max(1e-12)) as usize)
    }
}

/// Why a pause with this many `workers` took longer than `goal`, if it did.
pub(crate) fn explain_overrun(pause: &Collection, goal: Duration, workers: usize) -> Option<Overrun> {
    if pause.pause <= goal {
        return None;
    }
    let evacuation = &pause.evacuation;
    let copied =
        |worker: &gleaner_core::observe::WorkerReport| worker.survived + worker.promoted + worker.failed;
    let (total, busiest) = (evacuation.total(copied), evacuation.workers.iter().map(copied).max());
    let remembered = copying_work(Bytes::ZERO, evacuation.total(|worker| worker.remembered_slots));
    Some(match Phase::ALL.iter().max_by_key(|&&phase| pause.phases.get(phase))? {
        Phase::Verify => Overrun::Verifying,
        _ if matches!(pause.kind, Kind::Full | Kind::Abandoned) => Overrun::FullCollection,
        Phase::Stop => Overrun::SlowSafepoint,
        Phase::Roots => Overrun::Roots,
        Phase::Mark if pause.cause == Cause::Limit => Overrun::NearlyFull,
        _ if pause.kind == Kind::Mixed && pause.cause == Cause::Limit => Overrun::NearlyFull,
        Phase::Evacuate if remembered > total => Overrun::Remembered,
        Phase::Evacuate if workers > 1 && busiest > Some(total.scale(0.9)) => Overrun::SerialCopy,
        Phase::Evacuate => Overrun::Survivors,
        _ => Overrun::Reclaiming,
    })
}
