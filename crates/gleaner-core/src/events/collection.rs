//! The report of one collection.

use std::fmt;
use std::ops::{AddAssign, Range};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::memory::Bytes;
use crate::trace::{RootTimes, SharingCost};

/// Declares a public enum whose variants have names for people.
macro_rules! named_enum {
    ($(#[$meta:meta])* $name:ident { $($(#[$variant_meta:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $name { $($(#[$variant_meta])* $variant,)* }

        impl $name {
            /// Every variant.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// Its name in logs and recordings.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $text,)* }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.name())
            }
        }
    };
}

named_enum! {
    /// What a pause did.
    #[derive(Default)]
    Kind {
        /// Evacuated the young objects.
        #[default]
        Young = "young",
        /// Began concurrent marking and, in a precise heap, evacuated the young objects.
        MarkStart = "mark-start",
        /// Finished marking and freed what was dead. A precise heap also evacuated the young objects.
        Remark = "remark",
        /// Evacuated the young objects and some sparse old regions.
        Mixed = "mixed",
        /// Traced the whole heap and, in a precise one, compacted it.
        Full = "full",
        /// Began a full collection and gave it up when the embedder said so.
        Abandoned = "abandoned",
        /// Took the conservative heap's roots again for concurrent marking, to leave the remark less to do.
        Preclean = "preclean",
    }
}

named_enum! {
    /// Why a collection ran.
    #[derive(Default)]
    Cause {
        /// The program used up its allocation budget.
        #[default]
        Allocation = "allocation",
        /// The heap was at its limit.
        Limit = "limit",
        /// Memory that objects own outside the heap had grown.
        External = "external",
        /// Concurrent marking was due to start or finish.
        Marking = "marking",
        /// The program was quiet, so memory might be given back.
        Idle = "idle",
        /// The embedder asked.
        Request = "request",
        /// The `stress` option.
        Stress = "stress",
    }
}

named_enum! {
    /// A part of a pause.
    Phase {
        /// Waiting for threads to stop.
        Stop = "stop",
        /// Finding and processing roots.
        Roots = "roots",
        /// Copying live objects, starting from roots, cards and logged objects.
        Evacuate = "evacuate",
        /// Marking live objects.
        Mark = "mark",
        /// Sliding live objects together.
        Compact = "compact",
        /// Freeing memory and queueing destructors.
        Reclaim = "reclaim",
        /// The `verify` option's checks.
        Verify = "verify",
    }
}

named_enum! {
    /// The main reason why a pause took longer than the goal.
    Overrun {
        /// A thread was slow to reach a safepoint.
        SlowSafepoint = "a thread was slow to reach a safepoint",
        /// A pause cannot leave roots for later.
        Roots = "the roots alone take that long",
        /// Many old objects were written to, or a large logged one.
        Remembered = "many old slots were written",
        /// What survived could not be shared among workers, as with one long list.
        SerialCopy = "the survivors could not be copied in parallel",
        /// More survived than was predicted.
        Survivors = "more survived than predicted",
        /// Finishing marking, freeing and queueing destructors.
        Reclaiming = "reclaiming took that long",
        /// Memory ran short, so the pause did at once what is otherwise spread out.
        NearlyFull = "the heap was nearly full",
        /// Full collections do not try to meet the goal.
        FullCollection = "it was a full collection",
        /// The `verify` option's checks.
        Verifying = "the heap was being verified",
        /// The conservative heap's remark found much that was not yet marked, or has a very large heap to go over.
        LeftToMark = "much was left to mark",
    }
}

impl Overrun {
    /// Its name in recordings, which unlike its wording never changes.
    pub const fn key(self) -> &'static str {
        match self {
            Self::SlowSafepoint => "slow-safepoint",
            Self::Roots => "roots",
            Self::Remembered => "remembered",
            Self::SerialCopy => "serial-copy",
            Self::Survivors => "survivors",
            Self::Reclaiming => "reclaiming",
            Self::NearlyFull => "nearly-full",
            Self::FullCollection => "full-collection",
            Self::Verifying => "verifying",
            Self::LeftToMark => "left-to-mark",
        }
    }
}

named_enum! {
    /// Where roots come from.
    RootKind {
        /// The threads' own: what they report or, in the conservative heap, their stacks and registers.
        Threads = "threads",
        /// Those of no thread: what the runtime reports or, in the conservative heap, static data.
        Globals = "globals",
        /// Pins, and the precise heap's ambiguous roots.
        Pinned = "pinned",
        /// Objects that wait for their finalizers.
        Finalizers = "finalizers",
    }
}

/// The cost of each [`RootKind`]. The thread that leads a pause bears all of it.
#[derive(Clone, Copy, Debug, Default)]
pub struct RootsByKind([RootTimes; RootKind::ALL.len()]);

impl RootsByKind {
    /// The cost of one kind.
    pub fn get(&self, kind: RootKind) -> RootTimes {
        self.0[kind as usize]
    }

    #[doc(hidden)]
    pub fn add(&mut self, kind: RootKind, times: RootTimes) {
        self.0[kind as usize] += times;
    }

    #[doc(hidden)]
    pub fn total(&self) -> RootTimes {
        let mut total = RootTimes::default();
        self.0.iter().for_each(|&times| total += times);
        total
    }
}

impl AddAssign for RootsByKind {
    fn add_assign(&mut self, other: Self) {
        RootKind::ALL.iter().for_each(|&kind| self.add(kind, other.get(kind)));
    }
}

/// The time that a pause spent in each [`Phase`].
#[derive(Clone, Debug, Default)]
pub struct PhaseTimes {
    totals: [Duration; Phase::ALL.len()],
    /// In the order of time. No pause has this many.
    steps: [Option<(Phase, Duration)>; 20],
}

impl PhaseTimes {
    /// The time spent in `phase`.
    pub fn get(&self, phase: Phase) -> Duration {
        self.totals[phase as usize]
    }

    /// Charges the time since `clock` to `phase`, and sets `clock` to now.
    #[doc(hidden)]
    pub fn charge(&mut self, phase: Phase, clock: &mut Instant) {
        crate::faults::delay_point();
        let now = Instant::now();
        let time = now - std::mem::replace(clock, now);
        self.totals[phase as usize] += time;
        let count = self.steps().count();
        match &mut self.steps[count.saturating_sub(1)..] {
            [Some((last, length)), ..] if *last == phase => *length += time,
            [free @ None, ..] | [_, free, ..] => *free = Some((phase, time)),
            _ => {}
        }
    }

    /// The phases as they followed each other. One may come several times.
    pub(crate) fn steps(&self) -> impl Iterator<Item = (Phase, Duration)> {
        self.steps.iter().map_while(|&step| step)
    }
}

/// A thread that a pause had to wait for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StoppedThread {
    /// The kernel's id for it, as `gettid` gives.
    pub id: u32,
    /// Its name when it attached, in the precise heap.
    pub name: Option<Arc<str>>,
    /// From when it was asked to stop until it had.
    pub time_to_stop: Duration,
}

impl StoppedThread {
    #[doc(hidden)]
    pub fn new(id: u32, name: Option<Arc<str>>, time_to_stop: Duration) -> Self {
        Self { id, name, time_to_stop }
    }
}

/// What a region holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "these are the precise heap's terms")]
pub enum RegionUse {
    Free,
    Young,
    Old,
    Candidate,
    Large,
}

/// One pause.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Collection {
    /// Collections are numbered from 1.
    pub number: u64,
    /// What it did.
    pub kind: Kind,
    /// Why it ran.
    pub cause: Cause,
    /// When it asked threads to stop, counted from the making of the heap.
    pub start: Duration,
    /// From asking threads to stop until they were free to run.
    pub pause: Duration,
    /// What it was meant to stay under. The conservative heap has a goal only in incremental mode.
    pub goal: Option<Duration>,
    /// Whether it was of the conservative heap.
    pub is_conservative: bool,
    /// How long its roots and evacuation were expected to take, if it evacuated.
    pub predicted: Option<Duration>,
    /// The last thread to stop, if any had to be waited for.
    pub slowest_thread: Option<StoppedThread>,
    /// Where the time went. The conservative heap reclaims after the pause.
    pub phases: PhaseTimes,
    /// Why it missed the pause goal, if it did.
    pub overrun: Option<Overrun>,
    /// The cost of the roots.
    pub roots: RootTimes,
    /// The same, by kind of root.
    pub roots_by_kind: RootsByKind,
    /// Bytes in objects, live or not, before it.
    pub used_before: Bytes,
    /// Bytes in objects after it.
    pub used_after: Bytes,
    /// The size that the heap means to stay within.
    pub capacity: Bytes,
    /// What was copied, unless it was a full collection.
    pub evacuation: Evacuation,
    /// Each worker that marked in the pause. These copy nothing.
    pub markers: Vec<WorkerReport>,
    /// The regions as it found them, if the recording wanted a map.
    #[doc(hidden)]
    pub regions: Vec<RegionUse>,
}

/// The evacuation in one pause.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Evacuation {
    /// Objects that had survived this many pauses went to old space.
    pub tenuring_threshold: u8,
    /// Bytes of young objects that survived, by the number of pauses that they had survived before.
    pub ages: [Bytes; 16],
    /// The words that survived in each young region.
    pub surviving_words: Vec<usize>,
    /// The old regions that were evacuated too.
    pub old_regions: usize,
    /// Each worker that took part.
    pub workers: Vec<WorkerReport>,
}

impl Evacuation {
    /// The sum of one figure over all workers.
    pub fn total<T: std::iter::Sum>(&self, figure: impl Fn(&WorkerReport) -> T) -> T {
        self.workers.iter().map(figure).sum()
    }
}

/// One worker's share of an evacuation or of marking.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct WorkerReport {
    /// Its number. Worker 0 is the thread that led the pause.
    pub index: usize,
    /// For any other worker, from when it first joined in until it last left.
    pub helped: Option<Range<Instant>>,
    /// Bytes copied to survivor space.
    pub survived: Bytes,
    /// Bytes copied to old space.
    pub promoted: Bytes,
    /// Bytes that stayed in place because there was no room to copy them.
    pub failed: Bytes,
    /// Bytes left unused at the ends of copy buffers.
    pub waste: Bytes,
    /// Bytes of copies that lost a race to another worker and could not be taken back.
    pub undo_waste: Bytes,
    /// Dirty cards scanned.
    pub cards: usize,
    /// Slots visited for those cards, for logged objects and for remembered sets.
    pub remembered_slots: usize,
    /// Times that it took the heap's lock to get room for copies.
    pub refills: usize,
    /// Copies that it gave up because another worker made one first.
    pub lost_races: usize,
    /// Batches of work taken from other workers.
    pub steals: usize,
    /// Time spent without work.
    pub termination: Duration,
}

impl WorkerReport {
    /// Adds what the tracer knows of the worker.
    #[doc(hidden)]
    #[must_use]
    pub fn with_sharing(self, cost: SharingCost) -> Self {
        let SharingCost { worker, helped, steals, termination } = cost;
        Self { index: worker, helped: helped.map(|(from, to)| from..to), steals, termination, ..self }
    }
}
