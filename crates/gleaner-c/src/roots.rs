//! The shadow stack, ranges of roots, and the callbacks that report others.

use std::collections::btree_map::Entry;
use std::ffi::c_void;
use std::ptr::{self, NonNull};

use gleaner_core::observe::c::CStackWalker;
use gleaner_precise::{AmbiguousRoots, Slots};

use crate::error::{Status, required, status};
use crate::heap::Common;
use crate::thread::{Thread, with_mutator};

pub(crate) type TraceRoots = unsafe extern "C" fn(*mut c_void, &mut Slots<'_>);
pub(crate) type TraceAmbiguous = unsafe extern "C" fn(*mut c_void, &mut AmbiguousRoots<'_>);

/// A C function and its first argument.
#[derive(Clone, Copy)]
pub(crate) struct Callback<F> {
    pub(crate) function: F,
    pub(crate) data: *mut c_void,
}

// SAFETY: the header says that callbacks run on any thread.
unsafe impl<F> Send for Callback<F> {}
// SAFETY: as for `Send`.
unsafe impl<F> Sync for Callback<F> {}

impl<F> Callback<F> {
    pub(crate) fn new(function: Option<F>, data: *mut c_void) -> Option<Self> {
        function.map(|function| Self { function, data })
    }
}

/// A `gleaner_frame`.
#[repr(C)]
pub(crate) struct Frame {
    previous: *const Frame,
    slots: *mut u64,
    count: usize,
}

pub(crate) struct ThreadRoots {
    /// The field of the `gleaner_thread`.
    pub(crate) frames: *const *const Frame,
    pub(crate) trace: Option<Callback<TraceRoots>>,
    pub(crate) trace_ambiguous: Option<Callback<TraceAmbiguous>>,
    pub(crate) stack_walker: CStackWalker,
}

// SAFETY: another thread reads the frames only while their owner is stopped.
unsafe impl Send for ThreadRoots {}

impl ThreadRoots {
    pub(crate) fn trace(&self, slots: &mut Slots<'_>) {
        // SAFETY: the thread is stopped, and by the header's contract its frames and callback are valid.
        unsafe {
            let mut next = *self.frames;
            while let Some(frame) = next.as_ref() {
                gleaner_report(slots, frame.slots, frame.count);
                next = frame.previous;
            }
            self.trace.inspect(|callback| (callback.function)(callback.data, slots));
        }
    }

    pub(crate) fn trace_ambiguous(&self, words: &mut AmbiguousRoots<'_>) {
        // SAFETY: the header's contract.
        self.trace_ambiguous.inspect(|callback| unsafe { (callback.function)(callback.data, words) });
    }
}

impl Common {
    pub(crate) fn trace_roots(&self, slots: &mut Slots<'_>) {
        // SAFETY: the header's contract. Only running threads remove ranges, so they outlast the pause.
        unsafe {
            for (&first, &count) in self.roots.lock().iter() {
                gleaner_report(slots, ptr::with_exposed_provenance_mut(first), count);
            }
            self.trace_roots.inspect(|callback| (callback.function)(callback.data, slots));
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gleaner_add_roots(
    thread: Option<&Thread>,
    slots: Option<NonNull<u64>>,
    size: usize,
) -> Status {
    status(|| {
        let first = required(slots, "slots")?.as_ptr();
        if !size.is_multiple_of(8) || size > isize::MAX as usize {
            return Err(Status::BadArgument.because(format_args!(
                "{size} bytes is not a whole number of 64-bit slots: pass the size, not the count"
            )));
        }
        // SAFETY: the header's contract.
        let mut words = (0..size / 8).map(|index| unsafe { first.add(index).read_unaligned() });
        if let Some(word) =
            with_mutator!(thread, |mutator| words.find(|&word| mutator.heap().is_foreign(word)))
        {
            return Err(Status::WrongHeap.because(format_args!(
                "a root holds {word:#x}, which is in another heap: give it to the heap that holds its object"
            )));
        }
        match Thread::enter(thread)?.common().roots.lock().entry(first.expose_provenance()) {
            Entry::Vacant(place) => _ = place.insert(size / 8),
            Entry::Occupied(_) => {
                return Err(Status::InUse.because(format_args!("the roots at {first:p} were added already")));
            }
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn gleaner_remove_roots(thread: Option<&Thread>, slots: *mut u64) -> Status {
    status(|| {
        let removed = Thread::enter(thread)?.common().roots.lock().remove(&slots.addr());
        removed.map(drop).ok_or_else(|| {
            Status::WrongHeap.because(format_args!("no roots at {slots:p} were added to this thread's heap"))
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gleaner_report(slots: &mut Slots<'_>, first: *mut u64, count: usize) {
    // SAFETY: the header's contract.
    (0..count).for_each(|index| unsafe { slots.full(first.add(index)) });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gleaner_report32(slots: &mut Slots<'_>, first: *mut u32, count: usize) {
    // SAFETY: the header's contract.
    (0..count).for_each(|index| unsafe { slots.compressed(first.add(index)) });
}

#[unsafe(no_mangle)]
extern "C" fn gleaner_flush(slots: &mut Slots<'_>) {
    slots.flush();
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gleaner_report_ambiguous(
    words: &mut AmbiguousRoots<'_>,
    start: *const u8,
    end: *const u8,
) {
    // SAFETY: the header's contract.
    unsafe { words.range(start, end) }
}
