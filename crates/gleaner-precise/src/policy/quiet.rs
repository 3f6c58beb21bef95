//! When to look for garbage although the heap is not filling up.
//!
//! A program that drops a spike of data and then does little should get its memory back, and only marking can find
//! that out. So a timer starts a marking, here called a *look*. But a program that merely does little must not pay
//! for marking the same data over and over. A look therefore comes soon after any real activity. While the program is
//! *resting*, which is to say allocating next to nothing, the time between looks doubles.

use std::time::Duration;

use gleaner_core::memory::Bytes;

const SHORTEST: Duration = Duration::from_secs(3);
/// A program is active once it has allocated one part in this many of what the last marking had to look at.
const ACTIVE_SHARE: usize = 32;
/// The time between looks, as a multiple of the time that a marking takes: for an active program, and at first for
/// one that is resting.
const ACTIVE_WAIT: u32 = 5;
const RESTING_WAIT: u32 = 1000;
const SHORTEST_REST: Duration = Duration::from_secs(60);
const MOST_DOUBLINGS: u32 = 6;

/// How long after one marking has started the next is due.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Quiet {
    marking_time: Duration,
    /// What the program must allocate to count as active.
    active_from: Bytes,
    /// The looks since the program was last active.
    looks: u32,
}

impl Quiet {
    /// The wait after a marking of `size` that takes `marking_time`. If that is itself a look, `allocated`
    /// is what the program has allocated since the marking before.
    pub(super) fn next(self, marking_time: Duration, size: Bytes, allocated: Option<Bytes>) -> Self {
        let looks = match allocated {
            None => 0,
            Some(allocated) if allocated >= self.active_from => 1,
            Some(_) => self.looks + 1,
        };
        Self { marking_time, active_from: size / ACTIVE_SHARE, looks }
    }

    pub(crate) fn is_resting(self, allocated: Bytes) -> bool {
        self.looks > 0 && allocated < self.active_from
    }

    /// The wait, given that the program has allocated this much since.
    pub(crate) fn interval(self, allocated: Bytes) -> Duration {
        if !self.is_resting(allocated) {
            return shortest_wait(self.marking_time);
        }
        (self.marking_time * RESTING_WAIT).max(SHORTEST_REST) * (1 << (self.looks - 1).min(MOST_DOUBLINGS))
    }
}

/// Long enough that looking takes at most a fifth of one processor.
pub(super) fn shortest_wait(marking_time: Duration) -> Duration {
    (marking_time * ACTIVE_WAIT).max(SHORTEST)
}

#[test]
fn looks_grow_rare_at_rest_and_come_soon_after_activity() {
    let (time, size, trickle) = (Duration::from_millis(100), Bytes::mib(200), Bytes::mib(1));
    let busy = Quiet::default().next(time, size, None);
    assert_eq!(busy.interval(Bytes::ZERO), SHORTEST);
    let looks = std::iter::successors(Some(busy), |quiet| Some(quiet.next(time, size, Some(trickle))));
    let waits: Vec<_> =
        looks.clone().skip(1).take(3).map(|quiet| quiet.interval(trickle).as_secs()).collect();
    assert_eq!(waits, [100, 200, 400]);
    let resting = looks.clone().nth(20).unwrap();
    assert_eq!(resting.interval(size / 8), SHORTEST);
    assert_eq!(resting.next(time, size, Some(size / 8)).interval(trickle).as_secs(), 100);
}
