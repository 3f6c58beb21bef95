//! Finalizers: deciding which are due, and running them on the program's threads without the lock.

use std::ffi::c_void;
use std::hint::black_box;

use gleaner_core::memory::Addr;
use gleaner_core::os;
use gleaner_core::sync::Ordering::Relaxed;
use gleaner_core::trace::Worklist;

use crate::map::{AddrMap, shrink_if_sparse};
use crate::{Heap, Locked, Notice, Object, lock};

/// Given the object and the finalizer's data.
pub type FinalizerProc = unsafe extern "C-unwind" fn(*mut c_void, *mut c_void);

/// When an unreachable object's finalizer is due, and what must wait for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// Whatever the object reaches waits, so a cycle waits for ever.
    Topological,
    /// The same, but its pointers to itself do not count.
    IgnoringSelf,
    /// Nothing waits.
    Unordered,
    /// Like `Topological`, and it also waits for the unordered objects that reach it.
    Last,
}

/// What to call when an object becomes unreachable.
#[derive(Clone, Copy, Debug)]
pub struct Finalizer {
    /// The function.
    pub proc: FinalizerProc,
    /// Its first argument, which is in the object.
    pub object: Addr,
    /// Its second, which is a root.
    pub data: Addr,
    /// When it is due.
    pub order: Order,
}

/// Both maps are keyed by the start of the object.
#[derive(Default)]
pub(crate) struct Finalizers {
    pub(crate) waiting: AddrMap<Finalizer>,
    due: AddrMap<Finalizer>,
    /// The keys of `due`, and some that were cancelled.
    queue: Worklist<Addr>,
    /// The host has been told of those that are due.
    announced: bool,
}

impl Finalizers {
    pub(crate) fn cancel(&mut self, object: Addr) {
        self.waiting.remove(&object);
        self.due.remove(&object);
    }

    pub(crate) fn for_each_root(&self, mut visit: impl FnMut(Addr)) {
        self.waiting.values().chain(self.due.values()).for_each(|finalizer| visit(finalizer.data));
        self.due.keys().copied().for_each(visit);
    }

    fn make_due(&mut self, object: Addr) -> bool {
        let Some(finalizer) = self.waiting.remove(&object) else { return false };
        self.due.insert(object, finalizer);
        self.queue.push(object);
        true
    }

    fn next_due(&mut self) -> Option<Finalizer> {
        let next = std::iter::from_fn(|| self.queue.pop()).find_map(|object| self.due.remove(&object));
        if next.is_none() {
            self.queue.release();
            shrink_if_sparse(&mut self.due);
        }
        next
    }
}

impl Locked {
    /// Replaces or removes an object's finalizer, and returns the one that it had.
    ///
    /// # Safety
    /// It must be safe to call on any of the program's threads, once the object is unreachable.
    pub unsafe fn set_finalizer(&self, object: Object, finalizer: Option<Finalizer>) -> Option<Finalizer> {
        let waiting = &mut self.finalizers.borrow_mut().waiting;
        let Some(finalizer) = finalizer else { return waiting.remove(&object.start) };
        // Relaxed: whoever frees the object is ordered after this call by the program.
        self.heap.space.slab(object.slab).annotated.store(true, Relaxed);
        waiting.insert(object.start, finalizer)
    }

    /// Makes every finalizer due, reachable or not, and says whether there were any.
    pub fn make_all_finalizers_due(&self) -> bool {
        let finalizers = &mut *self.finalizers.borrow_mut();
        let mut objects = Worklist::new();
        finalizers
            .waiting
            .keys()
            .filter(|&key| !finalizers.due.contains_key(key))
            .for_each(|&key| objects.push(key));
        objects.as_slice().iter().for_each(|&object| _ = finalizers.make_due(object));
        self.heap.finalizers_due.store(!finalizers.due.is_empty(), Relaxed);
        !finalizers.due.is_empty()
    }

    /// After marking, makes due the finalizers of unreached objects that need not wait. Every object that
    /// has one survives, with all that it reaches.
    pub(crate) fn queue_finalizers(&self) {
        let (space, host) = (&self.heap.space, self.heap.host);
        let mut unreached = Worklist::new();
        for (&start, finalizer) in &self.finalizers.borrow().waiting {
            if let Some(object) = space.object_at(start).filter(|object| space.unreached.get(object.bit)) {
                unreached.push((object, finalizer.order));
            }
        }
        let still_unreached =
            || unreached.as_slice().iter().copied().filter(|(object, _)| space.unreached.get(object.bit));
        let trace = || self.markers.borrow_mut().trace_alone();

        for (object, order) in still_unreached().filter(|&(_, order)| order != Order::Unordered) {
            match order {
                Order::IgnoringSelf => self.markers.borrow_mut().push_contents_but_itself(object),
                _ => self.markers.borrow_mut().push_contents(object),
            }
            trace();
            if !space.unreached.get(object.bit) {
                host.notice(Notice::FinalizationCycle(object.start));
            }
        }

        let mut due = Worklist::new();
        still_unreached().filter(|&(_, order)| order != Order::Last).for_each(|(object, _)| due.push(object));
        due.as_slice().iter().for_each(|object| self.markers.borrow_mut().mark(object.start));
        trace();
        for (object, _) in still_unreached() {
            space.unreached.clear_range::<true>(object.bits());
            due.push(object);
        }

        for object in due.as_slice() {
            if self.finalizers.borrow_mut().make_due(object.start) {
                host.notice(Notice::FinalizerQueued(object.start));
            }
        }
        let finalizers = &mut *self.finalizers.borrow_mut();
        shrink_if_sparse(&mut finalizers.waiting);
        finalizers.announced = false;
        self.heap.finalizers_due.store(!finalizers.due.is_empty(), Relaxed);
    }
}

impl Heap {
    /// Whether [`run_finalizers`](Self::run_finalizers) may have anything to do.
    pub fn has_due_finalizers(&self) -> bool {
        self.finalizers_due.load(Relaxed)
    }

    /// Runs the finalizers that are due, and counts them.
    ///
    /// One may leave by `longjmp`, so nothing here needs dropping or undoing while it runs.
    pub fn run_finalizers(&'static self) -> usize {
        let mut count = 0;
        while self.has_due_finalizers() {
            // Once it is off the queue, only this thread's stack keeps the object alive.
            let thread = self.thread();
            let Some(finalizer) = self.take_due_finalizer() else { break };
            let depth = thread.finalizing_depth.load(Relaxed);
            thread.finalizing_depth.store(depth + 1, Relaxed);
            thread.finalizing_frame.store(os::stack_pointer().bits(), Relaxed);
            thread.finalizing_since.store(self.counters.collections.load(Relaxed), Relaxed);
            // SAFETY: whoever set the finalizer vouched for it.
            unsafe { (finalizer.proc)(finalizer.object.as_ptr(), finalizer.data.as_ptr()) };
            thread.finalizing_depth.store(depth, Relaxed);
            black_box(finalizer);
            count += 1;
        }
        count
    }

    fn take_due_finalizer(&'static self) -> Option<Finalizer> {
        let heap = self.lock();
        let mut finalizers = heap.finalizers.borrow_mut();
        let next = finalizers.next_due();
        if finalizers.due.is_empty() {
            finalizers.next_due();
            self.finalizers_due.store(false, Relaxed);
        }
        next
    }

    /// Runs the finalizers that are due, or tells the host of them. Says whether any ran.
    #[inline]
    pub(crate) fn attend_to_finalizers(&'static self) -> bool {
        if !self.has_due_finalizers() || lock::is_held_here() {
            return false;
        }
        if !self.host.tuning().finalize_on_demand {
            return self.may_run_finalizers_here() && self.run_finalizers() > 0;
        }
        let announced = std::mem::replace(&mut self.lock().finalizers.borrow_mut().announced, true);
        if !announced {
            self.host.notice(Notice::FinalizersDue);
        }
        false
    }

    /// Finalizers that allocate must not nest without bound. But one that left by `longjmp` only seems
    /// to be running, so each level is allowed after twice as many collections as the last.
    fn may_run_finalizers_here(&'static self) -> bool {
        let thread = self.thread();
        if os::stack_pointer().bits() > thread.finalizing_frame.load(Relaxed) {
            thread.finalizing_depth.store(0, Relaxed);
        }
        let waited = self.counters.collections.load(Relaxed) - thread.finalizing_since.load(Relaxed);
        let depth = thread.finalizing_depth.load(Relaxed);
        depth == 0 || waited >> depth.min(32) > 0
    }
}
