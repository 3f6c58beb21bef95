//! Finalizers: the table of them, and deciding which are due.

use std::cell::RefCell;
use std::ffi::c_void;

use gleaner_core::memory::Addr;
use gleaner_core::trace::Worklist;

use crate::cells::Space;
use crate::host::{Host, Notice};
use crate::map::{AddrMap, shrink_if_sparse};
use crate::mark::Markers;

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
    waiting: AddrMap<Finalizer>,
    due: AddrMap<Finalizer>,
    /// The keys of `due`, and some that were cancelled.
    queue: Worklist<Addr>,
    /// The host has been told of those that are due.
    pub(crate) announced: bool,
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

    pub(crate) fn any_due(&self) -> bool {
        !self.due.is_empty()
    }

    pub(crate) fn waiting(&self) -> impl Iterator<Item = Addr> {
        self.waiting.keys().copied()
    }

    pub(crate) fn take_due(&mut self) -> Option<Finalizer> {
        let next = std::iter::from_fn(|| self.queue.pop()).find_map(|object| self.due.remove(&object));
        if self.due.is_empty() {
            self.queue.release();
            shrink_if_sparse(&mut self.due);
        }
        next
    }

    /// Replaces or removes the finalizer of the object at `start`, and returns the one that it had.
    pub(crate) fn set(&mut self, start: Addr, finalizer: Option<Finalizer>) -> Option<Finalizer> {
        match finalizer {
            Some(finalizer) => self.waiting.insert(start, finalizer),
            None => self.waiting.remove(&start),
        }
    }

    /// Makes every finalizer due, reachable or not.
    pub(crate) fn make_all_due(&mut self) {
        let mut objects = Worklist::new();
        self.waiting().filter(|key| !self.due.contains_key(key)).for_each(|key| objects.push(key));
        objects.as_slice().iter().for_each(|&object| _ = self.make_due(object));
    }

    /// After marking, makes due the finalizers of unreached objects that need not wait. Every object that
    /// has one survives, with all that it reaches. Nothing is borrowed while the host is told.
    pub(crate) fn queue_unreached(
        table: &RefCell<Self>,
        markers: &RefCell<Markers>,
        space: &Space,
        host: &dyn Host,
    ) {
        let mut unreached = Worklist::new();
        for (&start, finalizer) in &table.borrow().waiting {
            if let Some(object) = space.object_at(start).filter(|object| space.unreached.get(object.bit)) {
                unreached.push((object, finalizer.order));
            }
        }
        let still_unreached =
            || unreached.as_slice().iter().copied().filter(|(object, _)| space.unreached.get(object.bit));
        let trace = || markers.borrow_mut().trace_alone();

        for (object, order) in still_unreached().filter(|&(_, order)| order != Order::Unordered) {
            match order {
                Order::IgnoringSelf => markers.borrow_mut().push_contents_but_itself(object),
                _ => markers.borrow_mut().push_contents(object),
            }
            trace();
            if !space.unreached.get(object.bit) {
                host.notice(Notice::FinalizationCycle(object.start));
            }
        }

        let mut due = Worklist::new();
        still_unreached().filter(|&(_, order)| order != Order::Last).for_each(|(object, _)| due.push(object));
        due.as_slice().iter().for_each(|object| markers.borrow_mut().mark(object.start));
        trace();
        for (object, _) in still_unreached() {
            space.unreached.clear_range::<true>(object.bits());
            due.push(object);
        }

        for object in due.as_slice() {
            if table.borrow_mut().make_due(object.start) {
                host.notice(Notice::FinalizerQueued(object.start));
            }
        }
        let finalizers = &mut *table.borrow_mut();
        shrink_if_sparse(&mut finalizers.waiting);
        finalizers.announced = false;
    }
}
