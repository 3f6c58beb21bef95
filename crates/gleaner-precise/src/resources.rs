//! Finding out what opaque resources hold.
//!
//! A value with a destructor may hold a file, a big buffer or next to nothing. Collecting after a fixed number
//! of them would be too late for the first two, or far too often for the third. So making them only leads to a
//! look at the process: at what `malloc` has handed out, and at how many files are open.

use std::time::{Duration, Instant};

use gleaner_core::memory::Bytes;
use gleaner_core::os::{self, Descriptors};
use gleaner_core::sync::{AtomicBool, Mutex, Ordering::Relaxed};

use crate::control::Order;
use crate::external::ExternalTotal;

/// `malloc` is asked no more often than this. A program cannot fill much memory in that time.
const BETWEEN_LOOKS: Duration = Duration::from_millis(1);
/// Asking `malloc` takes at most one part in this many of the time.
const SHARE_OF_TIME: u32 = 200;
/// The collections that may close files, cheapest first. Each is due when this many twelfths of the descriptors
/// that it last left free have been taken.
const COLLECTIONS: [(Order, usize); 3] = [(Order::Ordinary, 3), (Order::StartMarking, 4), (Order::Full, 8)];

#[derive(Default)]
pub(crate) struct ResourceWatch {
    /// Relaxed: it only says when to take the lock.
    is_look_due: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The resources made so far, and the number at which to count the open files again.
    made: usize,
    next_count_of_files: usize,
    files: Files,
    malloc: Option<Look>,
}

/// What the counts of open files have shown.
#[derive(Clone, Copy, Default)]
struct Files {
    /// Whether over a quarter of the descriptors were open at the last count.
    were_many: bool,
    /// For each kind of collection, the fewest files that were open since it was last tried.
    floors: [usize; COLLECTIONS.len()],
}

/// The last look at `malloc`.
#[derive(Clone, Copy)]
struct Look {
    /// What it had handed out, and the known memory then, both modulo 4 GiB.
    used: u32,
    known: u32,
    took: Duration,
    next: Instant,
}

impl State {
    fn is_malloc_due(&self, now: Instant) -> bool {
        self.malloc.is_none_or(|last| now >= last.next)
    }
}

impl ResourceWatch {
    /// Notes that `count` more were made, and returns whether it is time to ask `malloc`.
    pub(crate) fn add(&self, count: usize) -> bool {
        let mut state = self.state.lock();
        state.made += count;
        let is_malloc_due = state.is_malloc_due(Instant::now());
        if is_malloc_due || state.made >= state.next_count_of_files {
            self.is_look_due.store(true, Relaxed);
        }
        is_malloc_due
    }

    pub(crate) fn is_look_due(&self) -> bool {
        self.is_look_due.load(Relaxed)
    }

    /// Updates `total`'s estimate of the memory in resources, and returns how much that grew.
    pub(crate) fn look_at_memory(&self, total: &ExternalTotal) -> Bytes {
        self.is_look_due.store(false, Relaxed);
        let (mut state, start) = (self.state.lock(), Instant::now());
        if !state.is_malloc_due(start) {
            return Bytes::ZERO;
        }
        let (used, known) = (os::used_in_malloc().unwrap_or(0), total.known().get() as u32);
        // A look that was interrupted must not put off the next.
        let took = start.elapsed();
        let cost = state.malloc.map_or(Duration::ZERO, |last| last.took.min(took));
        let next = start + BETWEEN_LOOKS.max(cost * SHARE_OF_TIME);
        // The figure stands still if the program has another allocator.
        let Some(last) =
            state.malloc.replace(Look { used, known, took, next }).filter(|last| last.used != used)
        else {
            return Bytes::ZERO;
        };
        let change = used.wrapping_sub(last.used).wrapping_sub(known.wrapping_sub(last.known)).cast_signed();
        total.estimate(change as isize);
        Bytes::new(change.max(0) as usize)
    }

    /// Calls `collect` with each collection that the open files call for. It must run the destructors too.
    pub(crate) fn look_at_files(&self, mut collect: impl FnMut(Order)) {
        let State { made, next_count_of_files, mut files, .. } = *self.state.lock();
        if made >= next_count_of_files {
            let next = made + files.relieve(&mut collect);
            let mut state = self.state.lock();
            (state.next_count_of_files, state.files) = (next, files);
        }
    }
}

impl Files {
    /// Tries the collections that are due, and returns how many resources may be made before the next count.
    fn relieve(&mut self, collect: &mut impl FnMut(Order)) -> usize {
        /// The limit may be lowered at any time.
        const MOST_BETWEEN_COUNTS: usize = 256;
        let Some(Descriptors { limit, open }) = os::descriptors(!self.were_many) else {
            return MOST_BETWEEN_COUNTS;
        };
        let Some(mut open) = open else { return (limit / 16).min(MOST_BETWEEN_COUNTS) };
        for (floor, (order, twelfths)) in self.floors.iter_mut().zip(COLLECTIONS) {
            if open > *floor + limit.saturating_sub(*floor) * twelfths / 12 {
                collect(order);
                open = os::descriptors(false).and_then(|now| now.open).unwrap_or(0);
                *floor = open;
            }
        }
        self.floors.iter_mut().for_each(|floor| *floor = open.min(*floor));
        self.were_many = open > limit / 4;
        // A count takes time in proportion to the limit.
        (limit.saturating_sub(open) / 8).max(limit / 64)
    }
}
