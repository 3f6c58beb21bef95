//! The settings of a heap, and the one builder that sets them for both kinds of heap.
//!
//! A setting comes from a method of [`Options`], or from text such as `GLEANER_OPTIONS`, which `text` parses. The
//! methods cannot fail. Values are checked when the heap is made, after the environment has been applied on top. The
//! heap then reads them as [`Settings`].

mod text;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

pub use text::OptionError;

use crate::events::Listener;
use crate::memory::Bytes;

const VARIABLE: &str = "GLEANER_OPTIONS";

/// How a heap is set up.
///
/// When the heap is made, the environment variable `GLEANER_OPTIONS` is applied on top, so that a
/// program's users can tune it without recompiling. It is a list such as
/// `heap=512m,workers=2,stress=100,verify`, whose names are these methods' with `-` for `_`.
/// Values are checked then too. A setuid or setgid program ignores the variable.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Options(Settings);

/// The values behind [`Options`], for the heaps to read. `None` leaves the choice to the heap.
#[derive(Clone, Default)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each field is documented by the method of `Options` that sets it")]
pub struct Settings {
    pub heap: Option<Bytes>,
    pub workers: Option<usize>,
    pub pause_goal: Option<Duration>,
    pub headroom: Option<Bytes>,
    pub safepoint_timeout: Option<Duration>,
    pub log: bool,
    pub log_details: bool,
    pub record: Option<PathBuf>,
    pub snapshot: Option<PathBuf>,
    pub profile: Option<PathBuf>,
    pub profile_every: Option<Duration>,
    pub sample_every: Option<Bytes>,
    pub sample_seed: Option<usize>,
    pub layout_stats: Option<PathBuf>,
    pub keep_files: bool,
    pub keep_files_after: Option<SystemTime>,
    pub verify: bool,
    pub stress: Option<usize>,
    pub fail_evacuation: Option<usize>,
    pub poison: bool,
    pub region: Option<Bytes>,
    pub eden: Option<Bytes>,
    pub listeners: Vec<Arc<dyn Listener>>,
    ignore_env: bool,
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The hard limit on the heap, which it will use all of before it works hard. At least 1 MiB.
    /// Without one, the heap follows the live size, within what the machine or container has.
    pub fn heap(mut self, limit: impl Into<Bytes>) -> Self {
        self.0.heap = Some(limit.into());
        self
    }

    /// The threads that work in a pause, from 1 to 1,024. With 1 the heap starts no thread at all.
    /// The default is the number of CPUs that the process may use.
    pub fn workers(mut self, count: usize) -> Self {
        self.0.workers = Some(count);
        self
    }

    /// The time that a pause should stay under. The default is 10 ms.
    pub fn pause_goal(mut self, goal: Duration) -> Self {
        self.0.pause_goal = Some(goal);
        self
    }

    /// What each thread may allocate between two safepoints. A safepoint that cannot free this much
    /// reports that memory has run out. The default is 1 MiB, or an eighth of a smaller heap.
    pub fn headroom(mut self, size: impl Into<Bytes>) -> Self {
        self.0.headroom = Some(size.into());
        self
    }

    /// How long a pause waits before it names, on standard error, the threads that have not reached a
    /// safepoint. It then goes on waiting. The default is 10 s.
    pub fn safepoint_timeout(mut self, timeout: Duration) -> Self {
        self.0.safepoint_timeout = Some(timeout);
        self
    }

    /// Writes a line to standard error for each collection.
    pub fn log(mut self, on: bool) -> Self {
        (self.0.log, self.0.log_details) = (on, false);
        self
    }

    /// Logs each collection's roots, ages and workers too. As text it is `log=details`.
    pub fn log_details(mut self) -> Self {
        (self.0.log, self.0.log_details) = (true, true);
        self
    }

    /// Records every collection in a file for `gleaner report` or Perfetto.
    ///
    /// If a running process or an earlier heap of this one has the name, as here and in the other options
    /// that name files, the process id is added to it. A file that cannot be written costs one warning.
    pub fn record(mut self, file: impl Into<PathBuf>) -> Self {
        self.0.record = Some(file.into());
        self
    }

    /// Writes the reachable objects to a file for `gleaner report` or Chrome's DevTools: when memory first
    /// runs out, or else when the last thread detaches (in the conservative heap, at exit).
    pub fn snapshot(mut self, file: impl Into<PathBuf>) -> Self {
        self.0.snapshot = Some(file.into());
        self
    }

    /// Samples allocations with their stacks, and writes a heap profile for `gleaner report` or pprof: when
    /// memory first runs out, or else at the end.
    pub fn profile(mut self, file: impl Into<PathBuf>) -> Self {
        self.0.profile = Some(file.into());
        self
    }

    /// Also replaces the [`profile`](Self::profile) at this interval, for as long as the program allocates.
    pub fn profile_every(mut self, interval: Duration) -> Self {
        self.0.profile_every = Some(interval);
        self
    }

    /// The mean distance between samples, from 1 byte, which takes every object, to 64 MiB. The default is
    /// 512 KiB. Without [`profile`](Self::profile), the heap samples and writes only when it is asked to.
    pub fn sample_every(mut self, mean: impl Into<Bytes>) -> Self {
        self.0.sample_every = Some(mean.into());
        self
    }

    /// Fixes the random distances between samples, so that a deterministic program repeats its samples.
    pub fn sample_seed(mut self, seed: usize) -> Self {
        self.0.sample_seed = Some(seed);
        self
    }

    /// Writes at exit how many objects of each layout were scanned, as estimated from samples.
    pub fn layout_stats(mut self, file: impl Into<PathBuf>) -> Self {
        self.0.layout_stats = Some(file.into());
        self
    }

    /// Never replaces an output file that is not empty, but adds the process id to the name.
    pub fn keep_files(mut self, on: bool) -> Self {
        (self.0.keep_files, self.0.keep_files_after) = (on, None);
        self
    }

    /// Checks the whole heap around each pause, and aborts with a report at the first fault.
    /// In the precise heap it turns [`poison`](Self::poison) on too.
    pub fn verify(mut self, on: bool) -> Self {
        self.0.verify = on;
        self
    }

    /// Collects at a thread's first safepoint after it has made this many allocations, going through
    /// every kind of collection in turn.
    pub fn stress(mut self, allocations: usize) -> Self {
        self.0.stress = Some(allocations);
        self
    }

    /// Makes each worker fail one in this many copies, as if there were no room.
    pub fn fail_evacuation(mut self, period: usize) -> Self {
        self.0.fail_evacuation = Some(period);
        self
    }

    /// Overwrites memory when it is freed, so that a stale reference fails at once.
    pub fn poison(mut self, on: bool) -> Self {
        self.0.poison = on;
        self
    }

    /// The size of a region, a power of two from 4 KiB to 1 MiB. For tests: tiny regions force rare paths.
    pub fn region(mut self, size: impl Into<Bytes>) -> Self {
        self.0.region = Some(size.into());
        self
    }

    /// Fixes how much is allocated between young pauses, and keeps new objects young however many
    /// survive. For tests and measurements: the heap's own choice is better.
    pub fn eden(mut self, size: impl Into<Bytes>) -> Self {
        self.0.eden = Some(size.into());
        self
    }

    /// Adds a listener for the heap's events.
    pub fn listener(mut self, listener: impl Listener) -> Self {
        self.0.listeners.push(Arc::new(listener));
        self
    }

    /// Opts out of `GLEANER_OPTIONS`.
    pub fn ignore_env(mut self) -> Self {
        self.0.ignore_env = true;
        self
    }

    /// Applies `GLEANER_OPTIONS` now instead of when the heap is made, so that later calls override it.
    pub fn apply_env(self) -> Result<Self, OptionError> {
        match crate::os::variable(VARIABLE).filter(|_| !self.0.ignore_env) {
            Some(list) => self.apply(&list.to_string_lossy()).map_err(|error| error.found_in(VARIABLE)),
            None => Ok(self),
        }
        .map(Self::ignore_env)
    }

    /// Applies the environment and checks every value.
    #[doc(hidden)]
    pub fn resolve(self) -> Result<Self, OptionError> {
        let options = self.apply_env()?;
        options.0.check()?;
        Ok(options)
    }

    #[doc(hidden)]
    pub fn settings(&self) -> &Settings {
        &self.0
    }
}

impl Settings {
    /// Whether the heap takes samples with stacks.
    #[doc(hidden)]
    pub fn is_profiled(&self) -> bool {
        self.profile.is_some() || self.sample_every.is_some()
    }

    /// The `workers` option or its default.
    #[doc(hidden)]
    pub fn worker_count(&self) -> usize {
        self.workers.unwrap_or_else(|| crate::os::usable_cpus().min(text::MOST_WORKERS))
    }
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settings")
            .field("heap", &self.heap)
            .field("workers", &self.workers)
            .field("pause_goal", &self.pause_goal)
            .field("stress", &self.stress)
            .field("verify", &self.verify)
            .finish_non_exhaustive()
    }
}
