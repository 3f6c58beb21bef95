//! Running totals.

use std::time::Duration;

use super::{Collection, Kind, Overrun};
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
    overruns: [u64; Overrun::ALL.len()],
}

impl Statistics {
    /// Each reason for which pauses missed the goal, with how many did.
    pub fn overruns(&self) -> impl Iterator<Item = (Overrun, u64)> {
        Overrun::ALL.iter().copied().zip(self.overruns).filter(|&(_, count)| count > 0)
    }

    pub(super) fn add(&mut self, collection: &Collection) {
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
