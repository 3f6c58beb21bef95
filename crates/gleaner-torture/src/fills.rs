//! Tracks when threads fill the heap on purpose. Another thread may run out of memory only during such a time.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

/// SeqCst: one order over both counters decides whether a fill overlapped an allocation.
#[derive(Default)]
pub struct HeapFills {
    begun: AtomicU64,
    ended: AtomicU64,
}

#[derive(Clone, Copy)]
pub struct Moment(u64);

impl HeapFills {
    /// Runs `fill`, which may exhaust the heap.
    pub fn during<T>(&self, fill: impl FnOnce() -> T) -> T {
        self.begun.fetch_add(1, SeqCst);
        let outcome = fill();
        self.ended.fetch_add(1, SeqCst);
        outcome
    }

    pub fn now(&self) -> Moment {
        Moment(self.ended.load(SeqCst))
    }

    /// Whether a fill has been under way at any time since `moment`.
    pub fn any_since(&self, moment: Moment) -> bool {
        self.begun.load(SeqCst) > moment.0
    }
}
