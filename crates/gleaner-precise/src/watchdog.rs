//! Reporting a destructor that does not return.
//!
//! A thread that runs destructors publishes which one it is in. A task in the pool checks now and then, for as long
//! as any thread is running some. A heap that may start no thread has no watchdog.

use std::time::{Duration, Instant};

use gleaner_core::os;
use gleaner_core::pool::{Task, ThreadPool};
use gleaner_core::sync::{Arc, AtomicUsize, Mutex, Ordering::Relaxed};

use crate::{Runtime, TypeInfo};

/// How far one thread has got. Relaxed: a report needs the same values for seconds.
#[derive(Default)]
struct Progress {
    started: AtomicUsize,
    /// The address of the latest one's `TypeInfo`.
    info: AtomicUsize,
}

struct WatchedThread {
    progress: Arc<Progress>,
    /// The count at the last look, and when it will have stood for too long. `None` once that is reported.
    seen: (usize, Option<Instant>),
}

#[derive(Default)]
struct State {
    threads: Vec<WatchedThread>,
    is_scheduled: bool,
}

pub(crate) struct Watchdog {
    task: Task,
    state: Arc<Mutex<State>>,
    /// `None` if the heap may start no thread.
    patience: Option<Duration>,
}

/// While this lives, the thread's destructors are watched.
pub(crate) struct Watch<'a>(&'a Watchdog, Arc<Progress>);

impl Watchdog {
    pub(crate) fn new(patience: Option<Duration>) -> Self {
        Self { task: Task::default(), state: Arc::default(), patience }
    }

    pub(crate) fn watch<R: Runtime>(&self, pool: &ThreadPool) -> Watch<'_> {
        let (progress, mut state) = (Arc::<Progress>::default(), self.state.lock());
        state.threads.push(WatchedThread { progress: Arc::clone(&progress), seen: (0, None) });
        // The child of a `fork` has the task, but no thread to run it.
        let was_scheduled = std::mem::replace(&mut state.is_scheduled, true) && pool.will_run(&self.task);
        drop(state);
        if let Some(patience) = self.patience.filter(|_| !was_scheduled) {
            let (state, first_look) = (Arc::clone(&self.state), Instant::now() + patience / 2);
            pool.schedule(&self.task, || {
                // The pool runs a new task at once. Ending then would have every slice wake a thread.
                move || {
                    if Instant::now() < first_look {
                        Some(first_look)
                    } else {
                        state.lock().look::<R>(patience)
                    }
                }
            });
        }
        Watch(self, progress)
    }

    /// Ends the task. The heap calls it before it is dropped.
    pub(crate) fn dismiss(&self, pool: &ThreadPool) {
        assert!(pool.cancel(&self.task), "the watchdog drops no heap");
    }
}

impl State {
    /// Reports the threads that are stuck, and returns when to look again.
    fn look<R: Runtime>(&mut self, patience: Duration) -> Option<Instant> {
        let now = Instant::now();
        for WatchedThread { progress, seen } in &mut self.threads {
            let started = progress.started.load(Relaxed);
            if started != seen.0 {
                *seen = (started, Some(now + patience));
            } else if seen.1.take_if(|time| now >= *time).is_some() {
                let info = std::ptr::with_exposed_provenance::<TypeInfo>(progress.info.load(Relaxed));
                // SAFETY: `begin` stores only the exposed addresses of static type information.
                let Some(info) = (unsafe { info.as_ref() }) else { continue };
                os::write_line(format_args!(
                    "gleaner: the destructor of `{}` has not returned in {patience:?}. If it waits for a lock that \
                     a thread holds across a safepoint, take that lock inside `without_destructors`.",
                    R::type_name(info)
                ));
            }
        }
        self.is_scheduled = !self.threads.is_empty();
        self.is_scheduled.then(|| now + patience / 2)
    }
}

impl Watch<'_> {
    #[inline]
    pub(crate) fn begin(&self, info: &'static TypeInfo) {
        self.1.info.store(std::ptr::from_ref(info).expose_provenance(), Relaxed);
        self.1.started.store(self.1.started.load(Relaxed) + 1, Relaxed);
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        self.0.state.lock().threads.retain(|each| !Arc::ptr_eq(&each.progress, &self.1));
    }
}
