//! The `record` option: Chrome's trace format, as an array with an event on each line.
//!
//! The thread that led a collection adds it once the world has restarted, so no thread is started and
//! memory is one buffer. A collection's own event follows those of its phases and workers, so a reader
//! of a file that was cut short never sees half a collection. Times in `args` are nanoseconds.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::file::OutputFile;
use super::pieces::{Micros, put};
use crate::observe::{Collection, Kind, LayoutCounts, Phase, RegionUse, RootKind, WorkerReport};
use crate::options::Settings;
use crate::os;

/// The version of the recording's format. It rises only when an older reader would be misled.
pub const RECORDING_FORMAT: u32 = 1;

const BUFFER_BYTES: usize = 64 << 10;
/// A collection is written at once unless the last write was this recent, so a crash loses little.
const WRITE_INTERVAL: Duration = Duration::from_millis(20);
const LEAST_MAP_INTERVAL: Duration = Duration::from_millis(20);
/// A map of more regions than this shows an even sample.
const LONGEST_MAP: usize = 2048;

const PAUSES: usize = 1;
const PHASES: usize = 2;
const MARKING: usize = 3;
const FIRST_WORKER: usize = 10;

pub(super) struct Recorder {
    file: OutputFile,
    header: Value,
    born: Instant,
    process: u32,
    buffer: String,
    written_at: Duration,
    next_map: Duration,
    named_workers: usize,
    marking_since: Option<Duration>,
}

impl Recorder {
    pub(super) fn new(file: OutputFile, born: Instant, settings: &Settings) -> Self {
        // musl tells a shared library nothing of the arguments.
        let program = std::env::args_os().next().or_else(|| Some(std::env::current_exe().ok()?.into()));
        let program = program.unwrap_or_default();
        let header = json!({
            "format": RECORDING_FORMAT,
            "version": env!("CARGO_PKG_VERSION"),
            "program": program.to_string_lossy(),
            "limit": settings.heap.map(|limit| limit.get()),
        });
        let (process, buffer, written_at, next_map) = Default::default();
        let mut recorder = Self {
            file,
            header,
            born,
            process,
            buffer,
            written_at,
            next_map,
            named_workers: 0,
            marking_since: None,
        };
        recorder.start();
        recorder
    }

    pub(super) fn is_inherited(&self) -> bool {
        self.file.is_inherited()
    }

    pub(super) fn wants_regions(&self, now: Duration) -> bool {
        now >= self.next_map && self.file.is_open()
    }

    pub(super) fn add(&mut self, collection: &Collection) {
        if self.file.leave_parent() {
            self.start();
        }
        if !self.file.is_open() {
            return;
        }
        self.format(collection);
        let now = collection.start + collection.pause;
        let is_notable = collection.kind == Kind::Full && collection.pause >= WRITE_INTERVAL / 4;
        let is_due = self.buffer.len() >= BUFFER_BYTES || now >= self.written_at + WRITE_INTERVAL;
        if is_due || is_notable || self.file.is_stale() {
            self.written_at = now;
            self.flush();
        }
    }

    pub(super) fn finish(mut self, layouts: Option<&LayoutCounts>) {
        if self.file.is_stale() {
            return self.file.leave();
        }
        let layouts = layouts.map(|counts| counts.lines().collect::<Vec<_>>());
        let time = self.born.elapsed().as_secs_f64() * 1e6;
        let end = json!({
            "name": "end", "cat": "gc", "ph": "I", "s": "t", "pid": self.process, "tid": PAUSES, "ts": time,
            "args": { "layouts": layouts },
        });
        self.buffer += &format!(",\n{end}\n]\n");
        self.flush();
    }

    fn start(&mut self) {
        (self.process, self.named_workers) = (std::process::id(), 0);
        self.buffer = format!("[{}", self.metadata("gleaner", 0, &self.header));
        self.name("process_name", 0, self.header["program"].clone());
        for (track, name) in [(PAUSES, "pauses"), (PHASES, "phases"), (MARKING, "concurrent marking")] {
            self.name("thread_name", track, name.into());
        }
        if !self.file.is_stale() {
            self.flush();
        }
    }

    fn metadata(&self, name: &str, track: usize, args: &Value) -> Value {
        json!({ "name": name, "cat": "__metadata", "ph": "M", "pid": self.process, "tid": track, "ts": 0, "args": args })
    }

    fn name(&mut self, what: &str, track: usize, name: Value) {
        self.buffer += &format!(",\n{}", self.metadata(what, track, &json!({ "name": name })));
    }

    fn flush(&mut self) {
        self.file.append(self.buffer.as_bytes());
        self.buffer.clear();
    }

    /// Writes an event as far as the inside of its `args`.
    fn slice(&mut self, name: &str, category: &str, track: usize, start: Duration, length: Duration) {
        put!(
            self.buffer,
            ",\n{\"name\":\"",
            name,
            "\",\"cat\":\"gc.",
            category,
            "\",\"ph\":\"X\",\"pid\":",
            self.process
        );
        put!(
            self.buffer,
            ",\"tid\":",
            track,
            ",\"ts\":",
            Micros(start),
            ",\"dur\":",
            Micros(length),
            ",\"args\":{"
        );
    }

    fn format(&mut self, collection: &Collection) {
        let (start, end) = (collection.start, collection.start + collection.pause);
        let (mut clock, mut evacuating, mut marking) = (start, None, None);
        for (phase, length) in collection.phases.steps() {
            // The conservative heap reclaims after the world has restarted.
            if phase == Phase::Reclaim && collection.is_conservative {
                clock = clock.max(end);
            }
            self.slice(phase.name(), "phase", PHASES, clock, length);
            self.buffer += "}}";
            match phase {
                Phase::Evacuate => evacuating.get_or_insert(clock..clock).end = clock + length,
                Phase::Mark => marking.get_or_insert(clock..clock).end = clock + length,
                _ => {}
            }
            clock += length;
        }
        for (phase, span, workers) in [
            (Phase::Evacuate, evacuating, &collection.evacuation.workers),
            (Phase::Mark, marking, &collection.markers),
        ] {
            let span = span.unwrap_or(start..end);
            workers.iter().for_each(|worker| self.worker(phase, worker, span.start, span.end));
        }
        if matches!(collection.kind, Kind::MarkStart | Kind::Remark | Kind::Full | Kind::Abandoned) {
            let next = (collection.kind == Kind::MarkStart).then_some(end);
            if let Some(since) = std::mem::replace(&mut self.marking_since, next) {
                self.slice("marking", "concurrent", MARKING, since, start.saturating_sub(since));
                self.buffer += "}}";
            }
        }
        for (time, used) in [(start, collection.used_before), (end, collection.used_after)] {
            put!(self.buffer, ",\n{\"name\":\"heap\",\"cat\":\"gc\",\"ph\":\"C\",\"pid\":", self.process);
            put!(
                self.buffer,
                ",\"tid\":",
                PAUSES,
                ",\"ts\":",
                Micros(time),
                ",\"args\":{\"used\":",
                used.get()
            );
            put!(self.buffer, ",\"capacity\":", collection.capacity.get(), "}}");
        }
        self.slice(collection.kind.name(), "pause", PAUSES, start, collection.pause);
        self.summary(collection);
        if !collection.regions.is_empty() {
            // Maps of the regions get rarer as a run goes on, so that a long run has a few thousand at most.
            self.next_map = start + LEAST_MAP_INTERVAL.max(start / 200);
            self.regions(collection);
        }
        self.buffer += "}}";
    }

    /// The thread that leads works from `start` to `end`, and a helper for as long as it says.
    fn worker(&mut self, phase: Phase, worker: &WorkerReport, start: Duration, end: Duration) {
        while self.named_workers <= worker.index {
            let index = self.named_workers;
            self.name("thread_name", FIRST_WORKER + index, format!("worker {index}").into());
            self.named_workers += 1;
        }
        let (start, length) = match &worker.helped {
            Some(span) => (span.start - self.born, span.end - span.start),
            None => (start, end - start),
        };
        self.slice(phase.name(), "worker", FIRST_WORKER + worker.index, start, length);
        put!(self.buffer, "\"worker\":", worker.index, ",\"steals\":", worker.steals);
        put!(self.buffer, ",\"termination\":", worker.termination);
        for (name, count) in [
            ("survived", worker.survived.get()),
            ("promoted", worker.promoted.get()),
            ("failed", worker.failed.get()),
            ("waste", worker.waste.get()),
            ("undo_waste", worker.undo_waste.get()),
            ("cards", worker.cards),
            ("remembered_slots", worker.remembered_slots),
        ] {
            if count > 0 {
                put!(self.buffer, ",\"", name, "\":", count);
            }
        }
        self.buffer += "}}";
    }

    fn summary(&mut self, collection: &Collection) {
        let (out, evacuation) = (&mut self.buffer, &collection.evacuation);
        put!(*out, "\"number\":", collection.number, ",\"cause\":\"", collection.cause.name());
        put!(
            *out,
            "\",\"before\":",
            collection.used_before.get(),
            ",\"after\":",
            collection.used_after.get()
        );
        put!(*out, ",\"capacity\":", collection.capacity.get());
        if let Some(goal) = collection.goal {
            put!(*out, ",\"goal\":", goal);
        }
        if collection.is_conservative {
            *out += ",\"conservative\":true";
        }
        if let Some(time) = collection.predicted {
            put!(*out, ",\"predicted\":", time);
        }
        if let Some(reason) = collection.overrun {
            put!(*out, ",\"overrun\":\"", reason.key(), "\"");
        }
        *out += ",\"roots\":{";
        for (position, &kind) in RootKind::ALL.iter().enumerate() {
            let (roots, comma) = (collection.roots_by_kind.get(kind), if position == 0 { "" } else { "," });
            put!(*out, comma, "\"", kind.name(), "\":{\"slots\":", roots.slots);
            put!(*out, ",\"finding\":", roots.finding, ",\"processing\":", roots.processing, "}");
        }
        *out += "}";
        if !evacuation.workers.is_empty() {
            let ages = evacuation.ages.map(|size| size.get());
            let ages = &ages[..ages.iter().rposition(|&size| size > 0).map_or(0, |last| last + 1)];
            put!(*out, ",\"threshold\":", evacuation.tenuring_threshold, ",\"ages\":", ages);
            put!(*out, ",\"old_regions\":", evacuation.old_regions);
        }
        if let Some(thread) = &collection.slowest_thread {
            let name = Value::from(thread.name_if_slow()).to_string();
            put!(*out, ",\"slowest_thread\":{\"id\":", thread.id, ",\"name\":", &*name);
            put!(*out, ",\"time_to_stop\":", thread.time_to_stop, "}");
        }
    }

    fn regions(&mut self, collection: &Collection) {
        let letter = |region: &RegionUse| match region {
            RegionUse::Free => '.',
            RegionUse::Young => 'y',
            RegionUse::Old => 'o',
            RegionUse::Candidate => 'c',
            RegionUse::Large => 'L',
        };
        let (regions, words) = (&collection.regions, &collection.evacuation.surviving_words);
        let map: String = regions.iter().step_by(regions.len().div_ceil(LONGEST_MAP)).map(letter).collect();
        let words = &words[..words.len().min(LONGEST_MAP)];
        put!(self.buffer, ",\"region_count\":", regions.len(), ",\"regions\":\"", &*map);
        put!(self.buffer, "\",\"surviving_words\":", words);
    }
}

impl crate::observe::StoppedThread {
    /// Its name, which is worth asking the system for only if the thread held up the pause.
    pub(super) fn name_if_slow(&self) -> Option<String> {
        let ask = || (self.time_to_stop >= Duration::from_millis(1)).then(|| os::thread_name(self.id))?;
        self.name.as_deref().map(str::to_owned).or_else(ask)
    }
}
