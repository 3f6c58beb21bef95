//! The collector's own threads.
//!
//! A pool's threads do two things. They answer *calls*, by which the leader of a pause asks for helpers. And they run
//! *tasks*, which are short pieces of concurrent work that each say when they are next due. Calls come first.
//!
//! All precise heaps share one pool, so a process with thousands of heaps has no more threads than its most demanding
//! heap asks for. The conservative heap has a private pool, since it must start its threads before it stops the world.
//!
//! Nothing depends on a thread turning up: the system may refuse one, and a forked child has none. Callers then do the
//! work themselves. Threads start when there is work that none is free for, and those of the shared pool end when they
//! have had none for a while. An idle thread sleeps until it is woken or something is due, and never polls.
//!
//! Invariant: a thread of the pool never waits for a thread of the program to reach a safepoint. So any thread of the
//! program may wait for the pool to *quiesce*, which means that no task is running and every helper has left the pauses
//! that are over. It does that before a `fork`.

mod process;
mod worker;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

pub use process::{Hold, ThreadIdentity, excluding_fork, hold_shared_pool};

use crate::memory::Bytes;
use crate::os;
use crate::sync::{Arc, AtomicBool, AtomicUsize, Condvar, Mutex, MutexGuard, Ordering::Relaxed};

/// The addresses that a thread takes: its stack, and the arena that `malloc` gives it.
const THREAD_ADDRESSES: Bytes = Bytes::mib(66);
/// Under `ulimit -v`, the shared pool takes at most one part in this many.
const SHARE_OF_ADDRESSES: usize = 16;
/// After a refusal, the shared pool does not ask for a thread again for this long.
const AFTER_REFUSAL: Duration = Duration::from_millis(100);

/// A pause that threads can help with.
pub(crate) trait Help: Send + Sync {
    /// Helps, if that is still wanted.
    fn help(&self);
}

struct Call {
    pause: Arc<dyn Help>,
    /// How many more threads it wants.
    wanted: usize,
    /// The threads that have answered and not yet left. A call that is closed stays listed until they have.
    helpers: usize,
    is_open: bool,
}

/// Does a little concurrent work, and says when to do more.
type Work = Arc<dyn Fn() -> Option<Instant> + Send + Sync>;

/// A task that is waiting or running.
struct Scheduled {
    work: Work,
    due: Option<Instant>,
    is_running: bool,
    is_scheduled: Arc<AtomicBool>,
}

#[derive(Default)]
struct State {
    /// The `ThreadPool`s that refer to it, and the most threads that any of them has asked for.
    users: usize,
    most: usize,
    threads: Vec<os::Spawned>,
    /// Threads that have ended by themselves, for whoever comes next to join.
    ended: Vec<os::Spawned>,
    asleep: usize,
    /// Raised to make all the threads end. Each remembers the value that it was started with.
    generation: u64,
    refused_until: Option<Instant>,
    calls: Vec<Call>,
    tasks: BTreeMap<TaskId, Scheduled>,
    /// The tasks that are waiting, in the order in which they are due.
    queue: BTreeSet<(Instant, TaskId)>,
    running_tasks: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct TaskId(usize);

#[derive(Default)]
struct Pool {
    is_shared: bool,
    state: Mutex<State>,
    has_work: Condvar,
    /// A task has returned, or the last helper has left a closed call.
    has_quiesced: Condvar,
    /// Both are written under the lock. Relaxed: outside it they are hints.
    has_threads: AtomicBool,
    /// While this is not zero, no task starts.
    holds: AtomicUsize,
}

/// A handle to a pool of threads. When the last handle is dropped, the threads are joined.
pub struct ThreadPool(Arc<Pool>);

impl ThreadPool {
    /// A pool of up to `most` threads, which stay until it is dropped.
    pub fn private(most: usize) -> Self {
        Self::join(Arc::default(), most)
    }

    /// The process's pool, which may have `most` threads from now on.
    pub fn shared(most: usize) -> Self {
        // Loom's threads belong to one run of one model.
        if cfg!(loom) { Self::private(most) } else { Self::join(Arc::clone(process::shared_pool()), most) }
    }

    fn join(pool: Arc<Pool>, most: usize) -> Self {
        let mut state = pool.state.lock();
        (state.users, state.most) = (state.users + 1, state.most.max(most));
        state.calls.reserve(1);
        drop(state);
        Self(pool)
    }

    /// Starts every thread now, and says whether all of them started.
    pub(crate) fn start(&self) -> bool {
        let mut state = self.0.state.lock();
        self.0.start_threads(&mut state, usize::MAX);
        state.threads.len() == state.most
    }

    /// Asks up to `count` threads to help with `pause`, until [`close`](Self::close).
    pub(crate) fn call(&self, pause: Arc<dyn Help>, count: usize) {
        let mut state = self.0.state.lock();
        match state.calls.iter_mut().find(|call| Arc::ptr_eq(&call.pause, &pause)) {
            Some(call) => (call.wanted, call.is_open) = (count, true),
            None => state.calls.push(Call { pause, wanted: count, helpers: 0, is_open: true }),
        }
        self.0.notify_quiescing();
        self.0.wake(state, count);
    }

    /// Ends the call for `pause`.
    pub(crate) fn close(&self, pause: &dyn Help) {
        let calls = &mut self.0.state.lock().calls;
        if let Some(at) = calls.iter().position(|call| std::ptr::addr_eq(&*call.pause, pause)) {
            (calls[at].wanted, calls[at].is_open) = (0, false);
            if calls[at].helpers == 0 {
                calls.swap_remove(at);
                self.0.notify_quiescing();
            }
        }
    }

    /// Whether a task should return as soon as it can.
    pub fn is_held(&self) -> bool {
        self.0.holds.load(Relaxed) > 0
    }

    /// Whether a thread is going to run `task`, or is running it.
    pub fn will_run(&self, task: &Task) -> bool {
        task.is_scheduled.load(Relaxed) && self.0.has_threads.load(Relaxed)
    }

    /// Has a thread run `task` soon, or once more if one is running it. If the task is not scheduled already, `work` is
    /// called to make the closure that the pool will run. That closure returns when it should next run, if ever.
    pub fn schedule<W>(&self, task: &Task, work: impl FnOnce() -> W)
    where
        W: Fn() -> Option<Instant> + Send + Sync + 'static,
    {
        let mut state = self.0.state.lock();
        if task.is_cancelled.load(Relaxed) {
            return;
        }
        state.tasks.entry(task.id()).or_insert_with(|| {
            task.is_scheduled.store(true, Relaxed);
            let is_scheduled = Arc::clone(&task.is_scheduled);
            Scheduled { work: Arc::new(work()), due: None, is_running: false, is_scheduled }
        });
        if state.make_due(task.id(), Instant::now()) {
            self.0.wake(state, 1);
        }
    }

    /// Waits until `task` is not running, and sees that it never runs again. Returns false, having done
    /// nothing, if it is the task itself that asks.
    #[must_use]
    pub fn cancel(&self, task: &Task) -> bool {
        if worker::current_task() == Some(task.id()) {
            return false;
        }
        let mut state = self.0.state.lock();
        task.is_cancelled.store(true, Relaxed);
        while let Some(scheduled) = state.tasks.get(&task.id()) {
            if scheduled.is_running {
                state = self.0.has_quiesced.wait(state);
                continue;
            }
            if let Some(due) = scheduled.due {
                state.queue.remove(&(due, task.id()));
                // A thread may be staying on only to wait for it.
                self.0.has_work.notify_all();
            }
            state.forget(task.id());
        }
        true
    }
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.users -= 1;
        if state.users == 0 {
            state.most = 0;
            self.0.end_threads(state);
        }
    }
}

/// Concurrent work that one thread at a time does. It must be cancelled before it is dropped.
#[derive(Default)]
pub struct Task {
    /// Both are written under the pool's lock. Relaxed: outside it they are hints.
    is_scheduled: Arc<AtomicBool>,
    is_cancelled: AtomicBool,
}

impl Task {
    fn id(&self) -> TaskId {
        TaskId(Arc::as_ptr(&self.is_scheduled).addr())
    }

    /// Whether the task should return as soon as it can, never to run again.
    pub fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(Relaxed)
    }
}

impl State {
    /// Makes a scheduled task due by `time`. Says whether it is waiting for a thread.
    fn make_due(&mut self, id: TaskId, time: Instant) -> bool {
        let task = self.tasks.get_mut(&id).expect("it is scheduled");
        let time = task.due.map_or(time, |due| due.min(time));
        let before = task.due.replace(time);
        if !task.is_running {
            if let Some(due) = before {
                self.queue.remove(&(due, id));
            }
            self.queue.insert((time, id));
        }
        !task.is_running
    }

    fn forget(&mut self, id: TaskId) {
        if let Some(task) = self.tasks.remove(&id) {
            task.is_scheduled.store(false, Relaxed);
        }
    }
}

impl Pool {
    /// Wakes the threads that wait for the pool to quiesce, because a closed call has gone or been reopened. The caller
    /// has the lock.
    fn notify_quiescing(&self) {
        if self.holds.load(Relaxed) > 0 {
            self.has_quiesced.notify_all();
        }
    }

    /// Has `count` threads look for work, starting some if too few are asleep.
    fn wake(self: &Arc<Self>, mut state: MutexGuard<'_, State>, count: usize) {
        let missing = count.saturating_sub(state.asleep);
        self.start_threads(&mut state, missing);
        let asleep = state.asleep;
        drop(state);
        match count.min(asleep) {
            0 => {}
            1 => self.has_work.notify_one(),
            _ => self.has_work.notify_all(),
        }
    }

    fn start_threads(self: &Arc<Self>, state: &mut State, count: usize) {
        if count == 0 || state.threads.len() >= state.most || self.is_shared && self.holds.load(Relaxed) > 0 {
            return;
        }
        if state.refused_until.is_some_and(|time| Instant::now() < time) {
            return;
        }
        state.ended.drain(..).for_each(os::Spawned::join);
        let limit = (self.is_shared && !os::is_newly_sandboxed()).then(os::address_space_limit).flatten();
        let affordable =
            limit.map_or(usize::MAX, |limit| limit.get() / SHARE_OF_ADDRESSES / THREAD_ADDRESSES.get());
        for _ in 0..count.min(state.most - state.threads.len()) {
            let (pool, generation) = (Arc::clone(self), state.generation);
            let start = || os::spawn(c"gleaner-worker", move || pool.serve(generation)).ok();
            let Some(thread) = (state.threads.len() < affordable).then(start).flatten() else {
                state.refused_until = self.is_shared.then(|| Instant::now() + AFTER_REFUSAL);
                break;
            };
            state.threads.push(thread);
            self.has_threads.store(true, Relaxed);
        }
    }

    /// Joins every thread. Says whether there was any.
    fn end_threads(&self, mut state: MutexGuard<'_, State>) -> bool {
        let threads = [std::mem::take(&mut state.threads), std::mem::take(&mut state.ended)];
        (state.generation, state.asleep) = (state.generation + 1, 0);
        self.has_threads.store(false, Relaxed);
        drop(state);
        let had_threads = threads.iter().any(|threads| !threads.is_empty());
        if had_threads {
            self.has_work.notify_all();
        }
        threads.into_iter().flatten().for_each(os::Spawned::join);
        had_threads
    }
}
