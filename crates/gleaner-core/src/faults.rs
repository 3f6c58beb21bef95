//! Fault injection for `gleaner torture`: it can make chosen system calls fail, delay threads at random, and make
//! workers share even the smallest amount of work.
//!
//! The hooks are in every build, so that what is tested is what ships. They sit only beside system calls and locks,
//! where one more load costs nothing. The settings apply to the whole process.

use std::ops::Range;
// Relaxed throughout: the schedule is set before the heap is made, and the counters only deal out numbers.
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

const LONGEST_DELAY_MICROS: u64 = 1000;

/// Something that the system may refuse.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    /// Mapping memory.
    Mapping,
    /// Starting a thread.
    Thread,
}

struct Schedule {
    count: AtomicU64,
    first_refused: AtomicU64,
    end: AtomicU64,
}

static SCHEDULES: [Schedule; 2] = [const {
    Schedule { count: AtomicU64::new(0), first_refused: AtomicU64::new(0), end: AtomicU64::new(0) }
}; 2];
/// The seed of the next delay, or zero for none.
static DELAY: AtomicU64 = AtomicU64::new(0);
static SHARES_EAGERLY: AtomicBool = AtomicBool::new(false);

/// Makes the calls with these numbers fail. Each kind of call is numbered from 0, over the whole process.
pub fn refuse(call: Call, numbers: Range<u64>) {
    SCHEDULES[call as usize].first_refused.store(numbers.start, Relaxed);
    SCHEDULES[call as usize].end.store(numbers.end, Relaxed);
}

/// How many such calls there have been.
pub fn count(call: Call) -> u64 {
    SCHEDULES[call as usize].count.load(Relaxed)
}

/// Whether the schedule has refused any such call.
pub fn has_refused(call: Call) -> bool {
    let Schedule { count, first_refused, end } = &SCHEDULES[call as usize];
    first_refused.load(Relaxed) < count.load(Relaxed).min(end.load(Relaxed))
}

/// Counts a call, and says whether it must fail.
pub(crate) fn is_refused(call: Call) -> bool {
    let Schedule { count, first_refused, end } = &SCHEDULES[call as usize];
    (first_refused.load(Relaxed)..end.load(Relaxed)).contains(&count.fetch_add(1, Relaxed))
}

/// From now on, every gang is [eager](crate::trace::WorkGang::set_eager).
pub fn share_eagerly() {
    SHARES_EAGERLY.store(true, Relaxed);
}

pub(crate) fn shares_eagerly() -> bool {
    SHARES_EAGERLY.load(Relaxed)
}

/// From now on, holds threads up at random at each [`delay_point`].
pub fn delay_threads(seed: u64) {
    DELAY.store(seed << 32 | 1, Relaxed);
}

/// Marks a change of phase, where another thread's timing matters most. It is safe in a signal handler.
#[inline]
pub fn delay_point() {
    if DELAY.load(Relaxed) != 0 {
        delay();
    }
}

#[cold]
fn delay() {
    let mut random = fastrand::Rng::with_seed(DELAY.fetch_add(2, Relaxed));
    match random.u8(..16) {
        0 => std::thread::sleep(Duration::from_micros(random.u64(..LONGEST_DELAY_MICROS))),
        1 => std::thread::yield_now(),
        _ => {}
    }
}
