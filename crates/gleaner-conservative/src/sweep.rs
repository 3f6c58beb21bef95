//! The passes over the bitmaps before and after marking.

use gleaner_core::memory::{Bitmap, Bytes, ones};
use gleaner_core::observe::{Cause, Collection};
use gleaner_core::sync::Ordering::{Relaxed, Release};

use crate::alloc::Run;
use crate::block::{CLASSES, SlabId, Status};
use crate::map::shrink_if_sparse;
use crate::policy::Live;
use crate::{Descriptor, Heap, Locked, Object, Tuning};

/// What the `poison` option fills freed memory with.
pub(crate) const POISON: u8 = 0xdb;
/// A slab with less than this fraction free costs more to allocate from than it saves.
const FEWEST_FREE: usize = 16;

impl Heap {
    /// Visits the cells of a slab whose bits are set in `bitmap`.
    pub(crate) fn for_each_cell(&self, id: SlabId, bitmap: &Bitmap, mut visit: impl FnMut(Object)) {
        for word in self.space.words_of(id) {
            for bit in ones(bitmap.words()[word].load(Relaxed)).map(|bit| 64 * word + bit) {
                // An earlier visit may have run the program's code.
                if bitmap.get(bit) {
                    visit(self.space.cell(id, bit));
                }
            }
        }
    }
}

impl Locked {
    /// Makes every collectable object unreached, and pushes the contents of those that are roots.
    pub(crate) fn condemn(&self) {
        let (heap, space) = (self.heap, &self.heap.space);
        let mut markers = self.markers.borrow_mut();
        for id in space.slabs() {
            let (kind, words) = (space.kind_of(id), space.words_of(id));
            let condemned = if kind.is_uncollectable() { 0 } else { u64::MAX };
            for (allocated, unreached) in
                space.allocated.words()[words.clone()].iter().zip(&space.unreached.words()[words])
            {
                unreached.store(allocated.load(Relaxed) & condemned, Relaxed);
            }
            let in_run = Run::owner_of(space, id).map_or(0..0, |run| run.unused_bits(space));
            space.unreached.clear_range::<false>(in_run.clone());
            if heap.kinds.get(kind).keeps_referents() {
                heap.for_each_cell(id, &space.allocated, |object| {
                    if !in_run.contains(&object.bit) {
                        markers.root_bytes += object.size;
                        markers.push_contents(object);
                    }
                });
            }
        }
    }

    /// Undoes [`condemn`](Self::condemn).
    pub(crate) fn reach_everything(&self) {
        let space = &self.heap.space;
        space.slabs().for_each(|id| space.unreached.clear_range::<true>(space.bits_of(id)));
    }

    /// Shows each dead object to its kind's disclaim procedure, which may keep it.
    pub(crate) fn disclaim(&self) {
        let (heap, space) = (self.heap, &self.heap.space);
        for id in space.slabs() {
            if let Some(proc) = heap.kinds.get(space.kind_of(id)).disclaim() {
                heap.for_each_cell(id, &space.unreached, |object| {
                    // SAFETY: whoever installed the procedure vouched for it.
                    if space.allocated.get(object.bit) && unsafe { proc(object.start.as_ptr()) } != 0 {
                        space.unreached.clear_range::<true>(object.bits());
                    }
                });
            }
        }
    }

    /// Frees every unreached cell, and sizes the heap for what is left.
    pub(crate) fn reclaim(&self, cause: Cause, tuning: &Tuning, report: &mut Collection) {
        let (heap, space) = (self.heap, &self.heap.space);
        self.guarded.borrow_mut().retain(|&object, _| !space.is_dead(object));
        shrink_if_sparse(&mut self.guarded.borrow_mut());
        self.partial.borrow_mut()[..heap.kinds.count() * CLASSES].fill(0);

        let (mut live, mut dead) =
            (Live { roots: self.markers.borrow().root_bytes, ..Live::default() }, Bytes::ZERO);
        for id in space.slabs() {
            let (slab, kind) = (space.slab(id), space.kind_of(id));
            let (size, (kept, freed)) = (slab.cell_size(), self.free_unreached(id));
            let is_leaf = heap.kinds.get(kind).descriptor(size) == Descriptor::NOTHING;
            *if is_leaf { &mut live.leaves } else { &mut live.scanned } += size * kept;
            dead += size * freed;
            if slab.is(Status::Owned) {
                continue;
            }
            if kept == 0 {
                self.release(id);
            } else if !slab.is(Status::Large) {
                slab.set(Status::Full);
                let free = slab.cells() - kept;
                if free * FEWEST_FREE >= slab.cells() || free > 0 && cause == Cause::Limit {
                    self.list(id);
                }
            }
        }

        let counters = &heap.counters;
        counters.allocated_earlier.fetch_add(counters.allocated.swap(0, Relaxed), Relaxed);
        counters.reclaimed_earlier.fetch_add(counters.reclaimed.swap(dead.get(), Relaxed), Relaxed);
        counters.freed.store(0, Relaxed);
        let (mut pool, mut sizing) = (self.pool.borrow_mut(), self.sizing.borrow_mut());
        let before = sizing.capacity();
        sizing.after_collection(live, pool.in_slabs(), tuning);
        if sizing.capacity() < before {
            pool.trim(space, sizing.capacity());
        }
        (report.used_before, report.used_after, report.capacity) =
            (live.objects() + dead, live.objects(), sizing.capacity());
        drop((pool, sizing));
        self.publish_size();
    }

    /// Returns how many of the slab's cells stay allocated, and how many were freed.
    fn free_unreached(&self, id: SlabId) -> (usize, usize) {
        let (space, words) = (&self.heap.space, self.heap.space.words_of(id));
        if self.heap.options.settings().poison {
            self.heap.for_each_cell(id, &space.unreached, |object| {
                if space.allocated.get(object.bit) {
                    // SAFETY: the object is dead, and not yet free for its slab's owner to take.
                    unsafe { object.start.as_ptr::<u8>().write_bytes(POISON, object.size.get()) };
                }
            });
        }
        let (mut kept, mut freed) = (0, 0);
        for (allocated, unreached) in
            space.allocated.words()[words.clone()].iter().zip(&space.unreached.words()[words])
        {
            let dead = unreached.load(Relaxed);
            let before = if dead == 0 {
                allocated.load(Relaxed)
            } else {
                unreached.store(0, Relaxed);
                // Threads are running, and may be taking or freeing other cells of this word.
                // Release pairs with the Acquire fence in `Run::renew`.
                allocated.fetch_and(!dead, Release)
            };
            kept += (before & !dead).count_ones() as usize;
            freed += (before & dead).count_ones() as usize;
        }
        (kept, freed)
    }
}
