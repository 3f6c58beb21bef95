//! Events that wait for a thread of the program to deliver them.
//!
//! A program with one thread may hold any lock, such as that of standard output, while it waits or while it
//! leads a pause. A listener that took the same lock on a thread of ours would hang it for good.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{Collection, Event};
use crate::sync::Mutex;

enum Held {
    Plain(Event<'static>),
    Ended(Box<Collection>),
}

#[derive(Default)]
pub(super) struct HeldEvents {
    events: Mutex<Vec<Held>>,
    /// Set when an event is added, and cleared once all have been delivered. Relaxed: it only saves taking the locks.
    /// If a held event must come before one that this thread raises, adding it happened before this thread's load.
    is_behind: AtomicBool,
    /// Held while events are delivered, so that they stay in order.
    delivering: Mutex<()>,
}

impl HeldEvents {
    pub(super) fn add(&self, event: Event<'static>) {
        self.push(Held::Plain(event));
    }

    pub(super) fn add_end(&self, collection: &Collection) {
        self.push(Held::Ended(Box::new(collection.clone())));
    }

    fn push(&self, held: Held) {
        let mut events = self.events.lock();
        events.push(held);
        self.is_behind.store(true, Relaxed);
    }

    /// Gives `deliver` each event in turn. When it returns, no other thread is still delivering one.
    pub(super) fn drain(&self, mut deliver: impl FnMut(&Event<'_>)) {
        if !self.is_behind.load(Relaxed) {
            return;
        }
        let _delivering = self.delivering.lock();
        let events = std::mem::take(&mut *self.events.lock());
        for held in &events {
            match held {
                Held::Plain(event) => deliver(event),
                Held::Ended(collection) => deliver(&Event::CollectionEnded(collection)),
            }
        }
        let events = self.events.lock();
        self.is_behind.store(!events.is_empty(), Relaxed);
    }
}
