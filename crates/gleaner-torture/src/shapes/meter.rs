//! What a shape measures of itself as it runs.

use std::time::{Duration, Instant};

use fastrand::Rng;
use gleaner::observe::Statistics;
use gleaner::{Bytes, OutOfMemory};
use serde::{Deserialize, Serialize};

/// Reading the clock costs as much as a few allocations, so it is not read at every step.
const STEPS_PER_CHECK: u32 = 32;

/// The figures of one run.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Reading {
    /// The time for each element of the timed part.
    pub element_ns: f64,
    /// The longest pause.
    pub max_pause_ms: f64,
    /// The longest time in which the program made no progress, whatever the reason.
    pub max_stall_ms: f64,
    /// Pauses of every kind.
    pub collections: u64,
    /// Those that were full collections.
    pub full_collections: u64,
    /// If memory was refused, the share of the limit that the program then held, from 0 to 1.
    pub refused_at: Option<f64>,
    /// The error that it then got.
    #[serde(skip)]
    pub refusal: Option<OutOfMemory>,
    /// If the program forked, the memory that the child copied.
    pub copied_mib: Option<f64>,
}

/// Times a shape, and finds its longest *stall*: the time between two of its reports of progress.
pub struct Meter {
    pub random: Rng,
    /// How much garbage to make, for a shape whose data stays still meanwhile.
    pub garbage: Bytes,
    /// The bytes that the program holds, for a shape that has a limit.
    pub held: usize,
    pub copied: Option<Bytes>,
    started: Instant,
    element_time: Option<f64>,
    steps: u32,
    last_check: Instant,
    max_stall: Duration,
}

impl Meter {
    pub fn new(garbage: Bytes) -> Self {
        let now = Instant::now();
        Self {
            random: Rng::with_seed(1),
            garbage,
            held: 0,
            copied: None,
            started: now,
            element_time: None,
            steps: 0,
            last_check: now,
            max_stall: Duration::ZERO,
        }
    }

    /// Notes a little progress.
    #[inline]
    pub fn step(&mut self) {
        self.steps += 1;
        if self.steps >= STEPS_PER_CHECK {
            self.check_clock();
        }
    }

    /// Reports progress and reads the clock at once, for a step that takes long.
    pub fn check_clock(&mut self) {
        let now = Instant::now();
        self.max_stall = self.max_stall.max(now - self.last_check);
        (self.steps, self.last_check) = (0, now);
    }

    /// Runs work of the program's own, such as filling a buffer, without counting its time as a stall.
    pub fn without_stall<T>(&mut self, work: impl FnOnce() -> T) -> T {
        self.check_clock();
        let result = work();
        self.last_check = Instant::now();
        result
    }

    /// Leaves the time so far out of the cost. Its stalls still count.
    pub fn start(&mut self) {
        self.started = Instant::now();
    }

    /// Ends the timed part, which dealt with so many `elements`.
    pub fn stop(&mut self, elements: usize) {
        self.check_clock();
        self.element_time = Some(self.started.elapsed().as_secs_f64() / elements as f64);
    }

    /// Counts the stalls of another thread.
    pub fn include(&mut self, other: &Self) {
        self.max_stall = self.max_stall.max(other.max_stall);
    }

    pub fn read(self, outcome: Result<(), OutOfMemory>, statistics: &Statistics, limit: Bytes) -> Reading {
        Reading {
            element_ns: self.element_time.unwrap_or_default() * 1e9,
            max_pause_ms: statistics.max_pause.as_secs_f64() * 1e3,
            max_stall_ms: self.max_stall.as_secs_f64() * 1e3,
            collections: statistics.collections,
            full_collections: statistics.full_collections,
            refused_at: outcome.err().map(|_| Bytes::new(self.held).fraction_of(limit)),
            refusal: outcome.err(),
            copied_mib: self.copied.map(|size| size.fraction_of(Bytes::mib(1))),
        }
    }
}
