//! Running totals.

use std::ops::Range;
use std::time::Duration;

use super::{Collection, Kind, Overrun, Utilisation};
use crate::memory::Bytes;

/// What a heap has done since it was made.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Statistics {
    /// Pauses of every kind.
    pub collections: u64,
    /// Those that were full collections.
    pub full_collections: u64,
    /// Those that evacuated old regions.
    pub mixed_collections: u64,
    /// Those that finished a cycle of concurrent marking.
    pub marking_cycles: u64,
    /// The longest pause.
    pub max_pause: Duration,
    /// All pauses together.
    pub total_pause: Duration,
    /// Time that mutators spent helping, or waiting for, concurrent work.
    pub total_assist: Duration,
    /// Bytes copied by young and mixed pauses.
    pub copied: Bytes,
    /// Bytes that stayed in place because there was no room to copy them.
    pub failed: Bytes,
    /// Bytes in objects after the last collection.
    pub used: Bytes,
    /// The time since the heap was made.
    pub elapsed: Duration,
    overruns: [u64; Overrun::ALL.len()],
    /// Entry `i` counts the pauses that were under 2^i microseconds and not under half that.
    pub(super) histogram: [u64; 32],
    most_paused: [Duration; Self::WINDOWS.len()],
}

impl Statistics {
    pub(super) const WINDOWS: [Duration; 4] = [
        Duration::from_millis(1),
        Duration::from_millis(10),
        Duration::from_millis(100),
        Duration::from_secs(1),
    ];

    /// Each range of lengths, shortest first, with the number of pauses in it. The first ends at 1 µs and
    /// each is as long as all before it. Those with no pause are left out.
    pub fn pause_histogram(&self) -> impl Iterator<Item = (Range<Duration>, u64)> {
        let range =
            |bucket: u32| Duration::from_micros((1 << bucket) / 2)..Duration::from_micros(1 << bucket);
        (0..).map(range).zip(self.histogram).filter(|&(_, count)| count > 0)
    }

    /// For windows of 1 ms, 10 ms, 100 ms and 1 s: the smallest share, from 0 to 1, of any such stretch of
    /// time that pauses left to the program.
    pub fn minimum_utilisation(&self) -> impl Iterator<Item = (Duration, f64)> {
        let left = |(window, paused): (Duration, Duration)| (window, 1.0 - paused.div_duration_f64(window));
        Self::WINDOWS.into_iter().zip(self.most_paused).map(left)
    }

    /// Each reason for which pauses missed the goal, with how many did.
    pub fn overruns(&self) -> impl Iterator<Item = (Overrun, u64)> {
        Overrun::ALL.iter().copied().zip(self.overruns).filter(|&(_, count)| count > 0)
    }

    pub(super) fn add(&mut self, collection: &Collection, utilisation: &Utilisation) {
        let bucket = collection.pause.as_micros().checked_ilog2().map_or(0, |bits| bits as usize + 1);
        self.histogram[bucket.min(self.histogram.len() - 1)] += 1;
        self.most_paused.iter_mut().zip(utilisation.most_paused()).for_each(|(most, (_, now))| *most = now);
        self.collections += 1;
        self.full_collections += u64::from(collection.kind == Kind::Full);
        self.mixed_collections += u64::from(collection.kind == Kind::Mixed);
        self.marking_cycles += u64::from(collection.kind == Kind::Remark);
        self.max_pause = self.max_pause.max(collection.pause);
        self.total_pause += collection.pause;
        self.copied += collection.evacuation.total(|worker| worker.survived + worker.promoted);
        self.failed += collection.evacuation.total(|worker| worker.failed);
        self.used = collection.used_after;
        if let Some(reason) = collection.overrun {
            self.overruns[reason as usize] += 1;
        }
    }
}
