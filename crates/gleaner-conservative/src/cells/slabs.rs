//! The supply of slabs, which the allocation lock guards.

use std::cell::{Ref, RefMut};
use std::ops::Range;

use gleaner_core::memory::{Addr, Bytes, CHUNK, Span, Table};
use gleaner_core::os::MapError;
use gleaner_core::sync::Ordering::Relaxed;

use super::sizing::Sizing;
use super::{BLOCK, CLASSES, Cache, Cells, Class, HUGE_OBJECT, Object, Pool, Run, SlabId, Status};
use crate::kind::{Kind, MOST_KINDS};
use crate::lock::Held;

/// An object of this size is often touched only here and there, and huge pages would multiply its cost.
const SPARSE_OBJECT: Bytes = Bytes::mib(64);

pub(super) struct Supply {
    pub(super) pool: Pool,
    /// For each kind and class, the first of the slabs that have free cells and no owner.
    pub(super) partial: Table<u32>,
    pub(super) sizing: Sizing,
}

impl Supply {
    pub(super) fn new() -> Result<Self, MapError> {
        Ok(Self { pool: Pool::new(), partial: Table::new(MOST_KINDS * CLASSES)?, sizing: Sizing::default() })
    }
}

/// The cells, with the allocation lock held. No slab comes or goes but through this value.
pub(crate) struct Slabs<'a> {
    pub(super) cells: &'a Cells,
    _held: Held<'a>,
}

/// What a dump says of a slab.
#[derive(Clone, Copy, Debug)]
pub struct SlabSummary {
    /// Its blocks.
    pub span: Span,
    /// The kind of its objects.
    pub kind: Kind,
    /// The size of each cell.
    pub cell: Bytes,
    /// How many cells it has.
    pub cells: usize,
    /// How many of them are allocated.
    pub allocated: usize,
}

impl Cells {
    /// Waits for the allocation lock.
    #[inline]
    pub(crate) fn slabs(&self) -> Slabs<'_> {
        Slabs { cells: self, _held: self.lock.acquire() }
    }

    /// Describes each slab.
    pub fn for_each_slab(&self, mut visit: impl FnMut(SlabSummary)) {
        let (_slabs, space) = (self.slabs(), &self.space);
        for id in space.slabs() {
            let slab = space.slab(id);
            visit(SlabSummary {
                span: Span::new(space.start_of(id), BLOCK * slab.blocks()),
                kind: space.kind_of(id),
                cell: slab.cell_size(),
                cells: slab.cells(),
                allocated: space.allocated.count(space.bits_of(id)),
            });
        }
    }
}

impl Slabs<'_> {
    pub(super) fn supply(&self) -> RefMut<'_, Supply> {
        self.cells.supply.borrow_mut()
    }

    pub(crate) fn sizing(&self) -> Ref<'_, Sizing> {
        Ref::map(self.cells.supply.borrow(), |supply| &supply.sizing)
    }

    pub(crate) fn in_slabs(&self) -> Bytes {
        self.cells.supply.borrow().pool.in_slabs()
    }

    /// About how many bytes the next collection will scan.
    pub(crate) fn expected_work(&self) -> Bytes {
        self.sizing().live().map_or_else(|| self.in_slabs() / 4, |live| live.scanned + live.roots)
    }

    /// Changes the capacity. `change` is also given the memory that is in slabs.
    pub(crate) fn resize<T>(&self, change: impl FnOnce(&mut Sizing, Bytes) -> T) -> T {
        let Supply { pool, sizing, .. } = &mut *self.supply();
        let result = change(sizing, pool.in_slabs());
        self.cells.counters.set_sizes(sizing.capacity(), pool.in_slabs());
        result
    }

    /// Whether to measure the pressure before the heap takes `size` more.
    pub(crate) fn is_pressure_stale(&self, size: Bytes) -> bool {
        let Supply { pool, sizing, .. } = &*self.supply();
        sizing.is_stale(pool.resident() + size)
    }

    /// Asks the system how large the heap may be, and gives back the free memory beyond that.
    #[cold]
    pub(crate) fn measure_pressure(&self) {
        let footprint = self.supply().pool.footprint(&self.cells.space);
        self.resize_and_trim(|sizing, in_slabs| sizing.measure_pressure(footprint, in_slabs));
    }

    /// Changes the capacity, and if it has fallen gives back the free memory beyond it.
    pub(super) fn resize_and_trim(&self, change: impl FnOnce(&mut Sizing, Bytes)) {
        let before = self.sizing().capacity();
        self.resize(change);
        let Supply { pool, sizing, .. } = &mut *self.supply();
        if sizing.capacity() < before {
            pool.trim(&self.cells.space, sizing.capacity());
        }
    }

    /// Returns all free memory to the system.
    pub(crate) fn shrink(&self) {
        self.resize(Sizing::shrink_to);
        let pool = &mut self.supply().pool;
        pool.trim(&self.cells.space, pool.in_slabs());
    }

    /// Gives a run of `cache` a slab with free cells, unless that would exceed the capacity. With `lenient`,
    /// a cell that is freed may wait for the next collection.
    pub(crate) fn refill(
        &self,
        cache: &'static Cache,
        kind: Kind,
        class: Class,
        lenient: bool,
    ) -> Option<()> {
        let (run, traits) = (cache.run(kind, class), self.cells.kinds.get(kind));
        self.retire_run(run);
        let slab = self.unlist(kind, class).or_else(|| self.new_slab(kind, class))?;
        let is_plain = [Kind::LEAF, Kind::NORMAL].contains(&kind) && traits.disclaim().is_none();
        run.adopt(&self.cells.space, slab, lenient && is_plain, traits.is_cleared());
        Some(())
    }

    fn find_blocks(&self, size: Bytes, alignment: Bytes) -> Option<Range<usize>> {
        let Supply { pool, sizing, .. } = &mut *self.supply();
        if pool.in_slabs() + size > sizing.capacity() {
            return None;
        }
        let found = pool.find(&self.cells.space, size.get() / BLOCK.get(), alignment);
        found.inspect_err(|_| sizing.refused_at(pool.in_slabs() + size - BLOCK)).ok()?
    }

    fn take_blocks(&self, blocks: Range<usize>) {
        let Supply { pool, sizing, .. } = &mut *self.supply();
        let capacity = sizing.capacity();
        pool.take(&self.cells.space, blocks);
        // Holes that are too small for what is being asked for should not stay resident.
        if pool.resident() > capacity + (capacity / 8).max(CHUNK) {
            pool.trim(&self.cells.space, capacity);
        }
        self.cells.counters.set_sizes(capacity, pool.in_slabs());
    }

    fn new_slab(&self, kind: Kind, class: Class) -> Option<SlabId> {
        let blocks = self.find_blocks(BLOCK * class.blocks(), BLOCK)?;
        self.take_blocks(blocks.clone());
        let descriptor = self.cells.kinds.get(kind).descriptor(class.cell());
        Some(self.cells.space.add_slab(blocks, kind, Some(class), descriptor))
    }

    /// An object of `size` in `room` bytes of blocks, unless that would exceed the capacity.
    pub(crate) fn new_large(&self, kind: Kind, size: Bytes, room: Bytes, alignment: Bytes) -> Option<Addr> {
        let (space, traits) = (&self.cells.space, self.cells.kinds.get(kind));
        let mut blocks = self.find_blocks(room, alignment.max(BLOCK))?;
        if traits.is_cleared() {
            if size >= HUGE_OBJECT {
                self.supply().pool.discard(space, blocks);
                blocks = self.find_blocks(room, alignment.max(BLOCK))?;
            }
            self.supply().pool.zero(space, blocks.clone());
        }
        if room >= SPARSE_OBJECT {
            space.use_huge_pages(blocks.clone(), false);
        }
        self.take_blocks(blocks.clone());
        let id = space.add_slab(blocks, kind, None, traits.descriptor(size));
        space.slab(id).large_size.store(size.get(), Relaxed);
        space.allocated.set_range::<true>(space.bits_of(id));
        self.cells.counters.allocated.fetch_add(size.get(), Relaxed);
        Some(space.start_of(id))
    }

    /// Frees a large object, and says whether that lowered the capacity.
    pub(super) fn free_large(&self, object: Object) -> bool {
        let space = &self.cells.space;
        space.allocated.clear_range::<true>(object.bits());
        self.cells.counters.freed.fetch_add(object.size.get(), Relaxed);
        let blocks = self.release(object.slab);
        let is_huge = object.size >= HUGE_OBJECT;
        if is_huge {
            self.resize(|sizing, in_slabs| sizing.shrink_by(BLOCK * blocks.len(), in_slabs));
            self.supply().pool.discard(space, blocks);
        }
        is_huge
    }

    /// Returns an empty slab's blocks to the pool.
    pub(super) fn release(&self, id: SlabId) -> Range<usize> {
        let blocks = self.cells.space.remove_slab(id);
        if BLOCK * blocks.len() >= SPARSE_OBJECT {
            self.cells.space.use_huge_pages(blocks.clone(), true);
        }
        let Supply { pool, sizing, .. } = &mut *self.supply();
        pool.give_back(&self.cells.space, blocks.clone());
        self.cells.counters.set_sizes(sizing.capacity(), pool.in_slabs());
        blocks
    }

    /// Takes every slab from a cache. The caller is its thread, or has outlived it.
    pub(crate) fn retire(&self, cache: &Cache) {
        cache.report_traffic(self.cells);
        cache.runs(self.cells).for_each(|run| self.retire_run(run));
    }

    /// Takes a run's slab from it, for others to use if it has free cells.
    fn retire_run(&self, run: &Run) {
        let has_free_cells = !run.unused().is_empty();
        if let Some(id) = run.retire(&self.cells.space).filter(|_| has_free_cells) {
            self.list(id);
        }
    }

    /// Offers a slab's free cells, unless someone already has the right to them.
    pub(super) fn list(&self, id: SlabId) {
        let space = &self.cells.space;
        let slab = space.slab(id);
        if let Some(class) = slab.class().filter(|_| slab.is(Status::Full)) {
            let head = &mut self.supply().partial[space.kind_of(id).index() * CLASSES + class.index()];
            slab.set(Status::Listed);
            slab.next.store(std::mem::replace(head, id.0), Relaxed);
        }
    }

    fn unlist(&self, kind: Kind, class: Class) -> Option<SlabId> {
        let head = &mut self.supply().partial[kind.index() * CLASSES + class.index()];
        let id = Some(SlabId(*head)).filter(|id| id.0 != 0)?;
        *head = self.cells.space.slab(id).next.load(Relaxed);
        Some(id)
    }
}
