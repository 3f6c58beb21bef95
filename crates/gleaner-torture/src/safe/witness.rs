//! Checking that each destructor runs once, and not too early. An object holds a *witness*, which is listed in the
//! trial's *ledger* until it is dropped.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Every witness of one trial.
#[derive(Default)]
pub struct Ledger(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    living: HashSet<u64>,
    dropped_twice: Option<u64>,
}

/// A value that is in its ledger until it is dropped.
pub struct Witness {
    serial: u64,
    ledger: Arc<Ledger>,
}

impl Ledger {
    /// No thread reaches a safepoint while it holds the lock.
    fn entries(&self) -> MutexGuard<'_, Entries> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn witness(self: &Arc<Self>, serial: u64) -> Witness {
        self.entries().living.insert(serial);
        Witness { serial, ledger: self.clone() }
    }

    pub fn is_living(&self, serial: u64) -> bool {
        self.entries().living.contains(&serial)
    }

    pub fn check_empty(&self, after: &str) {
        let Entries { living, dropped_twice } = &*self.entries();
        assert!(dropped_twice.is_none(), "the destructor of {dropped_twice:x?} ran twice");
        assert!(living.is_empty(), "{} destructors had not run after {after}", living.len());
    }
}

impl Witness {
    pub fn check(&self, serial: u64) {
        assert!(self.serial == serial, "object {serial:x} holds the witness of {:x}", self.serial);
        assert!(self.ledger.is_living(serial), "the destructor of {serial:x} ran while it was reachable");
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        let mut entries = self.ledger.entries();
        if !entries.living.remove(&self.serial) {
            entries.dropped_twice = Some(self.serial);
        }
    }
}
