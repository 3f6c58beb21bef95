//! What an embedder can ask the collector to do.

use std::time::{Duration, Instant};

use gleaner_core::observe::{Cause, Kind};
use gleaner_core::sync::Ordering::Relaxed;

use super::Mutator;
use crate::Runtime;
use crate::control::{CyclePoint, Order, Step, Trigger};
use crate::mark::Progress;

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

impl<R: Runtime> Mutator<R> {
    /// Collects now, and runs the destructors of what that finds dead. [`Request::Concurrent`] is for a program
    /// that cannot wait, so it runs only as many as a safepoint does.
    pub fn collect(&mut self, request: Request) {
        let order = match request {
            Request::Young => Order::Ordinary,
            Request::Concurrent => Order::StartMarking,
            Request::Full => Order::Full,
        };
        self.pause(order, Cause::Request);
        self.poll_if_needed();
        if request == Request::Concurrent { self.run_some_destructors() } else { self.destroy_all() }
    }

    /// A full collection that gives up, with nothing changed, if `abandon` returns true. It is asked every
    /// few microseconds while marking lasts, with the world stopped, so it must not use the heap or wait
    /// for a thread that does; a panic in it aborts. Returns whether the collection finished.
    pub fn collect_unless(&mut self, mut abandon: impl FnMut() -> bool) -> bool {
        let kind = self.pause_unless(Order::Full, Cause::Request, &mut abandon);
        self.poll_if_needed();
        self.destroy_all();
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
            match self.shared().next(Trigger::Idle { may_start }) {
                _ if start.elapsed() >= time => break,
                Step::Pause(order, cause) | Step::FinishAndPause(order, cause) => {
                    may_start &= self.pause(order, cause) != Kind::MarkStart;
                }
                Step::Work => {}
                Step::Rest(_) => break,
            }
            self.destroy_all();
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
        if !self.shared().is_held.swap(true, Relaxed) {
            // A cycle that was under way has a stale snapshot.
            self.collect_unless(|| true);
            self.pause(Order::StartMarking, Cause::Request);
        }
        if point == CyclePoint::MarkingPartway {
            self.shared().cycle.work(Instant::now(), || true);
        }
        loop {
            match self.shared().next(Trigger::Hold(point)) {
                Step::Pause(order, cause) | Step::FinishAndPause(order, cause) => {
                    _ = self.pause(order, cause)
                }
                Step::Work => {
                    while self.shared().cycle.work(Instant::now() + LONG_IDLE, || false) != Progress::Finished
                    {
                    }
                }
                Step::Rest(_) => break,
            }
        }
        self.shared().is_held.store(point != CyclePoint::Finished, Relaxed);
        self.destroy_all();
    }
}
