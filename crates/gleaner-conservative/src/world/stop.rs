//! Stopping threads, and sparing those that are blocked.

use std::time::Duration;

use gleaner_core::observe::StoppedThread;
use gleaner_core::os::{self, ThreadId};
use gleaner_core::sync::Ordering::Relaxed;
use gleaner_core::world::StackTop;

use crate::{Heap, Locked, Notice, Thread};

impl Locked {
    /// Visits the members that a signal must stop, with nothing borrowed.
    fn for_each_running(&self, mut visit: impl FnMut(&'static Thread)) {
        let me = ThreadId::current();
        for thread in (0..).map_while(|index| self.threads.borrow().members.get(index).copied()) {
            if thread.info().id.get() != me && !thread.info().is_blocked.get() {
                visit(thread);
            }
        }
    }

    pub(crate) fn stop_world(&self) {
        // This also leaves no member whose id has been reused by the calling thread.
        self.remove_members(|thread| thread.stoppable.has_ended());
        let Some(signal) = self.threads.borrow().signal else { return };
        self.for_each_running(|thread| thread.stoppable.request(signal));
        let me = ThreadId::current();
        self.remove_members(|thread| {
            let info = thread.info();
            info.id.get() != me && !info.is_blocked.get() && !thread.stoppable.wait_until_stopped(signal)
        });
        self.threads.borrow_mut().are_stopped = true;
        self.for_each_running(|thread| self.heap.host.notice(Notice::ThreadStopped(thread.info().id.get())));
    }

    /// Visits the threads that a collection stops and lets go, which were asked to stop at `asked_at`.
    pub(crate) fn for_each_stopped(&self, asked_at: Duration, visit: impl Fn(&StoppedThread)) {
        self.for_each_running(|thread| {
            if !self.is_suspended(thread.info().id.get()) {
                visit(&thread.stoppable.describe(asked_at));
            }
        });
    }

    pub(crate) fn restart_world(&self) {
        self.threads.borrow_mut().are_stopped = false;
        self.for_each_running(|thread| {
            let id = thread.info().id.get();
            if !self.is_suspended(id) && thread.stoppable.resume() {
                self.heap.host.notice(Notice::ThreadResumed(id));
            }
        });
    }

    /// Stops every other thread until [`let_world_go`](Self::let_world_go), which the caller must call
    /// before it releases the lock.
    pub fn hold_world(&self) {
        assert!(!self.busy.replace(true), "the world cannot be stopped during a collection, or twice");
        let _undisturbed = (os::SavedErrno::new(), os::NoCancellation::new());
        self.stop_world();
    }

    /// Undoes [`hold_world`](Self::hold_world).
    pub fn let_world_go(&self) {
        let _undisturbed = (os::SavedErrno::new(), os::NoCancellation::new());
        self.restart_world();
        self.busy.set(false);
    }

    /// Whether the program has suspended this thread.
    pub fn is_suspended(&self, id: ThreadId) -> bool {
        self.threads.borrow().suspended.contains(&id)
    }

    /// Ends a suspension.
    pub fn resume(&self, id: ThreadId) {
        let threads = &mut *self.threads.borrow_mut();
        threads.suspended.retain(|&suspended| suspended != id);
        if !threads.are_stopped {
            threads
                .members()
                .filter(|thread| thread.info().id.get() == id)
                .for_each(|thread| _ = thread.stoppable.resume());
        }
        // Relaxed: sleepers take the lock when they wake.
        self.heap.resumptions.fetch_add(1, Relaxed);
        os::wake_all(&self.heap.resumptions);
    }
}

impl Heap {
    /// Stops a thread until it is [resumed](Locked::resume). A blocked one stops when it unblocks.
    pub fn suspend(&'static self, id: ThreadId) {
        let _errno = os::SavedErrno::new();
        let heap = self.lock();
        let Some(signal) = heap.threads.borrow().signal.filter(|_| !heap.is_suspended(id)) else { return };
        heap.remove_members(|thread| thread.stoppable.has_ended());
        heap.threads.borrow_mut().suspended.push(id);
        heap.for_each_running(|thread| {
            if thread.info().id.get() == id {
                thread.stoppable.request(signal);
                thread.stoppable.wait_until_stopped(signal);
            }
        });
        crate::lock::wake_waiters();
        drop(heap);
        if id == ThreadId::current() {
            drop(self.lock_when_not_suspended());
        }
    }

    fn lock_when_not_suspended(&'static self) -> Locked {
        loop {
            let heap = self.lock();
            if !heap.is_suspended(ThreadId::current()) {
                return heap;
            }
            let seen = self.resumptions.load(Relaxed);
            drop(heap);
            os::sleep_while(&self.resumptions, seen, None);
        }
    }

    /// Runs `work`, during which the calling thread gets no signal from the heap. Its registers and the
    /// frames of its callers stay roots.
    ///
    /// # Safety
    /// `work` must not use the heap or move pointers to it, except within [`active`](Self::active).
    pub unsafe fn blocking<T>(&'static self, work: impl FnOnce() -> T) -> T {
        os::with_registers_on_stack(|top| {
            let _restore = self.set_blocked(Some(StackTop::at(top)));
            work()
        })
    }

    /// Runs `work` as an ordinary member, even within [`blocking`](Self::blocking).
    pub fn active<T>(&'static self, work: impl FnOnce() -> T) -> T {
        let _restore = self.set_blocked(None);
        work()
    }

    fn set_blocked(&'static self, at: Option<StackTop>) -> Restore {
        self.thread();
        Restore(self, self.swap_blocked(at))
    }

    /// Taking the lock keeps a thread from unblocking during a collection that did not stop it.
    fn swap_blocked(&'static self, at: Option<StackTop>) -> Option<StackTop> {
        let _heap = self.lock_when_not_suspended();
        let thread = Thread::current()?;
        let previous = thread.info().is_blocked.replace(at.is_some()).then(|| thread.stoppable.top());
        at.inspect(|&top| thread.stoppable.set_top(top));
        previous
    }
}

/// Puts a thread's state back, also when an exception or a cancellation unwinds it.
struct Restore(&'static Heap, Option<StackTop>);

impl Drop for Restore {
    fn drop(&mut self) {
        self.0.swap_blocked(self.1);
    }
}
