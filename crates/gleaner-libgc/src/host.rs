//! Answers the heap's questions from libgc's variables, and passes its notices to the program's callbacks.

use std::ffi::{CStr, c_int};
use std::fmt;

use gleaner_conservative::{Host, Locked, Notice, Setup, Toggle, Tuning};
use gleaner_core::memory::{Addr, Span};
use gleaner_core::sync::{AtomicUsize, Ordering::Relaxed};

use crate::callbacks::{self, Callback};
use crate::{messages, settings, start, statistics};

/// `GC_EventType`.
#[derive(Clone, Copy)]
enum Event {
    Start,
    MarkStart,
    MarkEnd,
    ReclaimStart,
    ReclaimEnd,
    End,
    PreStopWorld,
    PostStopWorld,
    PreStartWorld,
    PostStartWorld,
    ThreadSuspended,
    ThreadUnsuspended,
}

pub(crate) struct Program;

fn call(callback: &Callback<extern "C-unwind" fn()>) {
    callback.get().inspect(|callback| callback());
}

fn tell<T: Copy>(callback: &Callback<extern "C-unwind" fn(T)>, argument: T) {
    callback.get().inspect(|callback| callback(argument));
}

impl Host for Program {
    fn start(&self, heap: &Locked) -> Setup {
        start::set_up(heap)
    }

    fn tuning(&self) -> Tuning {
        settings::tuning()
    }

    fn first_stack_bottom(&self) -> &'static AtomicUsize {
        &settings::GC_stackbottom
    }

    fn notice(&self, notice: Notice<'_>) {
        let event = |event: Event| tell(&callbacks::ON_COLLECTION_EVENT, event as c_int);
        let thread_event = |event: Event, id| {
            _ = callbacks::ON_THREAD_EVENT.get().inspect(|callback| callback(event as c_int, id))
        };
        match notice {
            Notice::Started => {
                event(Event::Start);
                call(&callbacks::ON_START);
            }
            Notice::Stopping => event(Event::PreStopWorld),
            Notice::ThreadStopped(id) => thread_event(Event::ThreadSuspended, id),
            Notice::Stopped => event(Event::PostStopWorld),
            Notice::MarkStarted => event(Event::MarkStart),
            Notice::MarkEnded => {
                settings::GC_gc_no.fetch_add(1, Relaxed);
                event(Event::MarkEnd);
            }
            Notice::Restarting => event(Event::PreStartWorld),
            Notice::ThreadResumed(id) => thread_event(Event::ThreadUnsuspended, id),
            Notice::Restarted => event(Event::PostStartWorld),
            Notice::ReclaimStarted => event(Event::ReclaimStart),
            Notice::FinalizationCycle(object) => {
                messages::warn(c"GC Warning: Finalization cycle involving %p\n", object.bits());
            }
            Notice::FinalizerQueued(object) => tell(&callbacks::ON_FINALIZER_QUEUED, object),
            Notice::ReclaimEnded => event(Event::ReclaimEnd),
            Notice::Ended(collection) => {
                statistics::record(collection);
                event(Event::End);
            }
            Notice::FinalizersDue => call(&callbacks::GC_finalizer_notifier),
            Notice::Resized(size) => tell(&callbacks::GC_on_heap_resize, size),
            Notice::Helpers(count) => settings::GC_parallel.store(count as c_int, Relaxed),
            Notice::Exhausted(size, Some(shortage)) => messages::with_c_string(
                format_args!("GC Warning: Out of memory in a heap of %lu MiB, because {shortage}.\n"),
                |format| messages::warn(format, size.get() >> 20),
            ),
            Notice::Exhausted(size, None) => messages::warn(
                c"GC Warning: Out of memory in a heap of %lu MiB. Raise the heap's limit, or keep less alive.\n",
                size.get() >> 20,
            ),
        }
    }

    fn push_roots(&self) {
        call(&callbacks::GC_push_other_roots);
    }

    fn wants_segment(&self, library: &CStr, segment: Span) -> bool {
        callbacks::WANTS_SEGMENT
            .get()
            .is_none_or(|wants| wants(library.as_ptr(), segment.start, segment.size()) != 0)
    }

    fn should_abandon(&self) -> bool {
        callbacks::SHOULD_STOP.get().is_some_and(|stop| stop() != 0)
    }

    fn abort(&self, reason: fmt::Arguments<'_>) -> ! {
        messages::abort(reason)
    }

    fn toggle(&self, object: Addr) -> Toggle {
        match callbacks::TOGGLE.get().map_or(0, |decide| decide(object)) {
            0 => Toggle::Drop,
            1 => Toggle::Strong,
            2 => Toggle::Weak,
            other => {
                messages::abort(format_args!("the toggle-reference function returned {other}, not 0, 1 or 2"))
            }
        }
    }
}
