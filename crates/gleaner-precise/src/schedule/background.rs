//! The threads that do concurrent work, and run the pauses of a program that is asleep.

use std::io;
use std::time::{Duration, Instant};

use gleaner_core::os;
use gleaner_core::sync::{Arc, AtomicBool, Condvar, Mutex, Ordering::Relaxed};

use crate::Runtime;
use crate::heap::Shared;
use crate::mark::Progress;
use crate::pause::Order;

/// Short, because progress is reported, and so the pace judged, only between slices.
const SLICE: Duration = Duration::from_micros(500);
/// How often a thread looks up while a pause is waiting for a safepoint, and while nothing is.
const SHORT_NAP: Duration = Duration::from_millis(20);
const LONG_NAP: Duration = Duration::from_millis(500);

#[derive(Default)]
struct State {
    threads: Vec<os::Spawned>,
    alarms: u64,
}

pub(crate) struct Background {
    wanted: usize,
    state: Mutex<State>,
    alarm: Condvar,
    /// Both are written under the lock. Relaxed: nothing is published through them.
    is_running: AtomicBool,
    dismissed: AtomicBool,
}

impl Background {
    /// A quarter of the workers, and no thread at all for one worker.
    pub(crate) fn new(workers: usize) -> Self {
        Self {
            wanted: if workers == 1 { 0 } else { (workers / 4).max(1) },
            state: Mutex::default(),
            alarm: Condvar::default(),
            is_running: AtomicBool::new(false),
            dismissed: AtomicBool::new(false),
        }
    }

    /// If not, mutators do all concurrent work.
    pub(crate) fn is_running(&self) -> bool {
        self.is_running.load(Relaxed)
    }

    pub(crate) fn is_allowed(&self) -> bool {
        self.wanted > 0
    }

    /// Starts the threads if need be, as far as the system allows, and has them look for work.
    pub(crate) fn wake<R: Runtime>(&self, heap: &Arc<Shared<R>>) {
        let mut state = self.state.lock();
        while state.threads.len() < self.wanted && !self.dismissed.load(Relaxed) {
            let heap = Arc::clone(heap);
            let Ok(thread) = os::spawn(c"gleaner-marker", move || heap.background.serve(&heap)) else {
                break;
            };
            state.threads.push(thread);
            self.is_running.store(true, Relaxed);
        }
        state.alarms += 1;
        drop(state);
        self.alarm.notify_all();
    }

    /// Runs `fork` while no thread holds the lock. The child starts with no thread.
    pub(crate) fn around_fork(&self, fork: impl FnOnce() -> io::Result<u32>) -> io::Result<u32> {
        let mut state = self.state.lock();
        let child = fork();
        if matches!(child, Ok(0)) {
            std::mem::forget(std::mem::take(&mut state.threads));
            self.is_running.store(false, Relaxed);
        }
        child
    }

    /// Joins the threads.
    pub(crate) fn dismiss(&self) {
        let mut state = self.state.lock();
        self.dismissed.store(true, Relaxed);
        let threads = std::mem::take(&mut state.threads);
        drop(state);
        // Going on would destroy every object in the middle of a pause that is tracing them.
        if threads.iter().any(os::Spawned::is_current) {
            gleaner_core::fatal::abort(format_args!(
                "a listener dropped the last handle to its own heap: keep one outside it while the heap is in use"
            ));
        }
        self.alarm.notify_all();
        threads.into_iter().for_each(os::Spawned::join);
    }

    fn serve<R: Runtime>(&self, heap: &Arc<Shared<R>>) {
        gleaner_core::fatal::abort_on_panic("concurrent work", || {
            while !self.dismissed.load(Relaxed) {
                let alarms = self.state.lock().alarms;
                while heap.touch_ahead() && !self.dismissed.load(Relaxed) {}
                heap.world.unpark(None);
                let nap = self.work(heap);
                heap.world.park(None);
                let state = self.state.lock();
                if state.alarms == alarms && !self.dismissed.load(Relaxed) && !nap.is_zero() {
                    drop(self.alarm.wait_for(state, nap));
                }
            }
        });
    }

    /// Works until a pause is wanted or nothing is left, and returns how long to sleep.
    fn work<R: Runtime>(&self, heap: &Arc<Shared<R>>) -> Duration {
        let interrupt = || heap.world.is_stopping() || self.dismissed.load(Relaxed);
        loop {
            match heap.work_slice(Instant::now() + SLICE, interrupt) {
                _ if interrupt() => return Duration::ZERO,
                Progress::Worked if heap.space.lock().budget.is_growing => return Duration::ZERO,
                Progress::Worked => {}
                Progress::Waiting => return SLICE / 8,
                Progress::Finished => break,
            }
        }
        let Some(cause) = heap.request_overdue_pause() else {
            return if heap.cycle.candidates.lock().is_empty() { LONG_NAP } else { SHORT_NAP };
        };
        // Waiting for mutators to stop could hang on one that never polls, so they get the flag instead.
        let Some(stopped) = heap.world.stop_if_alone() else {
            heap.world.summon();
            return SHORT_NAP;
        };
        heap.collect(stopped, heap.announce(&Order::Ordinary, cause), Order::Ordinary, || ());
        if heap.destructors.is_waiting(&heap.space.lock()) {
            heap.world.summon();
        }
        Duration::ZERO
    }
}
