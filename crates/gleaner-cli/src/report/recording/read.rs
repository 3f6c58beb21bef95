//! Reading a recording's events into pauses. Unknown events and fields are passed over.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use gleaner_core::memory::Bytes;
use gleaner_core::observe::{Cause, Kind, Overrun, Phase, RECORDING_FORMAT, RootKind};
use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::report::input::{WANTED, check_version};
use crate::report::units::{total, total_size};

#[derive(Default)]
pub(super) struct Recording {
    pub program: String,
    pub pauses: Vec<Pause>,
    /// When the heap was closed, unless the file stops before that.
    pub end: Option<Duration>,
    pub layouts: Vec<(String, usize)>,
    /// What stopped the reading, other than the file's end.
    pub damage: Option<String>,
}

pub(super) struct Pause {
    pub number: u64,
    /// `None` if this version does not know the recorded value. The same goes for `cause` and `overrun`.
    pub kind: Option<Kind>,
    pub cause: Option<Cause>,
    pub overrun: Option<Overrun>,
    pub span: Span,
    pub goal: Option<Duration>,
    pub is_conservative: bool,
    pub predicted: Option<Duration>,
    pub before: Bytes,
    pub after: Bytes,
    pub capacity: Bytes,
    pub phases: Vec<(Phase, Span)>,
    pub workers: Vec<(Span, Worker)>,
    pub roots: Vec<(RootKind, Roots)>,
    pub slowest_thread: Option<SlowestThread>,
    pub threshold: Option<u8>,
    pub ages: Vec<usize>,
    /// A letter for each region, or nothing.
    pub regions: String,
}

#[derive(Clone, Copy)]
pub(super) struct Span {
    pub start: Duration,
    pub length: Duration,
}

#[derive(Clone, Copy, Deserialize)]
pub(super) struct Roots {
    pub slots: usize,
    #[serde(deserialize_with = "nanos")]
    pub finding: Duration,
    #[serde(deserialize_with = "nanos")]
    pub processing: Duration,
}

#[derive(Deserialize)]
pub(super) struct SlowestThread {
    pub id: u32,
    pub name: Option<String>,
    #[serde(deserialize_with = "nanos")]
    pub time_to_stop: Duration,
}

/// Sizes are in bytes.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Worker {
    #[serde(rename = "worker")]
    pub index: u16,
    pub steals: usize,
    #[serde(deserialize_with = "nanos")]
    pub termination: Duration,
    pub survived: usize,
    pub promoted: usize,
    pub failed: usize,
    pub waste: usize,
    pub undo_waste: usize,
    pub cards: usize,
    pub remembered_slots: usize,
}

impl SlowestThread {
    pub fn label(&self) -> String {
        let name = self.name.as_deref().filter(|name| !name.is_empty());
        name.map_or(self.id.to_string(), |name| format!("{} ({name})", self.id))
    }
}

impl Span {
    pub fn end(self) -> Duration {
        self.start + self.length
    }
}

impl Pause {
    pub fn length(&self) -> Duration {
        self.span.length
    }

    pub fn kind_name(&self) -> &'static str {
        self.kind.map_or("other", Kind::name)
    }

    pub fn missed_goal(&self) -> bool {
        self.goal.is_some_and(|goal| self.length() > goal)
    }

    /// The time in `phase` while the world was stopped.
    pub fn time_in(&self, phase: Phase) -> Duration {
        let within = |span: Span| span.end().min(self.span.end()).saturating_sub(span.start);
        self.phases.iter().filter(|(each, _)| *each == phase).map(|&(_, span)| within(span)).sum()
    }

    pub fn count(&self, figure: impl Fn(&Worker) -> usize) -> usize {
        total(self.workers.iter().map(|(_, worker)| figure(worker)))
    }

    pub fn size(&self, figure: impl Fn(&Worker) -> usize) -> Bytes {
        Bytes::new(self.count(figure))
    }

    pub fn copied(&self) -> Bytes {
        total_size([self.size(|it| it.survived), self.size(|it| it.promoted)])
    }
}

fn nanos<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    u64::deserialize(deserializer).map(Duration::from_nanos)
}

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow, default)]
    name: Cow<'a, str>,
    #[serde(borrow, default)]
    cat: Cow<'a, str>,
    #[serde(default)]
    ts: f64,
    #[serde(default)]
    dur: f64,
    #[serde(borrow)]
    args: Option<&'a RawValue>,
}

impl<'a> Event<'a> {
    fn args<T: Deserialize<'a>>(&self) -> serde_json::Result<T> {
        // The inner error's position would count from the start of `args`.
        serde_json::from_str(self.args.map_or("{}", RawValue::get))
            .map_err(|_| Error::custom(format_args!("a {:?} event has bad arguments", self.name)))
    }

    fn span(&self) -> Span {
        let time = |micros: f64| Duration::from_nanos((micros * 1e3).round() as u64);
        Span { start: time(self.ts), length: time(self.dur) }
    }
}

#[derive(Deserialize)]
struct Header {
    format: u64,
    #[serde(default)]
    program: serde_json::Value,
}

#[derive(Deserialize)]
struct End {
    layouts: Option<Vec<(String, usize)>>,
}

#[derive(Deserialize)]
struct Summary<'a> {
    number: u64,
    cause: &'a str,
    before: usize,
    after: usize,
    capacity: usize,
    goal: Option<u64>,
    #[serde(default)]
    conservative: bool,
    predicted: Option<u64>,
    overrun: Option<&'a str>,
    roots: BTreeMap<&'a str, Roots>,
    slowest_thread: Option<SlowestThread>,
    threshold: Option<u8>,
    #[serde(default)]
    ages: Vec<usize>,
    #[serde(default)]
    regions: String,
}

fn named<T: Copy>(all: &[T], name_of: fn(T) -> &'static str, name: &str) -> Option<T> {
    all.iter().copied().find(|&each| name_of(each) == name)
}

#[derive(Default)]
struct Reader {
    /// Set by the first event.
    format: Option<u64>,
    recording: Recording,
    /// The phases and workers read so far. They belong to the next pause, whose own event follows theirs.
    phases: Vec<(Phase, Span)>,
    workers: Vec<(Span, Worker)>,
}

impl Reader {
    fn add(&mut self, event: &Event<'_>) -> serde_json::Result<()> {
        match (&*event.cat, &*event.name) {
            ("gc.phase", name) => {
                self.phases.extend(named(Phase::ALL, Phase::name, name).map(|phase| (phase, event.span())));
            }
            ("gc.worker", _) => self.workers.push((event.span(), event.args()?)),
            ("gc.pause", name) => self.add_pause(name, event.span(), event.args()?),
            ("gc", "end") => {
                self.recording.layouts = event.args::<End>()?.layouts.unwrap_or_default();
                self.recording.end = Some(event.span().start);
            }
            _ => {}
        }
        Ok(())
    }

    fn add_pause(&mut self, kind: &str, span: Span, summary: Summary<'_>) {
        let roots = RootKind::ALL.iter().filter_map(|&kind| Some((kind, *summary.roots.get(kind.name())?)));
        self.recording.pauses.push(Pause {
            number: summary.number,
            kind: named(Kind::ALL, Kind::name, kind),
            cause: named(Cause::ALL, Cause::name, summary.cause),
            overrun: summary.overrun.and_then(|key| named(Overrun::ALL, Overrun::key, key)),
            span,
            goal: summary.goal.map(Duration::from_nanos),
            // The precise heap always has a goal.
            is_conservative: summary.conservative || summary.goal.is_none(),
            predicted: summary.predicted.map(Duration::from_nanos),
            before: Bytes::new(summary.before),
            after: Bytes::new(summary.after),
            capacity: Bytes::new(summary.capacity),
            // Draining leaves each vector with no spare room.
            phases: self.phases.drain(..).collect(),
            workers: self.workers.drain(..).collect(),
            roots: roots.filter(|(_, cost)| cost.slots > 0 || !cost.finding.is_zero()).collect(),
            slowest_thread: summary.slowest_thread,
            threshold: summary.threshold,
            ages: summary.ages,
            regions: summary.regions,
        });
    }
}

impl<'de> Visitor<'de> for &mut Reader {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array of events")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut events: A) -> Result<(), A::Error> {
        let first = events.next_element::<Event<'_>>()?.filter(|event| event.name == "gleaner");
        let Some(Ok(Header { format, program })) = first.map(|event| event.args()) else { return Ok(()) };
        self.format = Some(format);
        self.recording.program = program.as_str().unwrap_or_default().to_owned();
        while format <= RECORDING_FORMAT.into()
            && let Some(event) = events.next_element()?
        {
            self.add(&event).map_err(A::Error::custom)?;
        }
        Ok(())
    }
}

impl Recording {
    /// Reads as much as is whole. The pauses are in the order of time.
    pub fn read(text: &[u8]) -> Result<Self, String> {
        let (mut reader, mut json) = (Reader::default(), serde_json::Deserializer::from_slice(text));
        let error = json.deserialize_seq(&mut reader).and_then(|()| json.end()).err();
        match (reader.format, &error) {
            (Some(format), _) => check_version("recording", format, RECORDING_FORMAT)?,
            (None, Some(error)) if error.is_eof() => {
                return Err("was cut short before its first event".into());
            }
            (None, _) => return Err(format!("is not a recording that Gleaner wrote. {WANTED}")),
        }
        let mut recording = reader.recording;
        recording.damage = error.filter(|error| !error.is_eof()).map(|error| error.to_string());
        recording.pauses.sort_by_key(|pause| pause.span.start);
        Ok(recording)
    }
}
