//! Threads joining and leaving.
//!
//! A thread joins when it first allocates, if not before. It need not leave: it is a member until it has
//! ended, so its key destructors are as safe as the rest of it.

use std::ffi::c_int;
use std::ops::Range;

use gleaner_core::memory::{Addr, Bytes, Span};
use gleaner_core::os::{self, ThreadId};
use gleaner_core::sync::Ordering::Relaxed;

use crate::{Heap, Locked, Notice, Thread};

/// The capacity before the first collection.
const FIRST_CAPACITY: Bytes = Bytes::mib(2);

#[derive(Default)]
pub(crate) struct Threads {
    pub(super) members: Vec<&'static Thread>,
    /// Its capacity suffices for every record, since members are moved here while the world is stopped.
    spare: Vec<&'static Thread>,
    /// Joining looks for members that have ended once there are this many.
    crowd: usize,
    /// `None` until the first thread joins.
    pub(super) signal: Option<c_int>,
    pub(crate) thread_locals: Range<isize>,
    /// What threads have returned, until they are joined.
    pub(crate) exit_values: Vec<(ThreadId, Addr)>,
    /// Threads that stay stopped until the program resumes them.
    pub(super) suspended: Vec<ThreadId>,
    pub(crate) are_stopped: bool,
}

impl Threads {
    pub(crate) fn members(&self) -> impl Iterator<Item = &'static Thread> {
        self.members.iter().copied()
    }
}

extern "C" fn on_signal(_: c_int) {
    if let Some(thread) = Thread::current() {
        thread.stoppable.obey();
    }
}

impl Heap {
    /// The calling thread's record. It joins if it has not, and the first to join starts the heap.
    #[inline]
    pub fn thread(&'static self) -> &'static Thread {
        Thread::current().unwrap_or_else(|| self.join())
    }

    #[cold]
    fn join(&'static self) -> &'static Thread {
        let _undisturbed = (os::SavedErrno::new(), os::NoCancellation::new());
        let own_stack = os::own_stack().unwrap_or(Span::EMPTY);
        self.lock().admit(own_stack)
    }
}

impl Locked {
    /// Whether any thread has joined yet.
    pub fn is_started(&self) -> bool {
        self.threads.borrow().signal.is_some()
    }

    fn start(&self) -> c_int {
        let (setup, settings) = (self.heap.host.start(self), self.heap.options.settings());
        // SAFETY: the handler uses only atomics and system calls that are safe in one.
        if let Err(error) = unsafe { os::handle_signal(setup.signal, on_signal) } {
            self.heap.host.abort(format_args!("cannot stop threads with signal {}: {error}", setup.signal));
        }
        if setup.executable && self.heap.space.memory.make_executable().is_err() {
            self.heap
                .host
                .abort(format_args!("the program needs an executable heap, which the system forbids"));
        }
        Heap::set_padding(self.heap.host.tuning().interior_pointers);
        self.markers.borrow_mut().count = settings.workers.or(setup.markers);
        let (mut threads, mut sizing) = (self.threads.borrow_mut(), self.sizing.borrow_mut());
        threads.thread_locals = os::static_thread_locals();
        threads.signal = Some(setup.signal);
        if let Some(limit) = settings.heap {
            sizing.set_limit(Some(limit));
            let rest = limit.saturating_sub(sizing.capacity());
            sizing.expand(rest);
        }
        sizing.grow_to(FIRST_CAPACITY);
        setup.signal
    }

    fn admit(&self, own_stack: Span) -> &'static Thread {
        let started = self.threads.borrow().signal;
        let signal = started.unwrap_or_else(|| self.start());
        let thread = self.spare_record();
        let info = thread.info();
        info.id.set(ThreadId::current());
        info.own_stack.set(own_stack);
        info.thread_pointer.set(os::thread_pointer());
        thread.is_first.store(started.is_none(), Relaxed);
        info.is_announced.set(started.is_none());
        info.is_blocked.set(false);
        thread.finalizing_depth.store(0, Relaxed);
        if started.is_some() || thread.stack_bottom() == Addr::NULL {
            thread.set_stack_bottom(own_stack.end);
        }
        // SAFETY: the record is spare, so no thread has it; we hold the lock; and it is what the word is for.
        unsafe {
            thread.stoppable.claim();
            os::set_thread_word(Addr::exposed(std::ptr::from_ref(thread).expose_provenance()));
        }
        os::unblock_signal(signal);
        self.threads.borrow_mut().members.push(thread);
        self.publish_size();
        thread
    }

    fn spare_record(&self) -> &'static Thread {
        if self.threads.borrow().members.len() >= self.threads.borrow().crowd {
            self.remove_members(|thread| thread.stoppable.has_ended());
        }
        let threads = &mut *self.threads.borrow_mut();
        threads.crowd = threads.crowd.max(2 * threads.members.len());
        threads.spare.reserve(threads.members.len() + 1);
        threads.spare.pop().unwrap_or_else(|| Thread::map(self.heap))
    }

    /// Removes members that will not use their records again.
    pub(super) fn remove_members(&self, mut is_gone: impl FnMut(&'static Thread) -> bool) {
        let Threads { members, spare, .. } = &mut *self.threads.borrow_mut();
        for thread in members.extract_if(.., |thread| is_gone(thread)) {
            self.retire_runs(thread);
            spare.push(thread);
        }
    }

    pub(crate) fn retire_runs(&self, thread: &Thread) {
        thread.report_traffic();
        thread.runs().for_each(|run| self.retire(run));
    }

    /// Joins on purpose, with the cold end of the stack if it is known. Returns false if it had already.
    pub fn register(&self, stack_bottom: Option<Addr>) -> bool {
        let thread = self.heap.thread();
        let is_new = !thread.info().is_announced.replace(true);
        if let Some(bottom) = stack_bottom.filter(|_| is_new) {
            thread.set_stack_bottom(bottom);
        }
        is_new
    }

    /// Whether the calling thread has joined on purpose.
    pub fn is_registered(&self) -> bool {
        Thread::current().is_some_and(|thread| thread.info().is_announced.get())
    }

    /// Leaves, so that the calling thread is no longer stopped or scanned.
    pub fn unregister(&self) {
        if let Some(me) = Thread::current().filter(|_| !self.busy.get()) {
            self.remove_members(|thread| std::ptr::eq(thread, me));
            me.stoppable.give_up();
            // SAFETY: null is a thread that has not joined.
            unsafe { os::set_thread_word(Addr::NULL) };
        }
    }

    /// Keeps alive what the calling thread is about to return, if it can be joined.
    pub fn keep_exit_value(&self, value: Addr) {
        if self.heap.space.block_at(value).is_some() && !os::is_detached() {
            self.threads.borrow_mut().exit_values.push((ThreadId::current(), value));
        }
    }

    /// Lets go of what a thread returned. Its id may have been reused since the join, so the value is
    /// compared too if it is known.
    pub fn drop_exit_value(&self, thread: ThreadId, value: Option<Addr>) {
        let values = &mut self.threads.borrow_mut().exit_values;
        if let Some(index) =
            values.iter().position(|kept| kept.0 == thread && value.is_none_or(|value| value == kept.1))
        {
            values.swap_remove(index);
        }
    }

    /// Forgets every other thread.
    ///
    /// # Safety
    /// This must be the child of a `fork` that was made with the lock held.
    pub unsafe fn forget_other_threads(&self) {
        let me = Thread::current();
        self.remove_members(|thread| me.is_none_or(|me| !std::ptr::eq(thread, me)));
        if let Some(me) = me {
            me.stoppable.give_up();
            // SAFETY: the thread that had claimed the record is in the parent.
            unsafe { me.stoppable.claim() };
        }
        self.threads.borrow_mut().exit_values.clear();
        self.threads.borrow_mut().suspended.clear();
        self.markers.borrow_mut().forget_helpers();
        self.heap.host.notice(Notice::Helpers(0));
    }
}
