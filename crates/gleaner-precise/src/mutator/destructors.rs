//! When a thread runs destructors.
//!
//! A million objects may die in one collection, so a safepoint runs only a slice of their destructors, and the
//! program gets as long again before the next. A thread that makes such objects also runs two destructors for
//! each, however long they take, so the queue cannot grow without end.

use std::time::Instant;

use gleaner_core::os;

use super::Mutator;
use crate::Runtime;

/// A slice takes at most one part in this many of the pause goal.
const SHARE_OF_GOAL: u32 = 8;
/// The clock is read after this many destructors.
const BETWEEN_LOOKS: usize = 32;
/// After a slice of this many, `malloc` is made to finish the work that it has put off.
const MANY: usize = 1024;

impl<R: Runtime> Mutator<R> {
    /// Runs every destructor that is waiting, even if they are being held off. If one panics, the rest wait on.
    pub fn run_destructors(&mut self) {
        self.run_destructors_while(|| true);
    }

    /// Runs `work`, during which no thread's safepoints and collections run a destructor. It first waits for any
    /// that is running.
    pub fn without_destructors<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        struct PollAfter<'a, R: Runtime>(&'a mut Mutator<R>);
        impl<R: Runtime> Drop for PollAfter<'_, R> {
            fn drop(&mut self) {
                self.0.poll_if_needed();
            }
        }
        let (heap, this) = (self.shared().clone(), PollAfter(self));
        let _hold = heap.destructors.hold();
        work(this.0)
    }

    pub(super) fn may_destroy(&self) -> bool {
        self.shared().destructors.are_automatic()
    }

    /// Returns when every waiting destructor has run, on this thread or another, unless they are being held off.
    pub(super) fn destroy_all(&mut self) {
        let heap = self.shared();
        while self.may_destroy() && !heap.destructors.wait_until_done(&heap.space) {
            // A run that finds nothing would make another thread that is waiting here start again.
            if heap.destructors.is_waiting(&heap.space.lock()) {
                self.run_destructors_while(|| self.may_destroy());
            }
        }
    }

    /// Runs a slice of them, if it is time for one.
    pub(super) fn run_some_destructors(&mut self) {
        let heap = self.shared();
        if !self.may_destroy() || !heap.destructors.is_waiting(&heap.space.lock()) {
            return self.with_local(|local| local.debt.owners_paid = local.debt.owners);
        }
        let (start, slice) = (Instant::now(), heap.pause_goal / SHARE_OF_GOAL);
        let (made, is_time) = self
            .with_local(|local| (local.debt.owners - local.debt.owners_paid, start >= local.debt.destroy_at));
        if !is_time && made < BETWEEN_LOOKS {
            return self.raise_flag();
        }
        self.with_local(|local| local.debt.owners_paid = local.debt.owners);
        let mut count = 0_usize;
        self.run_destructors_while(|| {
            count += 1;
            let has_time = || is_time && (!count.is_multiple_of(BETWEEN_LOOKS) || start.elapsed() < slice);
            self.may_destroy() && (count <= 2 * made || has_time())
        });
        if count >= MANY {
            os::merge_free_blocks();
        }
        if is_time {
            self.with_local(|local| local.debt.destroy_at = Instant::now() + start.elapsed().min(slice));
        }
    }

    fn run_destructors_while(&self, goes_on: impl FnMut() -> bool) {
        /// Has the next safepoint go on with the rest, also after a panic in one.
        struct PollAgain<'a, R: Runtime>(&'a Mutator<R>);
        impl<R: Runtime> Drop for PollAgain<'_, R> {
            fn drop(&mut self) {
                self.0.raise_flag();
            }
        }
        let guard = PollAgain(self);
        if self.shared().destructors.run(self.shared(), goes_on) {
            std::mem::forget(guard);
        }
    }
}
