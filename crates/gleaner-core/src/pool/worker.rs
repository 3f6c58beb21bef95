//! What a thread of a pool does.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::{Pool, State, TaskId};
use crate::sync::{Arc, MutexGuard, Ordering::Relaxed};

/// A thread of the shared pool ends after this long without work. Starting one takes about 0.1 ms.
const LINGER: Duration = Duration::from_millis(250);

thread_local! {
    static CURRENT_TASK: Cell<Option<TaskId>> = const { Cell::new(None) };
}

/// The task that the calling thread is running.
pub(super) fn current_task() -> Option<TaskId> {
    CURRENT_TASK.get()
}

type Guard<'a> = MutexGuard<'a, State>;

impl Pool {
    pub(super) fn serve(&self, generation: u64) {
        let (mut state, mut idle_since) = (self.state.lock(), None);
        while state.generation == generation {
            if let Some(at) = state.calls.iter().position(|call| call.wanted > 0) {
                (state, idle_since) = (self.answer(state, at), None);
                continue;
            }
            let is_held = self.holds.load(Relaxed) > 0;
            let next = state.queue.first().copied().filter(|_| !is_held);
            let mut wake_at = next.map(|(due, _)| due);
            if let Some((_, id)) = next.filter(|&(due, _)| due <= Instant::now()) {
                (state, idle_since) = (self.run_first(state, id), None);
                continue;
            }
            if self.is_shared {
                let ends_at = *idle_since.get_or_insert_with(Instant::now) + LINGER;
                if Instant::now() < ends_at {
                    wake_at = Some(wake_at.map_or(ends_at, |due| due.min(ends_at)));
                } else if state.queue.is_empty() || state.asleep > 0 {
                    return self.leave(state);
                }
            }
            state.asleep += 1;
            state = match wake_at {
                Some(time) => self.has_work.wait_for(state, time.saturating_duration_since(Instant::now())),
                None => self.has_work.wait(state),
            };
            state.asleep -= usize::from(state.generation == generation);
        }
    }

    fn answer<'a>(&'a self, mut state: Guard<'a>, at: usize) -> Guard<'a> {
        let call = &mut state.calls[at];
        (call.wanted, call.helpers) = (call.wanted - 1, call.helpers + 1);
        let pause = Arc::clone(&call.pause);
        drop(state);
        pause.help();
        let mut state = self.state.lock();
        let at =
            state.calls.iter().position(|call| Arc::ptr_eq(&call.pause, &pause)).expect("it stays listed");
        state.calls[at].helpers -= 1;
        if state.calls[at].helpers == 0 && !state.calls[at].is_open {
            state.calls.swap_remove(at);
            self.notify_quiescing();
        }
        state
    }

    fn run_first<'a>(&'a self, mut state: Guard<'a>, id: TaskId) -> Guard<'a> {
        state.queue.pop_first();
        state.running_tasks += 1;
        let task = state.tasks.get_mut(&id).expect("a task in the queue is scheduled");
        (task.due, task.is_running) = (None, true);
        let work = Arc::clone(&task.work);
        drop(state);
        CURRENT_TASK.set(Some(id));
        let next = work();
        // The closure may keep its heap alive. It is dropped before `cancel` can return, so that the last reference to
        // the heap is never dropped on this thread.
        drop(work);
        CURRENT_TASK.set(None);

        let mut state = self.state.lock();
        state.running_tasks -= 1;
        let task = state.tasks.get_mut(&id).expect("a running task stays scheduled");
        task.is_running = false;
        match task.due.take().into_iter().chain(next).min() {
            Some(time) => _ = state.make_due(id, time),
            None => state.forget(id),
        }
        self.has_quiesced.notify_all();
        state
    }

    fn leave(&self, mut state: Guard<'_>) {
        let at = state.threads.iter().position(|thread| thread.is_current()).expect("it is listed");
        let me = state.threads.swap_remove(at);
        state.ended.push(me);
        self.has_threads.store(!state.threads.is_empty(), Relaxed);
        // The sleeper that stays may not know of the task that is due next.
        self.has_work.notify_one();
    }
}
