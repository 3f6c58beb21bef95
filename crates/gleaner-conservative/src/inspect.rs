//! Looking at the heap: lookups, marks, walks and the `verify` option.

use gleaner_core::fatal;
use gleaner_core::memory::{Addr, Bytes};
use gleaner_core::sync::Ordering::Relaxed;

use crate::{Heap, Kind, Locked, Object, Tuning};

impl Heap {
    /// The object that holds `address`.
    #[inline]
    pub fn object_at(&self, address: Addr) -> Option<Object> {
        self.space.object_at(address)
    }

    /// The cell that holds `address`, even if it is free.
    #[inline]
    pub fn cell_at(&self, address: Addr) -> Option<Object> {
        self.space.cell_at(address)
    }

    /// Whether `address` is in a slab.
    #[inline]
    pub fn contains(&self, address: Addr) -> bool {
        self.space.block_at(address).is_some_and(|block| block.slab.load(Relaxed) != 0)
    }

    /// Whether a pointer to `address`, found in an object, would keep the object there alive.
    pub fn is_recognised(&self, address: Addr, interior_pointers: bool) -> bool {
        let offset = self.cell_at(address).map(|cell| address - cell.start);
        offset.is_some_and(|offset| interior_pointers || self.kinds.is_displacement(offset.get()))
    }

    /// Whether the object at `address` has been reached. Between collections every object has.
    pub fn is_marked(&self, address: Addr) -> bool {
        self.object_at(address)
            .is_some_and(|object| !self.space.unreached.get(object.bit) || self.space.helped.get(object.bit))
    }

    /// Marks the object at `address` without scanning it, or unmarks it.
    ///
    /// # Safety
    /// During a collection, whatever is still needed must end up marked, and the caller must be
    /// the collecting thread or a mark procedure.
    pub unsafe fn set_marked(&self, address: Addr, marked: bool) {
        let Some(object) = self.object_at(address) else { return };
        // Relaxed: a helper was woken after the flag was set.
        let is_helper = self.is_tracing.load(Relaxed) && !crate::lock::is_held_here();
        match (marked, is_helper) {
            (true, false) => self.space.unreached.clear_range::<true>(object.bits()),
            (false, false) => self.space.unreached.set_range::<true>(object.bits()),
            (true, true) => self.space.helped.set_range::<true>(object.bits()),
            (false, true) => self.space.helped.clear_range::<true>(object.bits()),
        }
    }
}

impl Locked {
    /// Visits every marked object.
    pub fn for_each_marked(&self, mut visit: impl FnMut(Object)) {
        let (heap, space) = (self.heap, &self.heap.space);
        for id in space.slabs() {
            heap.for_each_cell(id, &space.allocated, |object| {
                if !space.unreached.get(object.bit) && !heap.is_in_a_run(object) {
                    visit(object);
                }
            });
        }
    }

    /// Aborts if a marked object of the normal kind refers to one that is about to be reclaimed.
    pub(crate) fn verify_marks(&self, tuning: &Tuning) {
        let heap = self.heap;
        self.for_each_marked(|holder| {
            for offset in (0..holder.size.words()).filter(|_| holder.kind == Kind::NORMAL).map(|word| Bytes::WORD * word) {
                // SAFETY: the word is in an allocated object.
                let target = unsafe { (holder.start + offset).as_ptr::<Addr>().read_volatile() };
                let is_lost = heap.object_at(target).is_some() && !heap.is_marked(target);
                if is_lost && heap.is_recognised(target, tuning.interior_pointers) {
                    fatal::abort(format_args!(
                        "the marked object at {:?} refers, at offset {}, to {target:?}, which was not marked. Either \
                         the program set its mark without pushing its contents, or the collector is at fault.",
                        holder.start,
                        offset.get()
                    ));
                }
            }
        });
    }
}
