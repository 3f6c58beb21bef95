//! Finding out what opaque resources hold.
//!
//! A value with a destructor may hold a file, a big buffer or next to nothing. Collecting after a fixed number
//! of them would be too late for the first two, or far too often for the third. So their number only says when
//! to look at the process: at what `malloc` has handed out, and at how many files are open.

use std::time::Instant;

use gleaner_core::memory::Bytes;
use gleaner_core::os::{self, Descriptors};
use gleaner_core::sync::{AtomicUsize, Mutex, Ordering::Relaxed};

use crate::control::Order;
use crate::external::ExternalTotal;

/// The most resources that are made between two looks.
const BETWEEN_LOOKS: usize = 64;
/// Asking `malloc` takes at most one part in this many of the time.
const SHARE_OF_TIME: u32 = 200;
/// The collections that may close files, cheapest first. Each is due when this many twelfths of the descriptors
/// that it last left free have been taken.
const REMEDIES: [(Order, usize); 3] = [(Order::Ordinary, 3), (Order::StartMarking, 4), (Order::Full, 8)];

#[derive(Default)]
pub(crate) struct ResourceWatch {
    /// The resources made so far, and the count at which to look again. Relaxed: they only say when.
    made: AtomicUsize,
    next_look: AtomicUsize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// What `malloc` had handed out beyond the known memory, modulo 4 GiB, and when to ask again.
    unexplained: Option<(u32, Instant)>,
    next_count_of_files: usize,
    /// For each remedy, the fewest files that were open since it was last tried.
    floors: [usize; REMEDIES.len()],
}

impl ResourceWatch {
    pub(crate) fn add(&self, count: usize) {
        if count > 0 {
            self.made.fetch_add(count, Relaxed);
        }
    }

    pub(crate) fn is_look_due(&self) -> bool {
        self.made.load(Relaxed) > self.next_look.load(Relaxed)
    }

    /// Updates `total`'s estimate of the memory in resources, and returns how much that grew.
    pub(crate) fn look_at_memory(&self, total: &ExternalTotal) -> Bytes {
        self.next_look.store(self.made.load(Relaxed) + BETWEEN_LOOKS, Relaxed);
        let (mut state, start) = (self.state.lock(), Instant::now());
        if state.unexplained.is_some_and(|(_, next)| start < next) {
            return Bytes::ZERO;
        }
        let Some(used) = os::used_in_malloc() else { return Bytes::ZERO };
        let now = used.wrapping_sub(total.known().get() as u32);
        let before = state.unexplained.replace((now, start + start.elapsed() * SHARE_OF_TIME));
        let change = before.map_or(0, |(before, _)| now.wrapping_sub(before).cast_signed() as isize);
        total.estimate(change);
        Bytes::new(change.max(0).cast_unsigned())
    }

    /// Calls `collect` with each collection that the open files call for. It must run the destructors too.
    pub(crate) fn look_at_files(&self, mut collect: impl FnMut(Order)) {
        let made = self.made.load(Relaxed);
        let (next, mut floors) = {
            let state = self.state.lock();
            (state.next_count_of_files, state.floors)
        };
        let next = if made < next { next } else { made + relieve(&mut floors, &mut collect) };
        let mut state = self.state.lock();
        (state.next_count_of_files, state.floors) = (next, floors);
        self.next_look.fetch_min(next, Relaxed);
    }
}

/// Tries the remedies that are due, and returns how many resources may be made before the next count.
fn relieve(floors: &mut [usize; REMEDIES.len()], collect: &mut impl FnMut(Order)) -> usize {
    /// The limit may be lowered at any time.
    const MOST_BETWEEN_COUNTS: usize = 256;
    let Some(Descriptors { limit, open }) = os::descriptors() else { return MOST_BETWEEN_COUNTS };
    let Some(mut open) = open else { return (limit / 16).min(MOST_BETWEEN_COUNTS) };
    for (floor, (order, twelfths)) in floors.iter_mut().zip(REMEDIES) {
        if open > *floor + limit.saturating_sub(*floor) * twelfths / 12 {
            collect(order);
            open = os::descriptors().and_then(|now| now.open).unwrap_or(0);
            *floor = open;
        }
    }
    floors.iter_mut().for_each(|floor| *floor = open.min(*floor));
    // A count takes time in proportion to the limit.
    (limit.saturating_sub(open) / 8).max(limit / 64)
}
