//! One collection, step by step.

use std::time::Instant;

use gleaner_core::memory::Addr;
use gleaner_core::observe::{Cause, Collection, Kind, Phase, RootKind};
use gleaner_core::sync::Ordering::Relaxed;
use gleaner_core::trace::RootTimes;
use gleaner_core::world::StackTop;
use gleaner_core::{fatal, os};

use crate::mark::Marker;
use crate::{Heap, Locked, Notice, Tuning};

type Stop<'a> = &'a mut dyn FnMut() -> bool;

impl Heap {
    /// Collects, and runs the finalizers that are due. Returns false if collection is disabled, or `stop`
    /// returned true; nothing is lost then. With `shrink`, all free memory goes back to the system.
    pub fn collect(&'static self, stop: Stop<'_>, shrink: bool) -> bool {
        let _errno = os::SavedErrno::new();
        let heap = self.lock();
        let finished = heap.collect(Cause::Request, stop);
        if finished && shrink {
            let in_slabs = heap.pool.borrow().in_slabs();
            heap.sizing.borrow_mut().shrink_to(in_slabs);
            heap.pool.borrow_mut().trim(&self.space, in_slabs);
            heap.publish_size();
        }
        drop(heap);
        self.attend_to_finalizers();
        finished
    }
}

impl Locked {
    pub(crate) fn collect(&self, cause: Cause, stop: Stop<'_>) -> bool {
        self.heap.thread();
        let tuning = self.heap.host.tuning();
        let _undisturbed = (os::SavedErrno::new(), os::NoCancellation::new());
        let may_start = !tuning.disabled && !self.busy.get() && !stop();
        may_start
            && self.exclusively("a collection", || self.run_collection(cause, &tuning, stop)) == Some(true)
    }

    /// Runs `work`, which may stop the world and scan this thread, unless the world is being stopped already.
    pub(crate) fn exclusively<T>(&self, what: &str, work: impl FnOnce() -> T) -> Option<T> {
        let thread = self.heap.thread();
        let _undisturbed = (os::SavedErrno::new(), os::NoCancellation::new());
        if self.busy.replace(true) {
            return None;
        }
        self.retire_runs(thread);
        os::wipe_stack();
        let outcome = os::with_registers_on_stack(|top| {
            let blocked_at = thread.stoppable.top();
            thread.stoppable.set_top(StackTop::at(top));
            let outcome = os::with_default_floats(|| fatal::abort_on_panic(what, work));
            thread.stoppable.set_top(blocked_at);
            outcome
        });
        os::wipe_stack();
        self.busy.set(false);
        Some(outcome)
    }

    fn run_collection(&self, cause: Cause, tuning: &Tuning, stop: Stop<'_>) -> bool {
        let (host, observers) = (self.heap.host, &self.heap.observers);
        Heap::set_padding(tuning.interior_pointers);
        let mut report = observers.start(Kind::Full, cause);
        host.notice(Notice::Started);
        self.update_toggles();
        self.prepare_markers();
        host.notice(Notice::Stopping);
        os::with_libraries_fixed(|| self.pause(&mut report, tuning, stop));
        observers.restarted();
        host.notice(Notice::Restarted);
        if report.kind == Kind::Abandoned {
            report.markers = self.markers.borrow_mut().end();
            self.reach_everything();
            let usage = self.heap.usage();
            (report.used_before, report.used_after) = (usage.in_slabs, usage.in_slabs);
            report.capacity = usage.capacity;
            observers.end(&report);
            return false;
        }

        let mut clock = Instant::now();
        observers.enter(Phase::Reclaim);
        host.notice(Notice::ReclaimStarted);
        self.queue_finalizers();
        report.markers = self.markers.borrow_mut().end();
        self.disclaim();
        self.clear_long_links();
        self.check_guards();
        if tuning.find_leaks {
            self.report_leaks();
        }
        self.reclaim(cause, tuning, &mut report);
        host.notice(Notice::ReclaimEnded);
        report.phases.charge(Phase::Reclaim, &mut clock);
        observers.end(&report);
        host.notice(Notice::Ended(&report));
        true
    }

    /// All that happens with the world stopped. Nothing here may call `malloc`.
    fn pause(&self, report: &mut Collection, tuning: &Tuning, stop: Stop<'_>) {
        let (host, observers) = (self.heap.host, &self.heap.observers);
        self.list_segments(tuning.scan_libraries);
        let (start, asked_at) = (observers.stopping(report), os::monotonic_time());
        let mut clock = start;
        self.stop_world();
        self.for_each_stopped(asked_at, |thread| observers.suspended(thread));
        observers.stopped(report);
        report.phases.charge(Phase::Stop, &mut clock);
        host.notice(Notice::Stopped);

        observers.enter(Phase::Mark);
        host.notice(Notice::MarkStarted);
        self.markers.borrow_mut().begin(Marker::new(self.heap, tuning.interior_pointers));
        self.condemn();
        report.roots_by_kind.add(RootKind::Globals, self.cost_of_roots(|| self.push_static_roots()));
        report.roots_by_kind.add(RootKind::Finalizers, self.cost_of_roots(|| self.push_weak_table_roots()));
        report.roots_by_kind.add(RootKind::Threads, self.cost_of_roots(|| host.push_roots()));
        report.roots = report.roots_by_kind.total();
        report.phases.charge(Phase::Roots, &mut clock);

        let finished = !stop() && self.markers.borrow_mut().trace(stop);
        report.kind = if finished { Kind::Full } else { Kind::Abandoned };
        if finished {
            // Before the restart, so that even a thread that reads a link without the lock revives nothing.
            self.clear_short_links();
            self.heap.counters.collections.fetch_add(1, Relaxed);
        }
        report.phases.charge(Phase::Mark, &mut clock);
        if finished && self.heap.options.settings().verify {
            self.verify_marks(tuning);
            report.phases.charge(Phase::Verify, &mut clock);
        }
        if finished {
            host.notice(Notice::MarkEnded);
        }
        observers.restarting(report);
        host.notice(Notice::Restarting);
        self.restart_world();
        report.pause = start.elapsed();
        self.for_each_stopped(asked_at, |thread| observers.resumed(thread.id));
    }

    /// Runs `push`. All its time counts as finding, but what went on marking from stacks.
    fn cost_of_roots(&self, push: impl FnOnce()) -> RootTimes {
        let began = Instant::now();
        push();
        let RootTimes { slots, processing, .. } = std::mem::take(&mut self.markers.borrow_mut().root_times);
        RootTimes::new(slots, began.elapsed().saturating_sub(processing), processing)
    }

    pub(crate) fn push_weak_table_roots(&self) {
        let mut markers = self.markers.borrow_mut();
        let mut mark = |root: Addr| {
            markers.root_times.slots += 1;
            markers.mark(root);
        };
        self.finalizers.borrow().for_each_root(&mut mark);
        self.links.borrow().for_each_root(mark);
    }
}
