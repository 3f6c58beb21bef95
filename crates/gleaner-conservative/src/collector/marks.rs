//! Pushing roots and setting marks, for a collection and for the program, and the `verify` option.

use std::cell::RefMut;

use gleaner_core::fatal;
use gleaner_core::memory::{Addr, Bytes, Span};
use gleaner_core::sync::Ordering::Relaxed;

use super::{Collector, Locked};
use crate::kind::Kind;
use crate::lock;
use crate::mark::Markers;
use crate::roots::{StaticRoots, ThreadRoots};
use crate::tuning::Tuning;

/// What a snapshot calls the roots that have no other name.
pub(super) const OTHER_ROOTS: &str = "roots that the program pushes";

impl Collector {
    /// # Safety
    /// As for `Heap::set_marked`.
    pub(crate) unsafe fn set_marked(&self, address: Addr, marked: bool) {
        let space = &self.cells.space;
        let Some(object) = space.object_at(address) else { return };
        // Relaxed: a helper was woken after the flag was set.
        let is_helper = self.is_tracing.load(Relaxed) && !lock::COLLECTOR.is_held_here();
        match (marked, is_helper) {
            (true, false) => space.unreached.clear_range::<true>(object.bits()),
            (false, false) => space.unreached.set_range::<true>(object.bits()),
            (true, true) => space.helped.set_range::<true>(object.bits()),
            (false, true) => space.helped.clear_range::<true>(object.bits()),
        }
    }
}

impl Locked {
    /// The trace, if one is under way.
    fn trace(&self) -> Option<RefMut<'_, Markers>> {
        let Ok(markers) = self.markers.try_borrow_mut() else {
            let host = self.collector.host;
            host.abort(format_args!("a mark procedure or stop function pushed roots: use GC_MARK_AND_PUSH"));
        };
        markers.is_under_way().then_some(markers)
    }

    /// During a collection, has `span` scanned as static data is.
    ///
    /// # Safety
    /// It must stay readable until the collection ends.
    pub unsafe fn push_range(&self, span: Span) {
        if let Some(mut trace) = self.trace().filter(|_| span.start < span.end) {
            // SAFETY: the trace ends before the collection does.
            unsafe { trace.push_later(span) }
        }
    }

    /// During a collection, scans `span` at once, as a stack.
    ///
    /// # Safety
    /// It must be readable.
    pub unsafe fn push_stack_range(&self, span: Span) {
        if let Some(mut trace) = self.trace().filter(|_| span.start < span.end) {
            // SAFETY: it is read only during this call.
            unsafe { trace.push_now(span) }
        }
    }

    /// During a collection, while the world is stopped, scans the roots of every thread.
    pub fn push_stacks(&self) {
        let (threads, statics) = (self.threads.borrow(), self.statics.borrow());
        let Some(mut trace) = self.trace().filter(|_| threads.are_stopped) else { return };
        let thread_locals = self.thread_locals.borrow().clone();
        let roots = ThreadRoots { cells: self.collector.cells, statics: &statics, thread_locals };
        for thread in threads.members() {
            trace.name_roots(format_args!("stack of thread {}", thread.stoppable.kernel_id()));
            roots.push(thread, &mut trace);
        }
        trace.name_roots(format_args!("values of threads that have ended"));
        threads.exit_values().for_each(|value| trace.mark(value));
        trace.name_roots(format_args!("{OTHER_ROOTS}"));
    }

    /// Lists the libraries' data. They must then stay loaded until marking ends.
    pub(super) fn list_segments(&self, tuning: &Tuning) {
        StaticRoots::list_segments(&self.statics, |library, segment| {
            tuning.scan_libraries && self.collector.host.wants_segment(library, segment)
        });
    }

    pub(super) fn push_static_roots(&self) {
        self.statics.borrow().push(&mut self.markers.borrow_mut());
    }

    /// Marks what finalizers and the host's tables keep alive.
    pub(super) fn push_table_roots(&self) {
        let mut markers = self.markers.borrow_mut();
        let mut mark = |root: Addr| {
            markers.root_times.slots += 1;
            markers.mark(root);
        };
        self.finalizers.borrow().for_each_root(&mut mark);
        self.collector.host.for_each_root(&mut mark);
    }

    /// Aborts if a marked object of the normal kind refers to one that is about to be reclaimed.
    pub(super) fn verify_marks(&self, tuning: &Tuning) {
        let cells = self.collector.cells;
        cells.for_each_marked(|holder| {
            for offset in (0..holder.size.words()).filter(|_| holder.kind == Kind::NORMAL).map(|word| Bytes::WORD * word) {
                // SAFETY: the word is in an allocated object.
                let target = unsafe { (holder.start + offset).as_ptr::<Addr>().read_volatile() };
                let is_lost = cells.object_at(target).is_some() && !cells.is_marked(target);
                if is_lost && cells.is_recognised(target, tuning.interior_pointers) {
                    fatal::abort(format_args!(
                        "the marked object at {:?} refers, at offset {}, to {target:?}, which was not marked. Either \
                         the program set its mark without pushing its contents, or the collector is at fault.",
                        holder.start,
                        offset.get()
                    ));
                }
            }
        });
    }
}
