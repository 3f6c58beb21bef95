//! One collection, as a sequence of phases.
//!
//! | Phase | World | Allocation lock | Does |
//! |---|---|---|---|
//! | `begin` | running | free | Announces the collection and starts helpers. |
//! | `stop` | stopping | held | Stops the other threads by signal, at any instruction. |
//! | `mark_roots` | stopped | held | Makes every object unreached, and pushes the roots. |
//! | `trace` | stopped | held | Marks. The program may abandon the collection here. |
//! | `finish` | stopped | held | Marks what the program has pushed since, and clears short links. |
//! | `restart` | restarting | held | Lets the threads go. |
//! | `finalize` | running | held | Queues finalizers, keeps what they need, and clears long links. |
//! | `reclaim` | running | held | Frees what is still unreached, and sizes the heap. |
//! | `end` | running | free | Reports. |
//!
//! The phases after `restart` are sound beside the program because they act only on unreached cells, which
//! no running thread can name. Nothing from `stop` to `restart` may call `malloc`.

use std::time::Instant;

use gleaner_core::memory::Bytes;
use gleaner_core::observe::{Cause, Collection, Kind, Phase, RootKind};
use gleaner_core::sync::Ordering::Relaxed;
use gleaner_core::trace::RootTimes;
use gleaner_core::world::StackTop;
use gleaner_core::{fatal, os};

use super::{Collector, Locked, Stage};
use crate::cells::{Slabs, Tally, set_padding};
use crate::host::Notice;
use crate::mark::{Marker, Markers};
use crate::tuning::Tuning;
use crate::weak::{Finalizers, Strength};

/// Says whether to abandon the collection.
type Stop<'a> = &'a mut dyn FnMut() -> bool;

impl Locked {
    /// Returns false if collection is disabled or under way, or `stop` returned true. Nothing is lost then.
    #[inline(always)]
    pub(crate) fn collect(&self, cause: Cause, stop: Stop<'_>) -> bool {
        os::on_clean_stack(|| self.try_to_collect(cause, stop))
    }

    fn try_to_collect(&self, cause: Cause, stop: Stop<'_>) -> bool {
        self.collector.thread();
        let tuning = self.collector.host.tuning();
        let _undisturbed = (os::SavedErrno::new(), os::NoCancellation::new());
        let may_start = !tuning.disabled && !self.busy.get() && !stop();
        may_start
            && self.exclusively("a collection", || Cycle::begin(self, cause, tuning).run(stop)) == Some(true)
    }

    /// Runs `work`, which may stop the world and scan this thread, unless the world is being stopped already.
    pub(super) fn exclusively<T>(&self, what: &str, work: impl FnOnce() -> T) -> Option<T> {
        let thread = self.collector.thread();
        let _undisturbed = (os::SavedErrno::new(), os::NoCancellation::new());
        if self.busy.replace(true) {
            return None;
        }
        os::on_clean_stack(|| self.collector.cells.slabs().retire(&thread.cache));
        os::wipe_stack();
        let outcome = os::with_registers_on_stack(|top| {
            let blocked_at = thread.stoppable.top();
            thread.stoppable.set_top(StackTop::at(top));
            let outcome = os::with_default_floats(|| fatal::abort_on_panic(what, work));
            thread.stoppable.set_top(blocked_at);
            outcome
        });
        os::wipe_stack();
        os::wipe_wide_registers();
        self.busy.set(false);
        Some(outcome)
    }
}

/// The collection that is under way.
struct Cycle<'a> {
    parts: &'a Locked,
    collector: &'static Collector,
    tuning: Tuning,
    report: Collection,
    /// What was unreached before finalizers revived some of it, if they did.
    unreachable: Option<Tally>,
    /// When the pause began, and when time was last charged to a phase.
    stopped_at: Instant,
    clock: Instant,
}

impl<'a> Cycle<'a> {
    fn run(&mut self, stop: Stop<'_>) -> bool {
        let (slabs, is_complete) = os::with_libraries_fixed(|| {
            let slabs = self.stop();
            self.mark_roots(&slabs);
            let is_complete = self.trace(stop);
            // Before `finish`, because the program may push roots when it hears this.
            self.collector.observers.restarting(&self.report);
            if is_complete {
                self.finish();
            }
            self.restart();
            (slabs, is_complete)
        });
        self.collector.observers.restarted();
        if is_complete {
            self.finalize(&slabs);
            self.reclaim(&slabs);
        } else {
            self.abandon(&slabs);
        }
        drop(slabs);
        self.end();
        is_complete
    }

    fn begin(parts: &'a Locked, cause: Cause, tuning: Tuning) -> Self {
        let collector = parts.collector;
        set_padding(tuning.interior_pointers);
        parts.stage.set(Stage::Early);
        let report = collector.observers.start(Kind::Full, cause);
        let work = collector.cells.slabs().expected_work();
        if parts.markers.borrow_mut().are_too_few(work, collector.cells.kinds.has_procs()) {
            parts.hiring(Markers::hire);
        }
        parts.markers.borrow_mut().prepare();
        let now = Instant::now();
        Self { parts, collector, tuning, report, unreachable: None, stopped_at: now, clock: now }
    }

    fn stop(&mut self) -> Slabs<'static> {
        let Collector { cells, observers, .. } = self.collector;
        self.parts.list_segments(&self.tuning);
        self.stopped_at = observers.stopping(&mut self.report);
        self.clock = self.stopped_at;
        let slabs = cells.slabs();
        self.parts.stop_world(true);
        observers.stopped(&mut self.report);
        self.report.phases.charge(Phase::Stop, &mut self.clock);
        slabs
    }

    fn mark_roots(&mut self, slabs: &Slabs<'_>) {
        let (parts, Collector { cells, host, observers, .. }) = (self.parts, self.collector);
        slabs.start_blacklist();
        let mut markers = parts.markers.borrow_mut();
        markers.begin(Marker::new(cells, *host, self.tuning.interior_pointers));
        // A cell that a run leaves behind would be reported as a leak.
        slabs.condemn(!self.tuning.find_leaks, |object| {
            markers.root_bytes += object.size;
            markers.push_contents(object);
        });
        parts.threads.borrow().members().iter().for_each(|thread| slabs.revoke_recent(&thread.cache));
        markers.take_deferred();
        drop(markers);
        parts.stage.set(Stage::Roots);
        observers.enter(Phase::Mark);
        self.time_roots(RootKind::Globals, || parts.push_static_roots());
        self.time_roots(RootKind::Finalizers, || parts.push_table_roots());
        self.time_roots(RootKind::Threads, || host.push_roots());
        self.report.roots = self.report.roots_by_kind.total();
        self.report.phases.charge(Phase::Roots, &mut self.clock);
    }

    /// Runs `push`. All its time counts as finding, but what went on marking from stacks.
    fn time_roots(&mut self, kind: RootKind, push: impl FnOnce()) {
        let began = Instant::now();
        push();
        let RootTimes { slots, processing, .. } =
            std::mem::take(&mut self.parts.markers.borrow_mut().root_times);
        let times = RootTimes::new(slots, began.elapsed().saturating_sub(processing), processing);
        self.report.roots_by_kind.add(kind, times);
    }

    fn trace(&mut self, stop: Stop<'_>) -> bool {
        self.parts.stage.set(Stage::Late);
        self.collector.is_tracing.store(true, Relaxed);
        let is_complete = !stop() && self.parts.markers.borrow_mut().trace(stop);
        self.collector.is_tracing.store(false, Relaxed);
        // Marking leaves the addresses of objects deeper down than any other phase.
        os::wipe_stack();
        self.report.kind = if is_complete { Kind::Full } else { Kind::Abandoned };
        self.report.phases.charge(Phase::Mark, &mut self.clock);
        is_complete
    }

    fn finish(&mut self) {
        self.parts.markers.borrow_mut().trace_alone();
        // Before the restart, so that even a thread that reads a link without the lock revives nothing.
        self.parts.links().clear_dead(Strength::Short, &self.collector.cells.space);
        self.collector.collections.fetch_add(1, Relaxed);
        self.report.phases.charge(Phase::Mark, &mut self.clock);
        if self.collector.options.settings().verify {
            self.parts.verify_marks(&self.tuning);
            self.report.phases.charge(Phase::Verify, &mut self.clock);
        }
    }

    fn restart(&mut self) {
        self.parts.restart_world(true);
        self.report.pause = self.stopped_at.elapsed();
    }

    fn finalize(&mut self, slabs: &Slabs<'_>) {
        let (parts, Collector { cells, host, observers, .. }) = (self.parts, self.collector);
        self.clock = Instant::now();
        observers.enter(Phase::Reclaim);
        parts.markers.borrow_mut().trace_alone();
        let unreached = parts.finalizers.borrow_mut().find_unreached(&cells.space);
        if !unreached.is_empty() {
            self.unreachable = Some(slabs.unreached());
            Finalizers::resolve(&parts.finalizers, unreached, &parts.markers, &cells.space, *host);
            os::wipe_stack();
        }
        self.collector.old_finalizers.store(parts.finalizers.borrow_mut().start_cycle(), Relaxed);
        parts.publish_finalizers();
        parts.stage.set(Stage::Idle);
        self.report.markers = parts.markers.borrow_mut().end();
        slabs.disclaim();
        parts.links().clear_dead(Strength::Long, &cells.space);
        parts.links().remove_in_dead(&cells.space);
    }

    fn reclaim(&mut self, slabs: &Slabs<'_>) {
        self.collector.host.notice(Notice::Sweeping);
        let roots = self.parts.markers.borrow().root_bytes;
        let swept = slabs.sweep(roots, self.unreachable, self.report.cause == Cause::Limit, &self.tuning);
        self.set_sizes(swept.kept + swept.freed, swept.kept);
        self.parts.announce_size();
        self.report.phases.charge(Phase::Reclaim, &mut self.clock);
    }

    /// Takes the place of `finalize` and `reclaim` after an incomplete trace.
    fn abandon(&mut self, slabs: &Slabs<'_>) {
        self.parts.stage.set(Stage::Idle);
        self.report.markers = self.parts.markers.borrow_mut().end();
        slabs.reach_everything();
        self.set_sizes(slabs.in_slabs(), slabs.in_slabs());
    }

    fn set_sizes(&mut self, before: Bytes, after: Bytes) {
        (self.report.used_before, self.report.used_after) = (before, after);
        self.report.capacity = self.collector.cells.usage(None).capacity;
    }

    fn end(&mut self) {
        self.collector.observers.end(&self.report);
    }
}
