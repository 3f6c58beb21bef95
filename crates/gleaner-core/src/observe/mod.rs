//! What collectors report, and who hears it. Collectors know no output format.

mod collection;
mod log;
mod statistics;

pub use collection::{Cause, Collection, Evacuation, Kind, Overrun, Phase, PhaseTimes, WorkerReport};
pub use statistics::Statistics;

use crate::memory::Bytes;
use crate::options::Options;
use crate::sync::{Arc, Mutex};

/// Something that happened in a heap.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// The world has stopped for a collection.
    #[non_exhaustive]
    CollectionStarted {
        /// Collections are numbered from 1.
        number: u64,
        /// Why it is needed.
        cause: Cause,
    },
    /// A collection is over, and the world is about to restart.
    CollectionEnded(&'a Collection),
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

/// Hears a heap's events.
///
/// It is called while the world is stopped, on any of the collector's threads and on several at once.
/// It must not use the heap or wait for a thread that does, and a panic in it aborts the process.
pub trait Listener: Send + Sync + 'static {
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

/// One heap's listeners and running totals.
pub struct Observers {
    listeners: Vec<Arc<dyn Listener>>,
    object_listeners: Vec<Arc<dyn Listener>>,
    totals: Mutex<Statistics>,
}

impl Observers {
    /// The listeners and outputs that `options` ask for.
    pub fn new(options: &Options) -> Self {
        let settings = options.settings();
        let mut listeners = settings.listeners.clone();
        if settings.log {
            listeners.push(Arc::new(log::Log));
        }
        let object_listeners = listeners.iter().filter(|each| each.wants_object_events()).cloned().collect();
        Self { listeners, object_listeners, totals: Mutex::default() }
    }

    /// Announces a collection, and returns its report to fill in.
    pub fn begin(&self, cause: Cause) -> Collection {
        let number = self.totals.lock().collections + 1;
        tell(&self.listeners, &Event::CollectionStarted { number, cause });
        Collection { number, cause, ..Collection::default() }
    }

    /// Adds a finished collection to the totals and announces it.
    pub fn end(&self, collection: &Collection) {
        self.totals.lock().add(collection);
        tell(&self.listeners, &Event::CollectionEnded(collection));
    }

    /// Whether anyone wants [`promoted`](Self::promoted) and [`evacuation_failed`](Self::evacuation_failed).
    pub fn wants_object_events(&self) -> bool {
        !self.object_listeners.is_empty()
    }

    /// Announces a copy.
    pub fn promoted(&self, size: Bytes, age: u8, destination: Destination) {
        tell(&self.object_listeners, &Event::Promoted { size, age, destination });
    }

    /// Announces an object that could not be copied.
    pub fn evacuation_failed(&self, size: Bytes) {
        tell(&self.object_listeners, &Event::EvacuationFailed { size });
    }

    /// Changes the totals, for work that is not part of a collection.
    pub fn count(&self, change: impl FnOnce(&mut Statistics)) {
        change(&mut self.totals.lock());
    }

    /// Runs `fork` while no other thread holds a lock of ours.
    pub fn around_fork<T>(&self, fork: impl FnOnce() -> T) -> T {
        let _totals = self.totals.lock();
        fork()
    }

    /// The totals so far.
    pub fn statistics(&self) -> Statistics {
        self.totals.lock().clone()
    }
}

fn tell(listeners: &[Arc<dyn Listener>], event: &Event<'_>) {
    listeners.iter().for_each(|listener| listener.event(event));
}
