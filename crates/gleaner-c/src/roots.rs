//! The shadow stack, ranges of roots, and the callbacks that report others.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ffi::c_void;
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::LazyLock;

use gleaner_core::sync::Mutex;
use gleaner_precise::{AmbiguousRoots, Slots};

use crate::error::{Result, Status, or_abort, required, status};
use crate::heap::Common;
use crate::thread::Thread;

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
}

// SAFETY: another thread reads the frames only while their owner is stopped.
unsafe impl Send for ThreadRoots {}

impl ThreadRoots {
    pub(crate) fn trace(&self, heap: &Common, slots: &mut Slots<'_>) {
        // SAFETY: the thread is stopped, and by the header's contract its frames and callback are valid.
        unsafe {
            let mut next = *self.frames;
            while let Some(frame) = next.as_ref() {
                heap.report_roots(slots, frame.slots, frame.count);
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
                self.report_roots(slots, ptr::with_exposed_provenance_mut(first), count);
            }
            self.trace_roots.inspect(|callback| (callback.function)(callback.data, slots));
        }
    }

    /// # Safety
    /// The slots must be roots of this heap, which is stopped.
    unsafe fn report_roots(&self, slots: &mut Slots<'_>, first: *mut u64, count: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            if self.verifies {
                or_abort("verify", || self.check_roots(first, count));
            }
            gleaner_report(slots, first, count);
        }
    }

    /// The collector would take another heap's object for a number, and leave the root to go stale.
    ///
    /// # Safety
    /// The slots must be readable.
    unsafe fn check_roots(&self, first: *const u64, count: usize) -> Result<()> {
        let heaps = HEAPS.lock();
        for slot in (0..count).map(|index| first.wrapping_add(index)) {
            // SAFETY: the caller's promise.
            let address = self.tags.strip(unsafe { slot.read_unaligned() }) as usize;
            let nearest = heaps.range(..=address).next_back();
            if nearest.is_some_and(|(_, heap)| address < heap.end && heap.identity != self.identity()) {
                return Err(Status::WrongHeap.because(format_args!(
                    "the root at {slot:p} refers to {address:#x}, in another heap: a root must be given to the \
                     heap that holds its object"
                )));
            }
        }
        Ok(())
    }

    fn identity(&self) -> usize {
        ptr::from_ref(self).addr()
    }
}

struct KnownHeap {
    end: usize,
    identity: usize,
}

/// Every C heap in the process, by its lowest address.
static HEAPS: LazyLock<Mutex<BTreeMap<usize, KnownHeap>>> = LazyLock::new(Mutex::default);

pub(crate) fn note_heap(heap: &Common, addresses: Range<usize>) {
    HEAPS.lock().insert(addresses.start, KnownHeap { end: addresses.end, identity: heap.identity() });
}

pub(crate) fn forget_heap(heap: &Common) {
    HEAPS.lock().retain(|_, known| known.identity != heap.identity());
}

pub(crate) fn around_fork<T>(fork: impl FnOnce() -> T) -> T {
    let _heaps = HEAPS.lock();
    fork()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gleaner_add_roots(
    thread: Option<&Thread>,
    slots: Option<NonNull<u64>>,
    size: usize,
) -> Status {
    status(|| {
        let (entry, first) = (Thread::enter(thread)?, required(slots, "slots")?.as_ptr());
        if !size.is_multiple_of(8) || size > isize::MAX as usize {
            return Err(Status::BadArgument.because(format_args!(
                "{size} bytes is not a whole number of 64-bit slots: pass the size, not the count"
            )));
        }
        // SAFETY: the header's contract.
        unsafe { entry.common().check_roots(first, size / 8) }?;
        match entry.common().roots.lock().entry(first.expose_provenance()) {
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
