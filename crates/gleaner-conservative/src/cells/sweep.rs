//! The passes over the bitmaps before and after marking.

use gleaner_core::memory::Bytes;
use gleaner_core::sync::Ordering::{Relaxed, Release};

use super::sizing::Live;
use super::{CLASSES, Cells, Object, POISON, Run, SlabId, Slabs, Status};
use crate::descriptor::Descriptor;
use crate::tuning::Tuning;

/// A slab with less than this fraction free costs more to allocate from than it saves.
const FEWEST_FREE: usize = 16;

/// What a sweep found.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Swept {
    pub(crate) kept: Bytes,
    pub(crate) freed: Bytes,
}

impl Cells {
    /// Visits every object in use that is marked.
    pub fn for_each_marked(&self, mut visit: impl FnMut(Object)) {
        let (_slabs, space) = (self.slabs(), &self.space);
        for id in space.slabs() {
            self.for_each_cell(id, &space.allocated, |object| {
                if !space.unreached.get(object.bit) && self.is_in_use(object) {
                    visit(object);
                }
            });
        }
    }

    /// Visits every object that the collection under way has not reached.
    pub fn for_each_unreached(&self, mut visit: impl FnMut(Object)) {
        let (_slabs, space) = (self.slabs(), &self.space);
        space.slabs().for_each(|id| self.for_each_cell(id, &space.unreached, &mut visit));
    }
}

impl Slabs<'_> {
    /// Makes every collectable object unreached, and gives `root` those whose contents are roots. No thread
    /// is using its cache.
    pub(crate) fn condemn(&self, mut root: impl FnMut(Object)) {
        let (cells, space) = (self.cells, &self.cells.space);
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
            if cells.kinds.get(kind).keeps_referents() {
                cells.for_each_cell(id, &space.allocated, |object| {
                    if !in_run.contains(&object.bit) {
                        root(object);
                    }
                });
            }
        }
    }

    /// Undoes [`condemn`](Self::condemn).
    pub(crate) fn reach_everything(&self) {
        let space = &self.cells.space;
        space.slabs().for_each(|id| space.unreached.clear_range::<true>(space.bits_of(id)));
    }

    /// Shows each dead object to its kind's disclaim procedure, which may keep it.
    pub(crate) fn disclaim(&self) {
        let (cells, space) = (self.cells, &self.cells.space);
        for id in space.slabs() {
            if let Some(proc) = cells.kinds.get(space.kind_of(id)).disclaim() {
                cells.for_each_cell(id, &space.unreached, |object| {
                    // SAFETY: whoever installed the procedure vouched for it.
                    if space.allocated.get(object.bit) && unsafe { proc(object.start.as_ptr()) } != 0 {
                        space.unreached.clear_range::<true>(object.bits());
                    }
                });
            }
        }
    }

    /// Frees every unreached cell, and sizes the heap for what is left and for `roots` bytes of roots.
    /// With `is_short`, even a slab's last free cell is put to use.
    pub(crate) fn sweep(&self, roots: Bytes, is_short: bool, tuning: &Tuning) -> Swept {
        let (cells, space) = (self.cells, &self.cells.space);
        self.supply().partial[..cells.kinds.count() * CLASSES].fill(0);
        let (mut live, mut dead) = (Live { roots, ..Live::default() }, Bytes::ZERO);
        for id in space.slabs() {
            let (slab, kind) = (space.slab(id), space.kind_of(id));
            let (size, (kept, freed)) = (slab.cell_size(), self.free_unreached(id));
            let is_leaf = cells.kinds.get(kind).descriptor(size) == Descriptor::NOTHING;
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
                if free * FEWEST_FREE >= slab.cells() || free > 0 && is_short {
                    self.list(id);
                }
            }
        }

        cells.counters.start_cycle(dead);
        self.resize_and_trim(|sizing, in_slabs| sizing.after_collection(live, in_slabs, tuning));
        Swept { kept: live.objects(), freed: dead }
    }

    /// Returns how many of the slab's cells stay allocated, and how many were freed.
    fn free_unreached(&self, id: SlabId) -> (usize, usize) {
        let (space, words) = (&self.cells.space, self.cells.space.words_of(id));
        if self.cells.checks.poison {
            self.cells.for_each_cell(id, &space.unreached, |object| {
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
