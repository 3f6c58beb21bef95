//! Whether some thread was filling the heap on purpose, which excuses another's running out of memory.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

/// SeqCst: one order over both counters decides whether a hoard overlapped an allocation.
#[derive(Default)]
pub struct Hoards {
    begun: AtomicU64,
    ended: AtomicU64,
}

#[derive(Clone, Copy)]
pub struct Moment(u64);

impl Hoards {
    pub fn hoard<T>(&self, fill: impl FnOnce() -> T) -> T {
        self.begun.fetch_add(1, SeqCst);
        let outcome = fill();
        self.ended.fetch_add(1, SeqCst);
        outcome
    }

    pub fn now(&self) -> Moment {
        Moment(self.ended.load(SeqCst))
    }

    pub fn any_since(&self, moment: Moment) -> bool {
        self.begun.load(SeqCst) > moment.0
    }
}
