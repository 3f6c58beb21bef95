//! Allocation, from the bump of a cursor to the point at which the heap has no room.

use gleaner_core::memory::{Addr, Bytes, Span};
use gleaner_core::observe::Cause;
use gleaner_core::sync::{AtomicUsize, Ordering::Relaxed};

use super::Heap;
use crate::cells::{BLOCK, CLEARED_INLINE, Class, GRANULE, LARGEST_TINY, last_byte, padded};
use crate::kind::Kind;
use crate::threads::Thread;

/// The fast path: an object from the calling thread's run, or `None` for [`Heap::allocate`] to sort out.
/// `kind` is not uncollectable.
#[inline(always)]
pub fn allocate_quickly(kind: Kind, size: Bytes) -> Option<Addr> {
    let (thread, last_byte) = (Thread::current()?, last_byte(size));
    // Clearing more would take a call, and so a stack frame.
    if last_byte >= if kind == Kind::LEAF { LARGEST_TINY } else { CLEARED_INLINE } {
        return None;
    }
    let class = Class((last_byte.get() / GRANULE.get()) as u8);
    thread.cache.bump(kind, class, last_byte.round_down(GRANULE) + GRANULE)
}

impl Heap {
    /// A new object, or `None` if there is no room even after a collection. It may run finalizers.
    #[inline]
    pub fn allocate(&'static self, kind: Kind, size: Bytes) -> Option<Addr> {
        self.allocate_exactly(kind, padded(kind, size))
    }

    /// Like [`allocate`](Self::allocate), with no room for a pointer just past the end.
    #[inline]
    pub fn allocate_exactly(&'static self, kind: Kind, size: Bytes) -> Option<Addr> {
        match Class::of(size) {
            Some(class) => self.allocate_cell(kind, class),
            None => self.allocate_large(kind, size, Bytes::ZERO, GRANULE),
        }
    }

    /// Like [`allocate`](Self::allocate), at a multiple of `alignment`, which is a power of two.
    pub fn allocate_aligned(&'static self, kind: Kind, size: Bytes, alignment: Bytes) -> Option<Addr> {
        let size = padded(kind, size);
        match Class::aligned(size, alignment) {
            Some(class) => self.allocate_cell(kind, class),
            None => self.allocate_large(kind, size, Bytes::ZERO, alignment),
        }
    }

    /// Stores in `head` a list of one or more cells of at least `cell` bytes, or null.
    pub fn allocate_list(&'static self, kind: Kind, cell: Bytes, head: &AtomicUsize) {
        if let Some(class) = Class::of(cell) {
            self.stress();
            while !self.thread().cache.take_list(self.cells, kind, class, head) {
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

    /// The size of the cell for a request, unless it is a large object.
    pub fn cell_size(size: Bytes) -> Option<Bytes> {
        Class::of(padded(Kind::NORMAL, size)).map(Class::cell)
    }

    /// The cells of one kind and size that the calling thread will hand out next.
    pub fn next_cells(kind: Kind, cell: Bytes) -> Option<Span> {
        Some(Thread::current()?.cache.unused(kind, Class::of(cell)?))
    }

    #[inline]
    fn allocate_cell(&'static self, kind: Kind, class: Class) -> Option<Addr> {
        self.stress();
        loop {
            if let Some(object) = self.thread().cache.take(self.cells, kind, class) {
                return Some(object);
            }
            self.refill(kind, class)?;
        }
    }

    /// Gives the calling thread's run a slab with free cells.
    #[cold]
    fn refill(&'static self, kind: Kind, class: Class) -> Option<()> {
        if self.thread().cache.rewind(self.cells, kind, class) {
            return Some(());
        }
        // A cell that waits for the next collection would be reported as a leak.
        let lenient = !self.collector.host.tuning().find_leaks;
        self.obtain(BLOCK * class.blocks(), &mut |slabs, cache| slabs.refill(cache, kind, class, lenient))
    }

    /// An object in blocks of its own, with up to `spare` bytes more for it to grow into.
    #[cold]
    pub(super) fn allocate_large(
        &'static self,
        kind: Kind,
        size: Bytes,
        spare: Bytes,
        alignment: Bytes,
    ) -> Option<Addr> {
        if size > self.largest_object || alignment > self.largest_object {
            return None;
        }
        self.stress();
        let size = size.max(GRANULE).round_up(GRANULE);
        let (least, ample) = (size.round_up(BLOCK), (size + spare).round_up(BLOCK));
        let allows = |room| {
            let slabs = self.cells.slabs();
            slabs.sizing().allows(slabs.in_slabs() + room)
        };
        let room = if ample > least && allows(ample) { ample } else { least };
        self.obtain(room, &mut |slabs, _| slabs.new_large(kind, size, room, alignment))
    }

    /// Counts an allocation for the `stress` option, under which none takes the fast path.
    #[inline]
    fn stress(&'static self) {
        #[cold]
        fn count(heap: &'static Heap, period: usize) {
            if (heap.stressed.fetch_add(1, Relaxed) + 1).is_multiple_of(period) {
                let collector = heap.lock();
                if !collector.guard().is_nested() {
                    collector.collect(Cause::Stress, &mut || false);
                }
            }
        }
        if let Some(period) = self.collector.options.settings().stress {
            count(self, period);
        }
    }
}
