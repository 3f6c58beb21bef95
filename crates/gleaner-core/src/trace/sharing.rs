//! The tasks that each worker has set out for thieves.
//!
//! Invariant: only its owner adds to a tray, so a worker that finds its own tray empty has no work
//! anywhere. Termination rests on that.

use super::Worklist;
use crate::sync::{AtomicBool, Mutex, Ordering::Relaxed, Padded};

/// The most tasks that are set out at once.
const BATCH: usize = 1024;

struct Tray<T> {
    tasks: Mutex<Worklist<T>>,
    /// Written under the lock. Relaxed: to others it is a hint, and the owner can only read a stale
    /// `true`, which it checks under the lock.
    stocked: AtomicBool,
}

pub(super) struct Trays<T>(Box<[Padded<Tray<T>>]>);

impl<T: Copy> Trays<T> {
    pub(super) fn new(workers: usize) -> Self {
        let tray = |_| Padded(Tray { tasks: Mutex::default(), stocked: AtomicBool::new(false) });
        Self((0..workers).map(tray).collect())
    }

    /// Sets out the older half of `tasks` if the tray is empty, and says whether it did.
    pub(super) fn share(&self, owner: usize, tasks: &mut Worklist<T>) -> bool {
        let tray = &self.0[owner];
        if tasks.len() < 2 || tray.stocked.load(Relaxed) {
            return false;
        }
        let mut shared = tray.tasks.lock();
        tasks.give_oldest((tasks.len() / 2).min(BATCH), &mut shared);
        tray.stocked.store(true, Relaxed);
        true
    }

    /// Empties one tray into `tasks`, and says whether it held anything.
    pub(super) fn take(&self, owner: usize, tasks: &mut Worklist<T>) -> bool {
        let tray = &self.0[owner];
        if !tray.stocked.load(Relaxed) {
            return false;
        }
        let mut shared = tray.tasks.lock();
        let found = !shared.is_empty();
        shared.give_oldest(BATCH, tasks);
        shared.clear();
        tray.stocked.store(false, Relaxed);
        found
    }

    /// Tries every tray, starting from a random victim so that thieves do not queue at one.
    pub(super) fn steal(&self, random: &mut fastrand::Rng, tasks: &mut Worklist<T>) -> bool {
        let first = random.usize(..self.0.len());
        (first..self.0.len()).chain(0..first).any(|victim| self.take(victim, tasks))
    }

    pub(super) fn any_stocked(&self) -> bool {
        self.0.iter().any(|tray| tray.stocked.load(Relaxed))
    }
}
