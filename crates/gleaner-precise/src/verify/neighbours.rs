//! Where the process's heaps are. The collector takes another heap's object for a number, so a root
//! given to the wrong heap would go stale in silence.

use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

static HEAPS: Mutex<Vec<Range<usize>>> = Mutex::new(Vec::new());

fn heaps() -> MutexGuard<'static, Vec<Range<usize>>> {
    HEAPS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One heap's place in the list, until this is dropped.
pub(crate) struct Neighbours {
    own: Range<usize>,
}

impl Neighbours {
    pub(crate) fn join(own: Range<usize>) -> Self {
        heaps().push(own.clone());
        Self { own }
    }

    /// Whether `address` is in another heap.
    pub(crate) fn hold(&self, address: usize) -> bool {
        address != 0 && !self.own.contains(&address) && heaps().iter().any(|heap| heap.contains(&address))
    }

    pub(crate) fn around_fork<T>(&self, fork: impl FnOnce() -> T) -> T {
        let _heaps = heaps();
        fork()
    }
}

impl Drop for Neighbours {
    fn drop(&mut self) {
        heaps().retain(|heap| *heap != self.own);
    }
}
