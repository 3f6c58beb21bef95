//! What a trial reports of the collector's work.

use std::ops::AddAssign;

use gleaner::Bytes;
use gleaner::observe::Statistics;
use serde::{Deserialize, Serialize};

/// What the collector did in some trials.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    /// Pauses of every kind.
    pub pauses: u64,
    /// Those that ended concurrent marking.
    pub marking_cycles: u64,
    /// Those that evacuated old regions.
    pub mixed_pauses: u64,
    /// Those that were full collections.
    pub full_collections: u64,
    /// The precise heap's pauses in which a second worker copied.
    pub parallel_evacuations: u64,
    /// Those in which a second worker marked.
    pub parallel_markings: u64,
    /// Trials in which some object could not be copied.
    pub failed_evacuations: u64,
    /// Mappings that it asked the system for.
    pub mappings: u64,
    /// Threads that it asked the system for.
    pub threads: u64,
}

impl From<Statistics> for Tally {
    fn from(totals: Statistics) -> Self {
        Self {
            pauses: totals.collections,
            marking_cycles: totals.marking_cycles,
            mixed_pauses: totals.mixed_collections,
            full_collections: totals.full_collections,
            failed_evacuations: u64::from(totals.failed > Bytes::ZERO),
            ..Self::default()
        }
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.pauses += other.pauses;
        self.marking_cycles += other.marking_cycles;
        self.mixed_pauses += other.mixed_pauses;
        self.full_collections += other.full_collections;
        self.parallel_evacuations += other.parallel_evacuations;
        self.parallel_markings += other.parallel_markings;
        self.failed_evacuations += other.failed_evacuations;
        self.mappings += other.mappings;
        self.threads += other.threads;
    }
}
