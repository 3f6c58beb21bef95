//! The report of one collection.

use std::fmt;
use std::time::{Duration, Instant};

use crate::memory::Bytes;
use crate::trace::RootTimes;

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
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$variant => $text,)* })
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
        /// Evacuated the young objects and began concurrent marking.
        MarkStart = "mark-start",
        /// Evacuated the young objects, finished marking and freed what was dead.
        Remark = "remark",
        /// Evacuated the young objects and some sparse old regions.
        Mixed = "mixed",
        /// Traced the whole heap and, in a precise one, compacted it.
        Full = "full",
        /// Began a full collection and gave it up when the embedder said so.
        Abandoned = "abandoned",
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
        /// Every pause visits every root.
        Roots = "the roots alone take that long",
        /// Many old objects were written to, or a large logged one.
        Remembered = "many old slots were written",
        /// What survived could not be shared among workers, as with one long list.
        SerialCopy = "the survivors could not be copied in parallel",
        /// More survived than was predicted.
        Survivors = "more survived than predicted",
        /// Finishing marking, freeing and queueing destructors.
        Reclaiming = "reclaiming took that long",
        /// Full collections do not try to meet the goal.
        FullCollection = "it was a full collection",
        /// The `verify` option's checks.
        Verifying = "the heap was being verified",
    }
}

/// The time that a pause spent in each [`Phase`].
#[derive(Clone, Debug, Default)]
pub struct PhaseTimes([Duration; Phase::ALL.len()]);

impl PhaseTimes {
    /// The time spent in `phase`.
    pub fn get(&self, phase: Phase) -> Duration {
        self.0[phase as usize]
    }

    /// Charges the time since `clock` to `phase`, and sets `clock` to now.
    #[doc(hidden)]
    pub fn charge(&mut self, phase: Phase, clock: &mut Instant) {
        let now = Instant::now();
        self.0[phase as usize] += now - std::mem::replace(clock, now);
    }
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
    /// From asking threads to stop until they were free to run.
    pub pause: Duration,
    /// Where that time went.
    pub phases: PhaseTimes,
    /// Why it missed the pause goal, if it did.
    pub overrun: Option<Overrun>,
    /// The cost of the roots.
    pub roots: RootTimes,
    /// Bytes in objects, live or not, before it.
    pub used_before: Bytes,
    /// Bytes in objects after it.
    pub used_after: Bytes,
    /// The size that the heap means to stay within.
    pub capacity: Bytes,
    /// What was copied, unless it was a full collection.
    pub evacuation: Evacuation,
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

/// One worker's share of an evacuation.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct WorkerReport {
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
    /// Batches of work taken from other workers.
    pub steals: usize,
    /// Time spent without work.
    pub termination: Duration,
}
