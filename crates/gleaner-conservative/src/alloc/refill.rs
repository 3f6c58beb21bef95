//! Getting slabs, which takes the lock, and may collect or grow the heap.

use gleaner_core::memory::{Addr, Bytes, CHUNK};
use gleaner_core::observe::{Cause, Occasion};
use gleaner_core::os;
use gleaner_core::sync::Ordering::Relaxed;

use super::Run;
use crate::block::{BLOCK, CLASSES, Class, GRANULE, HUGE_OBJECT, SlabId, Status};
use crate::{Heap, Kind, Locked, Notice, Thread};

/// An object of this size is often touched only here and there, and huge pages would multiply its cost.
const SPARSE_OBJECT: Bytes = Bytes::mib(64);

impl Heap {
    #[inline]
    pub(super) fn is_stressed(&self) -> bool {
        self.options.settings().stress.is_some()
    }

    /// Counts an allocation for the `stress` option, under which none takes the fast path.
    #[inline]
    pub(super) fn stress(&'static self) {
        #[cold]
        fn count(heap: &Locked, period: usize) {
            heap.since_stress.set((heap.since_stress.get() + 1) % period);
            if heap.since_stress.get() == 0 && !heap.guard.is_nested() {
                heap.collect(Cause::Stress, &mut || false);
            }
        }
        if let Some(period) = self.options.settings().stress {
            count(&self.lock(), period);
        }
    }

    /// Gives the calling thread's run a slab with free cells.
    #[cold]
    pub(super) fn refill(&'static self, kind: Kind, class: Class) -> Option<()> {
        if self.thread().run(kind, class).rewind(&self.space) {
            return Some(());
        }
        self.obtain(BLOCK * class.blocks(), &mut |heap, thread| {
            let run = thread.run(kind, class);
            heap.retire(run);
            let slab = heap.unlist(kind, class).or_else(|| heap.new_slab(kind, class))?;
            let is_plain =
                [Kind::LEAF, Kind::NORMAL].contains(&kind) && self.kinds.get(kind).disclaim().is_none();
            run.adopt(&self.space, slab, is_plain && !self.host.tuning().find_leaks);
            Some(())
        })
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
        let room = {
            let heap = self.lock();
            let allowed = heap.sizing.borrow().allows(heap.pool.borrow().in_slabs() + ample);
            if allowed { ample } else { least }
        };
        self.obtain(room, &mut |heap, _| heap.new_large(kind, size, room, alignment))
    }

    /// Tries `attempt`, which needs `size` bytes of blocks, until it succeeds or nothing is left to try.
    fn obtain<T>(
        &'static self,
        size: Bytes,
        attempt: &mut dyn FnMut(&Locked, &'static Thread) -> Option<T>,
    ) -> Option<T> {
        let _errno = os::SavedErrno::new();
        // Finalizers run first: afterwards they could use up what we got.
        self.attend_to_finalizers();
        let mut try_once = || {
            let (heap, thread) = (self.lock(), self.thread());
            let result = os::with_default_floats(|| heap.make_room(size, &mut || attempt(&heap, thread)));
            heap.publish_size();
            result
        };
        // What was waiting for its finalizer can be reclaimed once that has run.
        let result = try_once().or_else(|| self.attend_to_finalizers().then(try_once)?);
        if result.is_none() {
            self.snapshot_on(Occasion::OutOfMemory);
            let (heap, _uncancelled) = (self.lock(), os::NoCancellation::new());
            let shortage = heap.sizing.borrow().shortage();
            self.host.notice(Notice::Exhausted(self.usage().capacity, shortage));
        }
        result
    }
}

impl Locked {
    fn make_room<T>(&self, size: Bytes, attempt: &mut dyn FnMut() -> Option<T>) -> Option<T> {
        if self.sizing.borrow().is_stale(self.pool.borrow().resident() + size) {
            self.measure_pressure();
        }
        if let Some(result) = attempt() {
            return Some(result);
        }
        // A program that holds the lock relies on there being no collection.
        let may_collect = !self.guard.is_nested();
        let (host, usage) = (self.heap.host, self.heap.usage());
        let allocated = usage.allocated.saturating_sub(usage.freed);
        if may_collect && self.sizing.borrow().is_worth_collecting(allocated, &host.tuning()) {
            self.collect(Cause::Allocation, &mut || host.should_abandon());
        }
        let mut attempt_or_grow = || {
            attempt().or_else(|| {
                self.sizing.borrow_mut().grow_to(self.pool.borrow().in_slabs() + size);
                attempt()
            })
        };
        attempt_or_grow().or_else(|| {
            let has_collected = may_collect && self.collect(Cause::Limit, &mut || false);
            let is_squeezed = self.sizing.borrow().shortage().is_some();
            if is_squeezed {
                // What finalizers have freed counts against the limit until `malloc` gives it up.
                os::trim_malloc();
                self.measure_pressure();
            }
            (has_collected || is_squeezed).then(attempt_or_grow)?
        })
    }

    /// Asks the system how large the heap may be, and gives back the free memory beyond that.
    #[cold]
    fn measure_pressure(&self) {
        let (space, mut pool, mut sizing) =
            (&self.heap.space, self.pool.borrow_mut(), self.sizing.borrow_mut());
        let before = sizing.capacity();
        sizing.measure_pressure(pool.footprint(space), pool.in_slabs());
        if sizing.capacity() < before {
            pool.trim(space, sizing.capacity());
        }
    }

    fn find_blocks(&self, size: Bytes, alignment: Bytes) -> Option<std::ops::Range<usize>> {
        let mut pool = self.pool.borrow_mut();
        if pool.in_slabs() + size > self.sizing.borrow().capacity() {
            return None;
        }
        let found = pool.find(&self.heap.space, size.get() / BLOCK.get(), alignment);
        found.inspect_err(|_| self.sizing.borrow_mut().refused_at(pool.in_slabs() + size - BLOCK)).ok()?
    }

    fn take_blocks(&self, blocks: std::ops::Range<usize>) {
        let (mut pool, capacity) = (self.pool.borrow_mut(), self.sizing.borrow().capacity());
        pool.take(&self.heap.space, blocks);
        // Holes that are too small for what is being asked for should not stay resident.
        if pool.resident() > capacity + Bytes::new(capacity.get() / 8).max(CHUNK) {
            pool.trim(&self.heap.space, capacity);
        }
    }

    fn new_slab(&self, kind: Kind, class: Class) -> Option<SlabId> {
        let blocks = self.find_blocks(BLOCK * class.blocks(), BLOCK)?;
        self.take_blocks(blocks.clone());
        Some(self.heap.space.add_slab(
            blocks,
            kind,
            Some(class),
            self.heap.kinds.get(kind).descriptor(class.cell()),
        ))
    }

    fn new_large(&self, kind: Kind, size: Bytes, room: Bytes, alignment: Bytes) -> Option<Addr> {
        let (space, traits) = (&self.heap.space, self.heap.kinds.get(kind));
        let mut blocks = self.find_blocks(room, alignment.max(BLOCK))?;
        if traits.is_cleared() {
            if size >= HUGE_OBJECT {
                self.pool.borrow_mut().discard(space, blocks);
                blocks = self.find_blocks(room, alignment.max(BLOCK))?;
            }
            self.pool.borrow().zero(space, blocks.clone());
        }
        if room >= SPARSE_OBJECT {
            space.use_huge_pages(blocks.clone(), false);
        }
        self.take_blocks(blocks.clone());
        let id = space.add_slab(blocks, kind, None, traits.descriptor(size));
        space.slab(id).large_size.store(size.get(), Relaxed);
        space.allocated.set_range::<true>(space.bits_of(id));
        self.heap.counters.allocated.fetch_add(size.get(), Relaxed);
        Some(space.start_of(id))
    }

    /// Returns an empty slab's blocks to the pool.
    pub(crate) fn release(&self, id: SlabId) -> std::ops::Range<usize> {
        let blocks = self.heap.space.remove_slab(id);
        if BLOCK * blocks.len() >= SPARSE_OBJECT {
            self.heap.space.use_huge_pages(blocks.clone(), true);
        }
        self.pool.borrow_mut().give_back(&self.heap.space, blocks.clone());
        blocks
    }

    /// Takes a run's slab from it, for others to use if it has free cells.
    pub(crate) fn retire(&self, run: &Run) {
        let has_free_cells = !run.unused().is_empty();
        if let Some(id) = run.retire(&self.heap.space).filter(|_| has_free_cells) {
            self.list(id);
        }
    }

    /// Offers a slab's free cells, unless someone already has the right to them.
    pub(crate) fn list(&self, id: SlabId) {
        let slab = self.heap.space.slab(id);
        if let Some(class) = slab.class().filter(|_| slab.is(Status::Full)) {
            let head =
                &mut self.partial.borrow_mut()[self.heap.space.kind_of(id).index() * CLASSES + class.index()];
            slab.set(Status::Listed);
            slab.next.store(std::mem::replace(head, id.0), Relaxed);
        }
    }

    fn unlist(&self, kind: Kind, class: Class) -> Option<SlabId> {
        let head = &mut self.partial.borrow_mut()[kind.index() * CLASSES + class.index()];
        let id = Some(SlabId(*head)).filter(|id| id.0 != 0)?;
        *head = self.heap.space.slab(id).next.load(Relaxed);
        Some(id)
    }
}
