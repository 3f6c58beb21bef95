//! A thread's roots, and the functions with which callbacks report roots. The shadow stack is a linked list of frames
//! that the program keeps on its native stack, each naming some slots.

use std::ffi::c_void;

use gleaner_core::observe::c::CStackWalker;
use gleaner_precise::{AmbiguousRoots, Slots};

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
// SAFETY: the pair is never changed, and the header lets any thread call the function with its data.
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
    /// Points to the head of the shadow stack, which is a field of the `gleaner_thread`.
    pub(crate) frames: *const *const Frame,
    pub(crate) trace: Option<Callback<TraceRoots>>,
    pub(crate) trace_ambiguous: Option<Callback<TraceAmbiguous>>,
    pub(crate) stack_walker: CStackWalker,
}

// SAFETY: another thread reads the frames only while their owner is stopped.
unsafe impl Send for ThreadRoots {}

impl ThreadRoots {
    pub(crate) fn trace(&self, slots: &mut Slots<'_>) {
        // SAFETY: the thread is stopped, so its frames do not change. The header requires each pushed frame to stay
        // valid until it is popped, and the callback to accept its `data` on any thread.
        unsafe {
            let mut next = *self.frames;
            while let Some(frame) = next.as_ref() {
                gleaner_report(slots, frame.slots, frame.count);
                next = frame.previous;
            }
            if let Some(callback) = self.trace {
                (callback.function)(callback.data, slots);
            }
        }
    }

    pub(crate) fn trace_ambiguous(&self, words: &mut AmbiguousRoots<'_>) {
        if let Some(callback) = self.trace_ambiguous {
            // SAFETY: the callback gets the `data` that was registered with it, and may run on any thread.
            unsafe { (callback.function)(callback.data, words) }
        }
    }
}

#[unsafe(no_mangle)]
pub(crate) unsafe extern "C" fn gleaner_report(slots: &mut Slots<'_>, first: *mut u64, count: usize) {
    // SAFETY: the callback passes `count` 64-bit slots, which it keeps valid until the pause ends or it flushes.
    (0..count).for_each(|index| unsafe { slots.full(first.add(index)) });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gleaner_report32(slots: &mut Slots<'_>, first: *mut u32, count: usize) {
    // SAFETY: the callback passes `count` 32-bit slots, which it keeps valid until the pause ends or it flushes.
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
    // SAFETY: the callback passes a range that any thread may read until this call returns.
    unsafe { words.range(start, end) }
}
