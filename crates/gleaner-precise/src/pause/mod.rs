//! What happens while the world is stopped.
//!
//! Every pause but a full collection begins with an evacuation, which may be of nothing, and may go on
//! to start or finish marking. Each ends by setting the mutators' next budget.

mod evacuation;
mod full;
mod marking;
mod roots;

use std::time::{Duration, Instant};

use gleaner_core::fatal;
use gleaner_core::memory::Bytes;
use gleaner_core::observe::{Cause, Collection, Delivery, Kind, Observers, Phase};
use gleaner_core::options::Settings;
use gleaner_core::os;
use gleaner_core::sync::{Arc, Mutex, MutexGuard, Ordering::Relaxed};
use gleaner_core::trace::{Crew, Tracer, tracer_for};
use gleaner_core::world::Stopped;

pub(crate) use roots::Roots;

use crate::Runtime;
use crate::alloc::Space;
use crate::evacuate::Evacuator;
use crate::heap::Shared;
use crate::mark::{Marker, Stage};
use crate::mutator::Thread;
use crate::policy::{Occupancy, Policy, Situation, explain_overrun};
use crate::region::Memory;
use crate::verify::Verifier;

/// What a pause is asked to do.
pub(crate) enum Order<'a> {
    /// Whatever is due.
    Ordinary,
    /// Start marking, unless it is under way.
    StartMarking,
    /// Take the next step of the cycle, although a test holds it.
    Step(Effort),
    /// A full collection, given up if there is a callback and it returns true during marking.
    Full(Option<&'a mut dyn FnMut() -> bool>),
}

/// How much a remark does before it leaves the rest to concurrent work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effort {
    All,
    WithinGoal,
    /// About this many steps once clearing has begun, so that tests can stop it anywhere.
    Steps(u8),
}

impl Order<'_> {
    pub(crate) fn reborrow(&mut self) -> Order<'_> {
        match self {
            Self::Ordinary => Order::Ordinary,
            Self::StartMarking => Order::StartMarking,
            Self::Step(effort) => Order::Step(*effort),
            Self::Full(None) => Order::Full(None),
            Self::Full(Some(abandon)) => Order::Full(Some(&mut **abandon)),
        }
    }
}

/// What only pauses use.
pub(crate) struct Collector<R: Runtime> {
    policy: Policy,
    evacuator: Evacuator<R>,
    evacuation_tracer: Box<dyn Tracer<Evacuator<R>> + Send>,
    remark_tracer: Box<dyn Tracer<Marker<R, false>> + Send>,
    full_tracer: Box<dyn Tracer<Marker<R, true>> + Send>,
    verifier: Option<Verifier>,
    /// When and why the present marking began, and how long mutators had helped by then.
    marking_began: (Instant, Cause, Duration),
    /// How long mutators had helped by the last pause.
    assisted: Duration,
}

impl<R: Runtime> Collector<R> {
    pub(crate) fn new(
        memory: &Arc<Memory>,
        space: &Arc<Mutex<Space>>,
        observers: &Arc<Observers>,
        crew: &Arc<Crew>,
        settings: &Settings,
        policy: Policy,
    ) -> Self {
        Self {
            policy,
            evacuator: Evacuator::new(memory, space, observers, settings.fail_evacuation),
            evacuation_tracer: tracer_for(crew),
            remark_tracer: tracer_for(crew),
            full_tracer: tracer_for(crew),
            verifier: settings.verify.then(Verifier::default),
            marking_began: (Instant::now(), Cause::Marking, Duration::ZERO),
            assisted: Duration::ZERO,
        }
    }
}

/// One pause in progress.
struct Pause<'a, R: Runtime> {
    heap: &'a Shared<R>,
    collector: &'a mut Collector<R>,
    roots: Roots<'a, R>,
    report: Collection,
    began: Instant,
    /// When the present phase began.
    clock: Instant,
}

/// A collection that listeners have been told of, and for which the world is being stopped.
pub(crate) struct Announcement<'a> {
    /// Keeps the next collection's events behind this one's.
    _turn: MutexGuard<'a, ()>,
    report: Collection,
    began: Instant,
}

impl<R: Runtime> Shared<R> {
    /// Announces the collection that the calling thread is about to lead.
    pub(crate) fn announce(&self, order: &Order<'_>, cause: Cause, delivery: Delivery) -> Announcement<'_> {
        let _turn = self.observers.take_turn();
        self.observers.set_delivery(delivery);
        let kind = if matches!(order, Order::Full(_)) { Kind::Full } else { Kind::Young };
        let mut report = self.observers.start(kind, cause);
        Announcement { _turn, began: self.observers.stopping(&mut report), report }
    }

    /// Runs a pause, calls `inspect` and restarts the world.
    pub(crate) fn collect<T>(
        self: &Arc<Self>,
        mut stopped: Stopped<'_, Thread<R>>,
        Announcement { _turn, mut report, began }: Announcement<'_>,
        order: Order<'_>,
        inspect: impl FnOnce() -> T,
    ) -> (Kind, T) {
        let (observers, threads) = (&self.observers, stopped.take_arrivals());
        threads.iter().for_each(|thread| observers.suspended(thread));
        observers.stopped(&mut report);
        let report = fatal::abort_on_panic("a collection", || {
            let (collector, roots) = (&mut *self.collector.lock(), Roots::new(self, &stopped));
            os::with_default_floats(|| {
                Pause { heap: self, collector, roots, report, began, clock: began }.run(order)
            })
        });
        if (report.kind != Kind::Young || self.memory.is_clearing()) && self.has_concurrent_work() {
            self.background.wake(self);
        }
        let inspected = inspect();
        observers.tally(&report);
        drop(stopped);
        self.background.wake_interrupted(self);
        threads.iter().for_each(|thread| observers.resumed(thread.id));
        observers.restarted();
        observers.end(&report);
        (report.kind, inspected)
    }

    /// Takes over from the threads that were left behind in a parent process.
    pub(crate) fn adopt_lost(&self, stopped: &Stopped<'_, Thread<R>>) {
        for thread in stopped.take_lost() {
            let (mut queues, mut space) = (self.queues.lock(), self.space.lock());
            // SAFETY: the thread was parked or stopped at the fork, and does not exist here.
            let local = unsafe { thread.local() };
            local.hand_over(self, &mut queues, &mut space);
            space.cancel(&mut local.reservation);
            space.set_threads(stopped.members().len());
        }
    }

    fn assist_time(&self) -> Duration {
        Duration::from_nanos(self.assisted.load(Relaxed))
    }
}

impl<R: Runtime> Pause<'_, R> {
    fn run(mut self, order: Order<'_>) -> Collection {
        self.gather(matches!(order, Order::Full(_)));
        self.charge(Phase::Stop);
        self.verify("before");
        match if self.report.cause == Cause::Stress { self.next_stress() } else { order } {
            Order::Full(abandon) => self.collect_fully(abandon),
            order => self.collect_partly(&order),
        }
        self.heap.finalization.settle(&self.heap.memory);
        self.verify("after");
        self.set_budget();
        self.heap.observers.resized(self.report.capacity);
        self.heap.observers.restarting(&self.report);
        self.charge(Phase::Reclaim);

        let Self { heap, mut report, .. } = self;
        report.pause = self.clock - self.began;
        report.overrun = explain_overrun(&report, heap.pause_goal, heap.crew.size());
        (report.goal, report.roots) = (Some(heap.pause_goal), report.roots_by_kind.total());
        report
    }

    /// Retires every thread's buffer and takes over its queues.
    fn gather(&mut self, cancel_reservations: bool) {
        let heap = self.heap;
        heap.adopt_lost(self.roots.stopped);
        let (mut queues, mut space) = (heap.queues.lock(), heap.space.lock());
        for thread in self.roots.stopped.members() {
            // SAFETY: the world is stopped.
            let local = unsafe { thread.local() };
            local.hand_over(heap, &mut queues, &mut space);
            if cancel_reservations {
                space.cancel(&mut local.reservation);
            }
        }
        queues.old.append(&mut heap.cycle.candidates.lock().elsewhere);
        self.collector.policy.set_ceiling(space.pool.ceiling());
        self.report.used_before = space.used();
        if heap.observers.wants_regions(&self.report) {
            self.report.regions = space.pool.uses();
        }
    }

    fn collect_partly(&mut self, order: &Order<'_>) {
        let (heap, cause) = (self.heap, self.report.cause);
        let may_advance = matches!(order, Order::Step(_)) || !heap.held.load(Relaxed);
        let is_asked = matches!(order, Order::StartMarking) || cause == Cause::Idle;
        if is_asked && !heap.memory.is_marking() {
            self.abandon_cycle();
        }
        let stage = heap.cycle.stage();
        let has_candidates = !heap.cycle.candidates.lock().is_empty();
        // Marking would be undone by the full collection that is likely to follow a shortage.
        let may_start = stage == Stage::Idle && !has_candidates && may_advance && cause != Cause::Limit;
        let is_due = |pause: &Self| may_start && pause.collector.policy.marking_is_due(pause.occupancy());
        let starts = is_asked && stage == Stage::Idle || is_due(self);

        let threshold = if starts { 0 } else { self.collector.policy.tenuring_threshold() };
        self.evacuate(threshold, stage == Stage::Idle && has_candidates && may_advance);

        if starts || is_due(self) && !heap.space.lock().has_young() {
            self.start_marking();
        } else if may_advance
            && (stage == Stage::Drained
                || stage == Stage::Marking && matches!(cause, Cause::Marking | Cause::Limit))
        {
            self.remark(match (order, cause) {
                (&Order::Step(effort), _) => effort,
                (_, Cause::Limit) => Effort::All,
                (_, Cause::Stress) => Effort::Steps((heap.stress_pauses.load(Relaxed) % 17) as u8),
                _ => Effort::WithinGoal,
            });
        }
    }

    /// Under `stress`, pauses go through every kind of collection and both ways of allocating, and some
    /// share their work however little it is.
    fn next_stress<'o>(&mut self) -> Order<'o> {
        let count = self.heap.stress_pauses.fetch_add(1, Relaxed) + 1;
        self.heap.crew.set_eager(count % 7 == 3);
        self.collector.policy.try_direct(count % 23 >= 20);
        let is_between_cycles =
            self.heap.cycle.stage() == Stage::Idle && self.heap.cycle.candidates.lock().is_empty();
        if count.is_multiple_of(61) {
            Order::Full(None)
        } else if count % 16 == 5 && is_between_cycles {
            Order::StartMarking
        } else {
            Order::Ordinary
        }
    }

    fn set_budget(&mut self) {
        let heap = self.heap;
        let (occupancy, lists) = (self.occupancy(), heap.queues.lock().watched_size());
        let mut space = heap.space.lock();
        space.watch_lists = (lists > Bytes::ZERO || space.watch_lists.is_some()).then_some(lists);
        let situation = Situation {
            has_survivors: space.has_young(),
            has_candidates: !heap.cycle.candidates.lock().is_empty(),
            is_marking: heap.memory.is_marking(),
        };
        let allowance = self.collector.policy.allow(occupancy, situation);
        space.budget.renew(allowance);
        heap.memory.set_direct(allowance.direct);
        self.collector.assisted = heap.assist_time();
        self.report.used_after = space.used();
        self.report.capacity = allowance.capacity.size();
    }

    fn verify(&mut self, when: &str) {
        if let Some(verifier) = &mut self.collector.verifier {
            verifier.check_heap(self.heap, &self.roots, when, self.report.number);
            self.charge(Phase::Verify);
        }
    }

    fn occupancy(&self) -> Occupancy {
        self.heap.space.lock().occupancy(self.heap.external.get())
    }

    /// Tells listeners that `phase` begins.
    fn enter(&self, phase: Phase) {
        self.heap.observers.enter(phase);
    }

    /// Charges the time since the last call to `phase`.
    fn charge(&mut self, phase: Phase) {
        self.report.phases.charge(phase, &mut self.clock);
    }

    /// Tells policy what a finished marking has left, and sets how much memory stays resident.
    fn settle(&mut self, is_quiet: bool) {
        let occupancy = self.occupancy();
        let policy = &mut self.collector.policy;
        policy.record_reclaimed(occupancy);
        self.heap.space.lock().budget.resident_target = policy.resident_target(occupancy, is_quiet);
    }
}
