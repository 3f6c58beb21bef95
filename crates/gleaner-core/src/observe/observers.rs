//! The calls by which a collector says what it is doing.
//!
//! A collection calls `start`, `stopping`, `stopped`, then `enter` for each phase, and then `restarting`, `restarted`
//! and `end`. From `stopping` to `restarted` none of them allocates, since a stopped thread may be inside `malloc`. The
//! exception is when events are held for later [`Delivery`], which only the precise heap asks for.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use super::held::HeldEvents;
use super::listeners::listening;
use super::output::Outputs;
use super::profile::Profiler;
use super::{
    Cause, Collection, Destination, Event, Kind, LayoutCounts, Listener, Listeners, Occasion, Phase,
    Statistics, StoppedThread, ThreadEvent, Utilisation,
};
use crate::memory::Bytes;
use crate::options::Options;
use crate::os;
use crate::sync::{Mutex, MutexGuard};

/// Which events of a collection reach listeners as they happen. The others are held for a thread of the
/// program to deliver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// All of them, on whichever thread raises them.
    All,
    /// All but those about objects, which wait for the leader's next event.
    OnLeader,
    /// None, because a thread of the collector leads. They wait for [`Observers::deliver_held`].
    None,
}

/// One heap's listeners, running totals and outputs.
pub struct Observers {
    born: Instant,
    /// The listeners from the options, each with whether it wants object events.
    fixed: Vec<(Arc<dyn Listener>, bool)>,
    listeners: Listeners,
    held: HeldEvents,
    /// Relaxed, all three: they change only on the thread that is collecting, before it wakes any helper.
    delivery: AtomicU8,
    wants_objects: AtomicBool,
    capacity: AtomicUsize,
    turn: Mutex<()>,
    progress: Mutex<Progress>,
    totals: Mutex<(Statistics, Utilisation)>,
    outputs: Arc<Outputs>,
}

/// The collection that is under way.
#[derive(Default)]
struct Progress {
    phase: Option<Phase>,
    slowest: Option<StoppedThread>,
}

impl Observers {
    /// The listeners and outputs that `options` ask for, in a heap that counts no layouts.
    pub fn new(options: &Options) -> Self {
        Self::with_layouts(options, None)
    }

    /// Like [`new`](Self::new), for a heap that adds the layouts of its surviving samples to `layouts`.
    pub fn with_layouts(options: &Options, layouts: Option<Arc<Mutex<LayoutCounts>>>) -> Self {
        let (settings, born) = (options.settings(), Instant::now());
        Self {
            born,
            fixed: settings
                .listeners
                .iter()
                .map(|each| (Arc::clone(each), each.wants_object_events()))
                .collect(),
            listeners: Listeners::default(),
            held: HeldEvents::default(),
            delivery: AtomicU8::new(Delivery::All as u8),
            wants_objects: AtomicBool::new(false),
            capacity: AtomicUsize::new(0),
            turn: Mutex::default(),
            progress: Mutex::default(),
            totals: Mutex::new((Statistics::default(), Utilisation::new(&Statistics::WINDOWS))),
            outputs: os::with_default_floats(|| Outputs::open(settings, born, layouts)),
        }
    }

    /// The listeners that can be changed.
    pub fn listeners(&self) -> &Listeners {
        &self.listeners
    }

    /// Waits until the previous collection has raised its last event. A heap needs this if its next collection may
    /// start as soon as the world has restarted, since the events of the two would overlap.
    pub fn lock_events(&self) -> MutexGuard<'_, ()> {
        self.turn.lock()
    }

    /// Says how the next collection's events are delivered. The caller has its [turn](Self::lock_events).
    pub fn set_delivery(&self, delivery: Delivery) {
        self.delivery.store(delivery as u8, Relaxed);
    }

    /// Delivers the events that have been held, on the calling thread.
    #[inline]
    pub fn deliver_held(&self) {
        self.held.drain(|event| self.deliver(event));
    }

    /// Announces a collection, and returns its report to fill in.
    pub fn start(&self, kind: Kind, cause: Cause) -> Collection {
        let number = self.totals.lock().0.collections + 1;
        self.listeners.threads.activate();
        let wants_objects = self.listeners.events.activate() || self.fixed.iter().any(|&(_, wants)| wants);
        self.wants_objects.store(wants_objects, Relaxed);
        self.tell(Event::CollectionStarted { number, kind, cause });
        Collection { number, cause, start: self.born.elapsed(), ..Collection::default() }
    }

    /// Announces that the world is being stopped, and returns the time from which the pause counts.
    pub fn stopping(&self, collection: &mut Collection) -> Instant {
        *self.progress.lock() = Progress::default();
        let now = Instant::now();
        collection.start = now - self.born;
        self.tell(Event::StoppingWorld);
        now
    }

    /// Announces that a thread has stopped.
    pub fn suspended(&self, thread: &StoppedThread) {
        let mut progress = self.progress.lock();
        if progress.slowest.as_ref().is_none_or(|slowest| thread.time_to_stop > slowest.time_to_stop) {
            progress.slowest = Some(thread.clone());
        }
        drop(progress);
        let event = ThreadEvent::Suspended { thread: thread.id, time_to_stop: thread.time_to_stop };
        self.listeners.threads.call(false, |listener| listener.event(&event));
    }

    /// Announces that every thread has stopped.
    pub fn stopped(&self, collection: &mut Collection) {
        collection.slowest_thread = self.progress.lock().slowest.take();
        self.tell(Event::WorldStopped);
    }

    /// Ends the phase that is under way, if any, and starts `phase`.
    pub fn enter(&self, phase: Phase) {
        self.change_phase(Some(phase));
    }

    /// Ends the phase, and announces that the world is about to restart.
    pub fn restarting(&self, collection: &Collection) {
        self.change_phase(None);
        if collection.kind == Kind::Abandoned {
            self.tell(Event::Abandoned);
        }
        self.tell(Event::RestartingWorld);
    }

    /// Announces that the thread with this kernel id may run.
    pub fn resumed(&self, thread: u32) {
        self.listeners.threads.call(false, |listener| listener.event(&ThreadEvent::Resumed { thread }));
    }

    /// Announces that every thread may run.
    pub fn restarted(&self) {
        self.tell(Event::WorldRestarted);
    }

    /// Adds a finished collection to the totals, unless that has been done. It may allocate.
    pub fn tally(&self, collection: &Collection) {
        let (totals, utilisation) = &mut *self.totals.lock();
        if totals.collections < collection.number {
            os::with_default_floats(|| {
                utilisation.add(collection.start, collection.pause);
                totals.add(collection, utilisation);
            });
        }
    }

    /// Tallies a finished collection, announces it and writes it to the outputs. The world is running.
    pub fn end(&self, collection: &Collection) {
        self.change_phase(None);
        self.tally(collection);
        os::with_default_floats(|| self.outputs.collection(collection));
        match self.is_delivering(Delivery::None) {
            true if self.has_listener() => self.held.add_end(collection),
            true => {}
            false => self.deliver(&Event::CollectionEnded(collection)),
        }
    }

    /// Announces the heap's size, if it has changed.
    pub fn resized(&self, to: Bytes) {
        let from = Bytes::new(self.capacity.swap(to.get(), Relaxed));
        if from != to {
            self.tell(Event::HeapResized { from, to });
        }
    }

    /// Whether anyone wants [`promoted`](Self::promoted) and [`evacuation_failed`](Self::evacuation_failed).
    #[inline]
    pub fn wants_object_events(&self) -> bool {
        self.wants_objects.load(Relaxed)
    }

    /// Announces a copy.
    #[inline]
    pub fn promoted(&self, size: Bytes, age: u8, destination: Destination) {
        if self.wants_object_events() {
            self.tell(Event::Promoted { size, age, destination });
        }
    }

    /// Announces an object that could not be copied.
    #[inline]
    pub fn evacuation_failed(&self, size: Bytes) {
        if self.wants_object_events() {
            self.tell(Event::EvacuationFailed { size });
        }
    }

    /// Whether to fill in [`Collection::regions`], which is wanted now and then while recording.
    pub fn wants_regions(&self, collection: &Collection) -> bool {
        self.outputs.wants_regions(collection.start)
    }

    /// Has `write` write a snapshot to the file of the `snapshot` option, if `occasion` calls for one.
    /// No lock is held meanwhile. `write` returns the number of objects.
    pub fn snapshot(&self, occasion: Occasion, write: impl FnOnce(&mut dyn Write) -> io::Result<usize>) {
        os::with_default_floats(|| self.outputs.snapshot(occasion, write));
    }

    /// The heap profile, if an option calls for samples.
    #[inline]
    pub fn profiler(&self) -> Option<&Profiler> {
        self.outputs.profiler.as_ref()
    }

    /// Changes the totals, for work that is not part of a collection.
    pub fn count(&self, change: impl FnOnce(&mut Statistics)) {
        change(&mut self.totals.lock().0);
    }

    /// Runs `fork` while holding the locks that a parked or unattached thread could take, so that the child finds them
    /// free. The other locks here are taken only by running threads.
    pub fn around_fork<T>(&self, fork: impl FnOnce() -> T) -> T {
        let _totals = self.totals.lock();
        self.listeners.around_fork(|| match self.profiler() {
            Some(profiler) => profiler.around_fork(fork),
            None => fork(),
        })
    }

    /// The totals so far.
    pub fn statistics(&self) -> Statistics {
        let mut totals = self.totals.lock().0.clone();
        totals.elapsed = self.born.elapsed();
        totals
    }

    fn change_phase(&self, next: Option<Phase>) {
        let last = std::mem::replace(&mut self.progress.lock().phase, next);
        if last != next {
            if let Some(last) = last {
                self.tell(Event::PhaseEnded(last));
            }
            if let Some(next) = next {
                self.tell(Event::PhaseStarted(next));
            }
        }
    }

    fn is_delivering(&self, delivery: Delivery) -> bool {
        self.delivery.load(Relaxed) == delivery as u8
    }

    fn has_listener(&self) -> bool {
        !self.fixed.is_empty() || self.listeners.get().is_some()
    }

    fn tell(&self, event: Event<'static>) {
        if self.is_delivering(Delivery::None)
            || self.is_delivering(Delivery::OnLeader) && is_about_object(&event)
        {
            if self.has_listener() {
                self.held.add(event);
            }
            return;
        }
        self.deliver_held();
        self.deliver(&event);
    }

    fn deliver(&self, event: &Event<'_>) {
        let about_object = is_about_object(event);
        for (listener, _) in self.fixed.iter().filter(|&&(_, wants_objects)| wants_objects || !about_object) {
            listening(|| listener.event(event));
        }
        self.listeners.events.call(about_object, |listener| listener.event(event));
    }
}

fn is_about_object(event: &Event<'_>) -> bool {
    matches!(event, Event::Promoted { .. } | Event::EvacuationFailed { .. })
}

impl Drop for Observers {
    fn drop(&mut self) {
        self.outputs.close();
    }
}
