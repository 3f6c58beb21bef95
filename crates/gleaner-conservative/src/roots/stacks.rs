//! Each thread's roots: its registers, the stack that it is on, and its thread-local variables.

use gleaner_core::memory::{Addr, Bytes, Span};
use gleaner_core::os;

use super::{StaticRoots, ThreadLocals};
use crate::cells::Cells;
use crate::host::Host;
use crate::mark::Markers;
use crate::threads::ThreadRecord;

/// How far above the stack pointer to scan a stack whose end nobody has told us.
const LONGEST_UNKNOWN_STACK: Bytes = Bytes::mib(8);

/// What it takes to find the roots of threads, while the world is stopped.
pub(crate) struct ThreadRoots<'a> {
    pub(crate) cells: &'a Cells,
    pub(crate) statics: &'a StaticRoots,
    pub(crate) thread_locals: &'a ThreadLocals,
    pub(crate) host: &'a dyn Host,
}

impl ThreadRoots<'_> {
    pub(crate) fn push(&self, thread: &ThreadRecord, trace: &mut Markers) {
        let registers = thread.stoppable.registers();
        if !registers.is_empty() {
            // SAFETY: they are in the thread's record, which is never unmapped.
            unsafe { trace.push_now(registers) };
        }
        self.push_frames(thread, trace);
        self.push_corrected_frames(thread, trace);
        self.thread_locals.push(thread.info().thread_pointer.get(), trace);
    }

    /// Scans the stack from where the program says that its frames begin, if that is somewhere else.
    fn push_corrected_frames(&self, thread: &ThreadRecord, trace: &mut Markers) {
        let (top, bottom) = (thread.stoppable.top().pointer, thread.stack_bottom());
        let corrected = self.host.correct_stack_pointer(thread.stoppable.handle(), top);
        if corrected != top && corrected < bottom {
            let frames = os::mapped_tail(Span { start: corrected, end: bottom });
            // SAFETY: each part has just been probed.
            os::for_each_readable(frames, |part| unsafe { trace.push_now(part) });
        }
    }

    fn push_frames(&self, thread: &ThreadRecord, trace: &mut Markers) {
        let (top, own) = (thread.stoppable.top(), thread.info().own_stack.get());
        // A coroutine's stack may be an object.
        trace.mark(top.pointer);
        let is_own = |address: Addr| {
            let rest = Span { start: address, ..own };
            (own.start..=own.end).contains(&address) && (own.start != Addr::NULL || os::is_mapped(rest))
        };
        // SAFETY: used only on memory that is known to be readable, and stays so while the world is stopped.
        let mut push = |span: Span| unsafe { trace.push_now(span) };
        let up_to = |end: Addr| Span { start: top.pointer, end };
        let bottom = thread.stack_bottom();

        if let Some(end) = top.signal_stack_end {
            push(up_to(end));
            if !is_own(bottom) {
                // The signal interrupted a coroutine, somewhere below its bottom.
                let lowest = bottom.with_bits(bottom.bits().saturating_sub(LONGEST_UNKNOWN_STACK.get()));
                self.push_pages_down(Span { start: lowest, end: bottom }, &mut push);
            }
        } else if is_own(top.pointer) {
            return push(up_to(own.end));
        } else if top.pointer < bottom && !is_own(bottom) && os::is_mapped(up_to(bottom)) {
            // A program that announces its coroutines also reports the stacks that are not running.
            return os::for_each_readable(up_to(bottom), push);
        } else if let Some(object) = self.cells.object_at(top.pointer) {
            push(up_to(object.span().end));
        } else if let Some(end) = self.statics.end_of_added(top.pointer) {
            push(up_to(end));
        } else {
            self.push_pages_up(up_to(top.pointer + LONGEST_UNKNOWN_STACK), &mut push);
        }
        // The thread left its own stack at an unknown depth.
        os::for_each_readable(os::mapped_tail(own), push);
    }

    /// Scans upward until a page cannot be read. Each is probed just before it is scanned, since it might
    /// belong to a worklist that scanning replaces.
    fn push_pages_up(&self, mut span: Span, push: &mut impl FnMut(Span)) {
        while !span.is_empty() && self.may_be_stack(span.start) {
            let to_page_end = (span.start + Bytes::new(1)).round_up(os::page_size()) - span.start;
            push(span.take_up_to(to_page_end));
        }
    }

    fn push_pages_down(&self, mut span: Span, push: &mut impl FnMut(Span)) {
        while !span.is_empty() && self.may_be_stack(span.end - Bytes::new(1)) {
            let start = (span.end.round_up(os::page_size()) - os::page_size()).max(span.start);
            push(Span { start, ..span });
            span.end = start;
        }
    }

    fn may_be_stack(&self, address: Addr) -> bool {
        // The heap's range is no guide, since the program may map a stack inside it.
        self.cells.object_at(address).is_none() && os::is_readable(address)
    }
}
