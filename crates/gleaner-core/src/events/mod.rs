//! The events that a heap raises, and the traits of those who listen to them.
//!
//! These are only definitions. `options` holds listeners, and `observe` reads the options and delivers the events, so
//! this lies below both. Other crates get these names from `observe`.

mod collection;

use std::any::Any;
use std::time::Duration;

pub use collection::{
    Cause, Collection, Evacuation, Kind, Overrun, Phase, PhaseTimes, RegionUse, RootKind, RootsByKind,
    StoppedThread, WorkerReport,
};

use crate::memory::Bytes;

/// Something that happened in a heap.
///
/// A collection raises the first nine in the order listed, and two collections never overlap. The one
/// exception is that the conservative heap's reclaim phase follows `WorldRestarted`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A collection is about to stop the world.
    #[non_exhaustive]
    CollectionStarted {
        /// Collections are numbered from 1.
        number: u64,
        /// What was asked for: `Young` or `Full`. The report at the end says what it came to.
        kind: Kind,
        /// Why it is needed.
        cause: Cause,
    },
    /// Threads are being asked to stop.
    StoppingWorld,
    /// No thread is using the heap.
    WorldStopped,
    /// Evacuating, marking, compacting or reclaiming has begun. Phases do not nest.
    PhaseStarted(Phase),
    /// That phase is over.
    PhaseEnded(Phase),
    /// The embedder has called the collection off. It still restarts the world and ends.
    Abandoned,
    /// Threads are about to be let go.
    RestartingWorld,
    /// Threads are free to run.
    WorldRestarted,
    /// A collection is over.
    CollectionEnded(&'a Collection),
    /// The size that the heap means to stay within has changed.
    #[non_exhaustive]
    HeapResized {
        /// The old size, which is zero the first time.
        from: Bytes,
        /// The new size.
        to: Bytes,
    },
    /// A live object was copied. Only for listeners that [want it](Listener::wants_object_events).
    #[non_exhaustive]
    Promoted {
        /// The size of the copy.
        size: Bytes,
        /// The pauses that the object had survived before this one.
        age: u8,
        /// Where it went.
        destination: Destination,
    },
    /// There was no room to copy a live object, so it stayed where it was. Only for listeners that
    /// [want it](Listener::wants_object_events).
    #[non_exhaustive]
    EvacuationFailed {
        /// The size of the object.
        size: Bytes,
    },
}

/// Where an object was copied to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Destination {
    /// It is still young.
    Survivor,
    /// It is old.
    Old,
}

/// Something that a pause did to a thread. The thread that leads the pause, and those that were
/// blocking, did not have to be stopped and are not reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ThreadEvent {
    /// The thread has stopped. Raised just before [`Event::WorldStopped`].
    #[non_exhaustive]
    Suspended {
        /// The kernel's id for it, as `gettid` gives.
        thread: u32,
        /// From when it was asked to stop until it had.
        time_to_stop: Duration,
    },
    /// The thread may run again. Raised just before [`Event::WorldRestarted`].
    #[non_exhaustive]
    Resumed {
        /// The kernel's id for it.
        thread: u32,
    },
}

/// Hears a heap's events.
///
/// It is called on the thread that leads the collection. If the heap collects while all its threads are
/// blocking, the events are held until one of them is back, and it delivers them. Object events come from
/// several workers at once, unless only one thread is attached. It may read statistics and change
/// listeners. It must not otherwise use the heap, drop the last handle to it, or wait
/// for a thread that uses it, and a panic in it aborts the process.
pub trait Listener: Any + Send + Sync {
    /// Called for each event.
    fn event(&self, event: &Event<'_>);

    /// Whether to hear of each object that is copied or kept, which slows pauses. Asked once.
    fn wants_object_events(&self) -> bool {
        false
    }
}

impl<F: Fn(&Event<'_>) + Send + Sync + 'static> Listener for F {
    fn event(&self, event: &Event<'_>) {
        self(event);
    }
}

/// Hears of threads being stopped and let go, under the same rules as a [`Listener`].
pub trait ThreadListener: Any + Send + Sync {
    /// Called for each event.
    fn event(&self, event: &ThreadEvent);
}

impl<F: Fn(&ThreadEvent) + Send + Sync + 'static> ThreadListener for F {
    fn event(&self, event: &ThreadEvent) {
        self(event);
    }
}
