//! Where the process's heaps are. The collector takes a reference into another heap for a plain number, so a root
//! that was given to the wrong heap would go stale with no error. This list lets that mistake be reported.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use gleaner_core::pool;

/// Each heap's range, by the order in which they were made. In a crowded process they may overlap.
type Ranges = BTreeMap<u64, Range<usize>>;

fn with_ranges<T>(work: impl FnOnce(&mut Ranges) -> T) -> T {
    static RANGES: Mutex<Ranges> = Mutex::new(BTreeMap::new());
    pool::excluding_fork(|| work(&mut RANGES.lock().unwrap_or_else(PoisonError::into_inner)))
}

/// One heap's place in the list, until this is dropped.
pub(crate) struct Neighbours {
    own: u64,
}

impl Neighbours {
    pub(crate) fn join(range: Range<usize>) -> Self {
        with_ranges(|ranges| {
            let own = ranges.last_key_value().map_or(0, |(last, _)| last + 1);
            ranges.insert(own, range);
            Self { own }
        })
    }

    /// Whether `address` is in another heap's range.
    pub(crate) fn hold(&self, address: usize) -> bool {
        let holds = |(&heap, range): (&u64, &Range<usize>)| heap != self.own && range.contains(&address);
        address != 0 && with_ranges(|ranges| ranges.iter().any(holds))
    }
}

impl Drop for Neighbours {
    fn drop(&mut self) {
        with_ranges(|ranges| ranges.remove(&self.own));
    }
}
