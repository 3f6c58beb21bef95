//! When a thread runs destructors.
//!
//! A million objects may die in one collection, so a safepoint runs only a slice of their destructors. The program
//! then gets as much time to itself before the next slice. A thread also runs two destructors for each object with
//! one that it makes, however long they take, so the queue cannot grow without end.

use std::time::{Duration, Instant};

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
    /// Runs every destructor that is waiting, even if this thread is holding them off. It runs none while another
    /// thread is, and waits for that for up to the `safepoint-timeout` option. If one panics, the rest wait on.
    pub fn run_destructors(&mut self) {
        let (heap, own) = (self.shared().clone(), self.own_holds());
        let _demand = heap.destructors.demand();
        self.wait_for_other_holds();
        self.run_destructors_while(|| heap.destructors.holds() <= own);
    }

    /// Runs `work`, during which no thread's safepoints and collections run a destructor. It first waits for any
    /// that is running.
    pub fn without_destructors<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        struct Release<'a, R: Runtime>(&'a mut Mutator<R>);
        impl<R: Runtime> Drop for Release<'_, R> {
            fn drop(&mut self) {
                // `work` may have swapped the mutator for another.
                self.0.with_local(|local| local.destructor_holds = local.destructor_holds.saturating_sub(1));
                self.0.poll_if_needed();
            }
        }
        let (heap, is_outermost) = (self.shared().clone(), self.own_holds() == 0);
        if is_outermost {
            self.wait_while(|| heap.destructors.is_demanded());
        }
        self.with_local(|local| local.destructor_holds += 1);
        let (this, _hold) = (Release(self), heap.destructors.hold());
        if is_outermost {
            heap.destructors.wait_for_runners();
        }
        work(this.0)
    }

    pub(super) fn own_holds(&self) -> usize {
        self.with_local(|local| local.destructor_holds)
    }

    pub(super) fn may_destroy(&self) -> bool {
        let destructors = &self.shared().destructors;
        !destructors.is_manual() && destructors.holds() == 0
    }

    /// [`destroy_all`](Self::destroy_all) for a thread that may fail without it, and so waits for others' holds.
    pub(super) fn demand_destructors(&mut self) {
        let heap = self.shared().clone();
        if heap.destructors.is_manual() || self.own_holds() > 0 {
            return;
        }
        let (_demand, start) = (heap.destructors.demand(), Instant::now());
        loop {
            self.wait_for_other_holds();
            self.destroy_all();
            // Another thread may have begun a hold just before it could see our demand.
            if heap.destructors.wait_until_done(&heap.space) || start.elapsed() >= heap.patience {
                break;
            }
        }
    }

    fn wait_for_other_holds(&mut self) {
        let (heap, own) = (self.shared().clone(), self.own_holds());
        self.wait_while(|| heap.destructors.holds() > own && heap.destructors.is_waiting(&heap.space.lock()));
    }

    /// Lets pauses go on meanwhile. It gives up in the end, since the other thread may be waiting for this one.
    fn wait_while(&mut self, must_wait: impl Fn() -> bool) {
        if must_wait() {
            let (start, patience) = (Instant::now(), self.shared().patience);
            while must_wait() && start.elapsed() < patience {
                self.blocking(|| std::thread::sleep(Duration::from_micros(100)));
            }
        }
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
        if !is_time && made == 0 {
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
        if self.shared().run_destructors(goes_on) {
            std::mem::forget(guard);
        }
    }
}
