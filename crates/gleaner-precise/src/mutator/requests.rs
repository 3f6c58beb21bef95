//! What an embedder can ask the collector to do.

use std::time::{Duration, Instant};

use gleaner_core::observe::{Cause, Kind};
use gleaner_core::sync::Ordering::Relaxed;

use super::Mutator;
use crate::Runtime;
use crate::mark::{Progress, Stage};
use crate::pause::{Effort, Order};

/// An idle time this long starts a cycle at once, without waiting for the program to prove quiet.
const LONG_IDLE: Duration = Duration::from_millis(100);

/// A kind of collection to ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Request {
    /// A young pause, which also takes the concurrent cycle's next step if that is due.
    Young,
    /// A pause that starts concurrent marking, unless it is under way.
    Concurrent,
    /// A full compaction, which finds all that is dead.
    Full,
}

/// A point at which a test can hold the concurrent cycle. They come in this order.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum CyclePoint {
    /// The roots are grey, and nothing is marked.
    MarkingStarted,
    /// A few hundred more objects have been marked, if there were that many.
    MarkingPartway,
    /// Nothing is grey.
    BeforeRemark,
    /// All that the program can reach is marked, but no weak slot is cleared and nothing is freed.
    Clearing,
    /// The dead are freed and candidates chosen, but their remembered sets are empty.
    AfterRemark,
    /// The remembered sets are complete.
    BeforeMixed,
    /// The candidates are evacuated, and the cycle is no longer held.
    Finished,
}

impl CyclePoint {
    /// Every point, in order.
    pub const ALL: [Self; 7] = [
        Self::MarkingStarted,
        Self::MarkingPartway,
        Self::BeforeRemark,
        Self::Clearing,
        Self::AfterRemark,
        Self::BeforeMixed,
        Self::Finished,
    ];
}

impl<R: Runtime> Mutator<R> {
    /// Collects now, and runs the destructors of what that finds dead.
    pub fn collect(&mut self, request: Request) {
        let order = match request {
            Request::Young => Order::Ordinary,
            Request::Concurrent => Order::StartMarking,
            Request::Full => Order::Full(None),
        };
        self.pause(order, Cause::Request);
        self.poll_if_needed();
        self.run_destructors();
    }

    /// A full collection that gives up, with nothing changed, if `abandon` returns true. It is asked every
    /// few microseconds while marking lasts, with the world stopped, so it must not use the heap or wait
    /// for a thread that does; a panic in it aborts. Returns whether the collection finished.
    pub fn collect_unless(&mut self, mut abandon: impl FnMut() -> bool) -> bool {
        let kind = self.pause(Order::Full(Some(&mut abandon)), Cause::Request);
        self.poll_if_needed();
        self.run_destructors();
        kind == Kind::Full
    }

    /// Lends this thread to the collector for up to `time`, give or take one pause. It finishes concurrent
    /// work, looks for garbage if the program has been quiet or `time` is 100 ms or more, and gives free
    /// memory back. It returns early when nothing is left to do.
    pub fn idle(&mut self, time: Duration) {
        let start = Instant::now();
        let mut may_start = time >= LONG_IDLE;
        while let Some(left) = time.checked_sub(start.elapsed()) {
            self.work_for(left);
            let heap = self.shared();
            let is_between_cycles = self.stage() == Stage::Idle && !heap.held.load(Relaxed);
            let has_candidates = !heap.cycle.candidates.lock().is_empty();
            let cause = heap.request_overdue_pause().or_else(|| {
                let is_worth_it = may_start && heap.is_worth_shrinking(&heap.space.lock());
                let cause =
                    if has_candidates { Some(Cause::Marking) } else { is_worth_it.then_some(Cause::Idle) };
                cause.filter(|_| is_between_cycles)
            });
            match cause {
                _ if start.elapsed() >= time => break,
                Some(cause) => may_start &= self.pause(Order::Ordinary, cause) != Kind::MarkStart,
                None if heap.has_concurrent_work() => {}
                None => break,
            }
            self.run_destructors();
        }
        self.poll_if_needed();
    }

    /// Runs a full collection and gives all free memory back to the system.
    pub fn release_memory(&mut self) {
        self.collect(Request::Full);
        let mut space = self.shared().space.lock();
        space.budget.is_growing = false;
        space.pool.release_all();
    }

    /// Drives the concurrent cycle to `point` and holds it there, starting one if none is held. Young
    /// pauses go on meanwhile. While held, every old region may become a candidate.
    #[doc(hidden)]
    pub fn hold_cycle_at(&mut self, point: CyclePoint) {
        if !self.shared().held.swap(true, Relaxed) {
            // A cycle that was under way has a stale snapshot.
            self.collect_unless(|| true);
            self.pause(Order::StartMarking, Cause::Request);
        }
        if point == CyclePoint::MarkingPartway {
            self.shared().cycle.work(Instant::now(), || true);
        }
        while point >= CyclePoint::BeforeRemark && self.shared().memory.is_marking() {
            let is_clearing = self.shared().memory.is_clearing();
            if is_clearing && point <= CyclePoint::Clearing {
                break;
            }
            self.drain();
            if point == CyclePoint::BeforeRemark {
                break;
            }
            let effort = if point == CyclePoint::Clearing { Effort::Steps(0) } else { Effort::WithinGoal };
            self.pause(Order::Step(effort), Cause::Marking);
        }
        if point >= CyclePoint::BeforeMixed {
            self.drain();
        }
        if point == CyclePoint::Finished {
            while !self.shared().cycle.candidates.lock().is_empty() {
                self.pause(Order::Step(Effort::All), Cause::Marking);
            }
            self.shared().held.store(false, Relaxed);
        }
        self.run_destructors();
    }

    fn drain(&self) {
        while self.shared().cycle.work(Instant::now() + LONG_IDLE, || false) != Progress::Finished {}
    }
}
