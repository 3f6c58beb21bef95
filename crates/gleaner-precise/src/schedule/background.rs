//! A heap's tasks in the shared pool of threads: concurrent work, and the pauses of a program that is asleep.

use std::time::{Duration, Instant};

use gleaner_core::observe::Delivery;
use gleaner_core::pool::{Task, ThreadPool};
use gleaner_core::sync::{Arc, AtomicBool, AtomicU32, Ordering::Relaxed};
use gleaner_core::trace::WorkGang;

use super::Scheduler;
use crate::Runtime;
use crate::control::Step;
use crate::mark::Progress;
use crate::pause::Announcement;

/// Short, because progress is reported, and so the pace judged, only between slices.
const SLICE: Duration = Duration::from_micros(500);
/// After this long a task lets other heaps' tasks have the thread.
const TURN: Duration = Duration::from_millis(4);
/// How soon a task tries again after the world was stopped for something other than a collection.
const AFTER_STOP: Duration = Duration::from_millis(2);
/// How soon it looks again at a pause that is waiting for a safepoint. This doubles up to ten seconds.
const FIRST_NAP: Duration = Duration::from_millis(20);
const MOST_DOUBLINGS: u32 = 9;

pub(crate) struct Background {
    gang: Arc<WorkGang>,
    tasks: Box<[Task]>,
    /// Whether a task left because of a pause. Relaxed, like the next: it only says when to look again.
    is_interrupted: AtomicBool,
    /// How often in a row a pause was due, and a mutator was running but did not take it.
    naps: AtomicU32,
}

impl Background {
    /// A heap's gang of `workers`, and a task for every four of them. One worker means no thread at all.
    pub(crate) fn new(workers: usize) -> Self {
        let tasks = if workers == 1 { 0 } else { (workers / 4).max(1) };
        Self {
            gang: Arc::new(WorkGang::in_pool(workers, ThreadPool::shared(workers - 1 + tasks))),
            tasks: std::iter::repeat_with(Task::default).take(tasks).collect(),
            is_interrupted: AtomicBool::new(false),
            naps: AtomicU32::new(0),
        }
    }

    pub(crate) fn gang(&self) -> &Arc<WorkGang> {
        &self.gang
    }

    /// Whether a thread is going to attend to the heap. If not, mutators do all concurrent work.
    pub(crate) fn is_running(&self) -> bool {
        self.tasks.iter().any(|task| self.gang.pool().will_run(task))
    }

    pub(crate) fn is_allowed(&self) -> bool {
        !self.tasks.is_empty()
    }

    /// Has threads look for work, as far as the system allows any.
    #[inline(never)]
    pub(crate) fn wake<R: Runtime>(&self, heap: &Arc<Scheduler<R>>) {
        self.naps.store(0, Relaxed);
        for (index, task) in self.tasks.iter().enumerate() {
            self.gang.pool().schedule(task, || {
                let heap = Arc::clone(heap);
                move || heap.background.take_turn(&heap, &heap.background.tasks[index])
            });
        }
    }

    /// Whether a task has left because of a pause since this was last asked.
    pub(super) fn was_interrupted(&self) -> bool {
        self.is_interrupted.swap(false, Relaxed)
    }

    /// Waits until no thread is working on the heap, and sees that none does again.
    pub(crate) fn dismiss(&self) {
        // Going on would destroy every object in the middle of a pause that is tracing them.
        if !self.tasks.iter().all(|task| self.gang.pool().cancel(task)) {
            gleaner_core::fatal::abort(format_args!(
                "a callback dropped the last handle to its own heap: keep one outside it while the heap is in use"
            ));
        }
    }

    /// Works for a while, and returns when to go on, if ever.
    fn take_turn<R: Runtime>(&self, heap: &Arc<Scheduler<R>>, task: &Task) -> Option<Instant> {
        let must_leave = || self.gang.pool().is_held() || task.is_cancelled();
        let end = Instant::now() + TURN;
        let is_over = || must_leave() || Instant::now() >= end;
        // A pause holds the space's lock, and this thread must not wait for a pause.
        while !heap.world.is_stopping() && heap.touch_ahead() {
            if is_over() {
                return Some(Instant::now());
            }
        }
        if !heap.world.try_unpark() {
            self.is_interrupted.store(true, Relaxed);
            return Some(Instant::now() + AFTER_STOP);
        }
        let next = self.work(heap, end, must_leave);
        heap.world.park(None);
        if heap.world.is_stopping() {
            // This thread is awake, so it is the cheapest helper that the pause can have.
            self.gang.stand_by(|| !heap.world.is_stopping() || must_leave());
        }
        next.filter(|_| !task.is_cancelled())
    }

    /// Works until `end`, until a pause is wanted or until nothing is left.
    fn work<R: Runtime>(
        &self,
        heap: &Arc<Scheduler<R>>,
        end: Instant,
        must_leave: impl Fn() -> bool,
    ) -> Option<Instant> {
        let interrupt = || heap.world.is_stopping() || must_leave();
        loop {
            let now = Instant::now();
            match heap.work_slice(now + SLICE, interrupt) {
                _ if interrupt() => return Some(now),
                Progress::Worked if now >= end || heap.space.lock().budget.is_growing => return Some(now),
                Progress::Worked => {}
                Progress::Waiting => return Some(Instant::now() + SLICE / 8),
                Progress::Finished => break,
            }
        }
        let (order, cause) = match heap.next_on_time() {
            Step::Rest(wait) => return wait.map(|wait| Instant::now() + wait),
            // Another thread has just added some.
            Step::Work => return Some(Instant::now() + SLICE),
            Step::Pause(order, cause) | Step::FinishAndPause(order, cause) => (order, cause),
        };
        // Waiting for mutators to stop could hang on one that never polls, so they get the flag instead.
        let Some(stopped) = heap.world.stop_if_alone() else {
            heap.world.request_safepoints();
            let doublings = self.naps.fetch_add(1, Relaxed).min(MOST_DOUBLINGS);
            return Some(Instant::now() + FIRST_NAP * (1 << doublings));
        };
        heap.collect(
            stopped,
            Announcement::new(&heap.observers, order, cause, Delivery::None),
            &mut || false,
            |_| (),
        );
        // Only a mutator may run destructors and deliver events.
        heap.world.request_safepoints();
        Some(Instant::now())
    }
}
