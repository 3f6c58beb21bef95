//! One thread's record.
//!
//! Records are reused but never unmapped, so that a slab's owner can be read without the lock.

use std::cell::Cell;

use gleaner_core::memory::{Addr, Bytes, Span};
use gleaner_core::os::{self, Mapping, ThreadId};
use gleaner_core::sync::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use gleaner_core::world::Stoppable;

use crate::alloc::Run;
use crate::block::{CLASSES, Class};
use crate::kind::MOST_KINDS;
use crate::{Heap, Kind};

/// A thread adds to the shared counters once it has this much to add.
const REPORT_EVERY: usize = 32 << 10;

/// A thread that uses the heap.
#[repr(C)]
pub struct Thread {
    heap: &'static Heap,
    pub(crate) stoppable: Stoppable,
    info: Info,
    /// Relaxed, these five: only the thread itself uses them.
    allocated: AtomicUsize,
    freed: AtomicUsize,
    /// How many calls that run finalizers are under way, and the frame of the innermost.
    pub(crate) finalizing_depth: AtomicUsize,
    pub(crate) finalizing_frame: AtomicUsize,
    /// The collections there had been when the innermost began a finalizer.
    pub(crate) finalizing_since: AtomicUsize,
    /// It is the one that started the heap. Relaxed: written before the record is in use.
    pub(super) is_first: AtomicBool,
    /// Relaxed: written by the thread itself, or while it is stopped.
    own_bottom: AtomicUsize,
    /// Only the pages for kinds in use are ever touched.
    runs: [[Run; CLASSES]; MOST_KINDS],
}

/// The part of a record that the lock guards.
pub(crate) struct Info {
    pub(crate) id: Cell<ThreadId>,
    pub(crate) own_stack: Cell<Span>,
    pub(crate) thread_pointer: Cell<Addr>,
    /// It asked to join, instead of just allocating.
    pub(crate) is_announced: Cell<bool>,
    /// It has promised not to touch the heap, so it is scanned without being stopped.
    pub(crate) is_blocked: Cell<bool>,
}

// SAFETY: `info` is reached only under the lock, and the rest is atomic or constant.
unsafe impl Sync for Thread {}

impl Thread {
    /// The calling thread's record, if it has joined.
    #[inline(always)]
    pub fn current() -> Option<&'static Self> {
        // SAFETY: the word is null or a record, which is never unmapped.
        unsafe { os::thread_word().as_ptr::<Self>().as_ref() }
    }

    pub(super) fn map(heap: &'static Heap) -> &'static Self {
        let mapping = Mapping::new(Bytes::new(size_of::<Self>())).unwrap_or_else(|error| {
            heap.host.abort(format_args!("cannot add a thread: {error}. Raise the address-space limit."))
        });
        mapping.forbid_huge_pages();
        let record = mapping.start().as_ptr::<Self>();
        std::mem::forget(mapping);
        // SAFETY: the mapping is large enough and lasts for good, and zeros are valid for every other field.
        unsafe {
            (&raw mut (*record).heap).write(heap);
            &*record
        }
    }

    /// The heap that it uses.
    #[inline(always)]
    pub fn heap(&self) -> &'static Heap {
        self.heap
    }

    #[inline]
    pub(crate) fn info(&self) -> &Info {
        debug_assert!(crate::lock::is_held_here());
        &self.info
    }

    #[inline(always)]
    pub(crate) fn run(&self, kind: Kind, class: Class) -> &Run {
        &self.runs[kind.index()][class.index()]
    }

    pub(crate) fn runs(&self) -> impl Iterator<Item = &Run> {
        self.runs[..self.heap.kinds.count()].iter().flatten()
    }

    /// Where the program keeps the cold end of the stack that it says the thread is on.
    fn bottom_place(&self) -> &AtomicUsize {
        if self.is_first.load(Relaxed) { self.heap.host.first_stack_bottom() } else { &self.own_bottom }
    }

    /// Says that it is on the coroutine stack with this cold end, or back on its own. This takes no lock,
    /// since programs call it while holding locks that their collection callbacks wait for.
    pub fn set_stack_bottom(&self, bottom: Addr) {
        self.bottom_place().store(bottom.bits(), Relaxed);
    }

    /// The cold end of the stack that the program says it is on.
    pub fn stack_bottom(&self) -> Addr {
        Addr::exposed(self.bottom_place().load(Relaxed))
    }

    #[inline]
    pub(crate) fn count_allocated(&self, size: Bytes) {
        self.count(&self.allocated, size);
    }

    #[inline]
    pub(crate) fn count_freed(&self, size: Bytes) {
        self.count(&self.freed, size);
    }

    #[inline]
    fn count(&self, counter: &AtomicUsize, size: Bytes) {
        let total = counter.load(Relaxed) + size.get();
        counter.store(total, Relaxed);
        if total >= REPORT_EVERY {
            self.report_traffic();
        }
    }

    /// Adds what the thread has allocated and freed to the heap's counters.
    pub(crate) fn report_traffic(&self) {
        let counters = &self.heap.counters;
        for (own, shared) in [(&self.allocated, &counters.allocated), (&self.freed, &counters.freed)] {
            let amount = own.load(Relaxed);
            if amount > 0 {
                own.store(0, Relaxed);
                shared.fetch_add(amount, Relaxed);
            }
        }
    }
}
