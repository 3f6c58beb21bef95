//! Statistics.

use std::ptr::NonNull;
use std::time::Duration;

use crate::error::{Status, required, status};
use crate::growable::Growable;
use crate::heap::Heap;
use crate::runtime::with_door;

#[repr(C)]
struct Statistics {
    collections: u64,
    full_collections: u64,
    mixed_collections: u64,
    marking_cycles: u64,
    max_pause_ns: u64,
    total_pause_ns: u64,
    total_assist_ns: u64,
    missed_goals: u64,
    copied: usize,
    used: usize,
    limit: usize,
}

// SAFETY: every field is a word that may be zero.
unsafe impl Growable for Statistics {
    const NAME: &str = "gleaner_statistics";
}

fn nanoseconds(time: Duration) -> u64 {
    time.as_nanos() as u64
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gleaner_get_statistics_sized(
    heap: Option<&Heap>,
    statistics: Option<NonNull<Statistics>>,
    size: usize,
) -> Status {
    status(|| {
        let (heap, target) = (required(heap, "heap")?, required(statistics, "statistics")?);
        let (totals, limit) = with_door!(heap.common.encoding, R => {
            (heap.precise::<R>().statistics(), heap.precise::<R>().limit())
        });
        let statistics = Statistics {
            collections: totals.collections,
            full_collections: totals.full_collections,
            mixed_collections: totals.mixed_collections,
            marking_cycles: totals.marking_cycles,
            max_pause_ns: nanoseconds(totals.max_pause),
            total_pause_ns: nanoseconds(totals.total_pause),
            total_assist_ns: nanoseconds(totals.total_assist),
            missed_goals: totals.overruns().map(|(_, count)| count).sum(),
            copied: totals.copied.get(),
            used: totals.used.get(),
            limit: limit.get(),
        };
        // SAFETY: the header's contract.
        unsafe { statistics.write(target.as_ptr(), size) }
    })
}
