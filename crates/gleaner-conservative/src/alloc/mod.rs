//! Allocation, from the bump of a cursor to the point at which it needs the lock.

mod free;
mod refill;
mod run;
mod typed;

use std::hint::black_box;

use gleaner_core::memory::{Addr, Bytes};
use gleaner_core::os;
use gleaner_core::sync::{AtomicUsize, Ordering::Relaxed};

pub(crate) use free::complain;
pub(crate) use run::{Run, in_order};

use crate::block::{Class, GRANULE, LARGEST_TINY};
use crate::{Heap, Kind, Thread};

/// A list is cleared all at once, and should still be in the first-level cache when it is used.
const LONGEST_LIST: Bytes = Bytes::kib(4);
/// More than this in the runs of each class and thread would blur the figures of allocation.
const LONGEST_RUN: Bytes = Bytes::kib(4);

/// 1 without interior pointers, else 0: objects then get a byte more, so that a pointer just past the
/// end is still in the cell. Relaxed: a program that changes it must synchronise anyway.
static UNPADDED: AtomicUsize = AtomicUsize::new(0);

/// The fast path: an object from the calling thread's run, or `None` for [`Heap::allocate`] to sort out.
/// `kind` is not uncollectable.
#[inline(always)]
pub fn allocate_quickly(kind: Kind, size: Bytes) -> Option<Addr> {
    let thread = Thread::current()?;
    // An unpadded size of zero wraps, and takes the slow path.
    let last_byte = size.get().wrapping_sub(UNPADDED.load(Relaxed));
    // Clearing more would take a call, and so a stack frame.
    if last_byte >= if kind == Kind::LEAF { LARGEST_TINY.get() } else { run::CLEARED_INLINE.get() } {
        return None;
    }
    let class = Class((last_byte / GRANULE.get()) as u8);
    let cell = Bytes::new(last_byte).round_down(GRANULE) + GRANULE;
    thread.run(kind, class).bump(cell, thread.heap().kinds.is_cleared(kind))
}

/// Stores in `head` a list of cells that the calling thread has at hand, linked through their first
/// words, and says whether there were any.
#[inline]
fn list_quickly(kind: Kind, cell: Bytes, head: &AtomicUsize) -> bool {
    let (Some(thread), Some(class)) = (Thread::current(), Class::of(cell)) else { return false };
    let (run, cell) = (thread.run(kind, class), class.cell());
    let (mut list, mut listed) = (Addr::NULL, Bytes::ZERO);
    let cleared = thread.heap().kinds.is_cleared(kind);
    while listed < LONGEST_LIST && (!run.unused().is_empty() || thread.renew(run, class)) {
        let cells = run.unused();
        let (mut at, last) = (cells.start, cells.end - cell);
        // SAFETY: the cells are this thread's. They are linked while still in the run, which keeps them all.
        unsafe {
            loop {
                os::prefetch(at + LONGEST_LIST);
                if cleared {
                    run::clear(at, cell);
                }
                if at == last {
                    break;
                }
                at.as_ptr::<Addr>().write(at + cell);
                at = at + cell;
            }
            last.as_ptr::<Addr>().write(list);
        }
        // Only through `head` does the program's mark procedure find cells that are not scanned.
        in_order();
        head.store(cells.start.bits(), Relaxed);
        run.advance_to(cells.end);
        // Until then nothing that is scanned led to the older cells.
        black_box(list);
        (list, listed) = (cells.start, listed + cells.size());
        if thread.heap().is_stressed() {
            break;
        }
    }
    black_box(list) != Addr::NULL
}

impl Thread {
    /// Moves an empty run on within its slab, and says whether there was anywhere to go.
    #[inline(always)]
    fn renew(&self, run: &Run, class: Class) -> bool {
        let heap = self.heap();
        let most = if heap.is_stressed() { 1 } else { class.cells_in(LONGEST_RUN).max(1) };
        run.renew(&heap.space, class, most).inspect(|cells| self.count_allocated(cells.size())).is_some()
    }
}

impl Heap {
    /// A new object, or `None` if there is no room even after a collection. It may run finalizers.
    #[inline]
    pub fn allocate(&'static self, kind: Kind, size: Bytes) -> Option<Addr> {
        self.allocate_exactly(kind, Self::padded(kind, size))
    }

    /// Like [`allocate`](Self::allocate), at a multiple of `alignment`, which is a power of two.
    pub fn allocate_aligned(&'static self, kind: Kind, size: Bytes, alignment: Bytes) -> Option<Addr> {
        let size = Self::padded(kind, size);
        match Class::aligned(size, alignment) {
            Some(class) => self.allocate_cell(kind, class),
            None => self.allocate_large(kind, size, Bytes::ZERO, alignment),
        }
    }

    /// Stores in `head` a list of one or more cells of at least `cell` bytes, or null.
    pub fn allocate_list(&'static self, kind: Kind, cell: Bytes, head: &AtomicUsize) {
        if let Some(class) = Class::of(cell) {
            self.stress();
            while !list_quickly(kind, cell, head) {
                if self.refill(kind, class).is_none() {
                    return head.store(0, Relaxed);
                }
            }
        } else {
            let object = self.allocate_exactly(kind, cell);
            // SAFETY: the object is new, and longer than a word.
            object.inspect(|object| unsafe { object.as_ptr::<usize>().write(0) });
            head.store(object.map_or(0, Addr::bits), Relaxed);
        }
    }

    /// The bytes that a request takes before it is rounded up.
    #[inline]
    pub fn padded(kind: Kind, size: Bytes) -> Bytes {
        let padding = if kind.is_uncollectable() { 0 } else { 1 - UNPADDED.load(Relaxed) };
        Bytes::new(size.get().saturating_add(padding))
    }

    /// The size of the cell for a request, unless it is a large object.
    pub fn cell_size(size: Bytes) -> Option<Bytes> {
        Class::of(Self::padded(Kind::NORMAL, size)).map(Class::cell)
    }

    /// Says whether new objects need room for a pointer just past their end.
    pub fn set_padding(padded: bool) {
        UNPADDED.store((!padded).into(), Relaxed);
    }

    #[inline]
    pub(crate) fn allocate_exactly(&'static self, kind: Kind, size: Bytes) -> Option<Addr> {
        match Class::of(size) {
            Some(class) => self.allocate_cell(kind, class),
            None => self.allocate_large(kind, size, Bytes::ZERO, GRANULE),
        }
    }

    #[inline]
    fn allocate_cell(&'static self, kind: Kind, class: Class) -> Option<Addr> {
        self.stress();
        loop {
            let thread = self.thread();
            let run = thread.run(kind, class);
            if let Some(object) = run.bump(class.cell(), self.kinds.is_cleared(kind)) {
                return Some(object);
            }
            if !thread.renew(run, class) {
                self.refill(kind, class)?;
            }
        }
    }
}
