//! Freeing and resizing at the program's request.
//!
//! Freeing a cell clears its allocated bit, without the lock. The slab's owner finds it on its next
//! pass; a slab without one is listed.

use std::hint::black_box;

use gleaner_core::memory::{Addr, Bytes};
use gleaner_core::os;
use gleaner_core::sync::Ordering::{Relaxed, Release};
use gleaner_core::sync::fence;

use super::{Run, in_order};
use crate::block::{BLOCK, GRANULE, HUGE_OBJECT, LARGEST_CELL, Status};
use crate::sweep::POISON;
use crate::{Heap, Kind, Locked, Object, Thread};

impl Heap {
    /// The object that the program was given at `address`. Otherwise it says on standard error that the
    /// address was passed to `operation`.
    #[inline]
    pub fn object_to_change(&self, address: Addr, operation: &str) -> Option<Object> {
        let problem = match self.space.cell_at(address) {
            None => "it is not in an object of the collected heap",
            Some(cell) if !self.space.allocated.get(cell.bit) || self.is_in_a_run(cell) => {
                "it is already free"
            }
            Some(cell) if cell.start != address => "it is not the start of an object",
            object => return object,
        };
        complain(format_args!("ignored {operation} of {address:?}: {problem}"));
        None
    }

    /// Like [`object_to_change`](Self::object_to_change), for one that is to be resized.
    #[inline]
    pub fn object_to_resize(&self, address: Addr, operation: &str) -> Option<Object> {
        let object = self.object_to_change(address, operation)?;
        // Its descriptor is in its last word, so it would lose that and with it all that it refers to.
        if object.kind == Kind::TYPED {
            complain(format_args!(
                "ignored {operation} of {address:?}: it is explicitly typed. Allocate another and copy it."
            ));
            return None;
        }
        Some(object)
    }

    #[inline]
    pub(crate) fn is_in_a_run(&self, cell: Object) -> bool {
        Run::owner_of(&self.space, cell.slab)
            .map(Run::unused)
            .is_some_and(|run| (run.start..run.end).contains(&cell.start))
    }

    /// Frees an object, and cancels its finalizer.
    ///
    /// # Safety
    /// The object must be allocated, and never be used again.
    #[inline]
    pub unsafe fn free(&'static self, object: Object) {
        let slab = self.space.slab(object.slab);
        if slab.is(Status::Large) {
            return self.lock().free_large(object);
        }
        if slab.annotated.load(Relaxed) {
            self.lock().forget(object);
        }
        if self.options.settings().poison {
            // SAFETY: the caller gives up the object. It is not poisoned while its descriptor could be read.
            unsafe { self.poison_if_plain(object) };
        }
        // Pairs with the Acquire fence in `Run::renew`.
        fence(Release);
        let thread = Thread::current();
        // Only its own thread can take a slab from a run.
        let run = thread.zip(slab.class()).map(|(thread, class)| thread.run(object.kind, class));
        if run.is_some_and(|run| run.owns(object.slab) && run.is_lenient()) {
            self.space.allocated.clear_range::<false>(object.bits());
        } else {
            self.space.allocated.clear_range::<true>(object.bits());
        }
        // Until here a collection had to keep the cell, or the bit could have become another object's.
        black_box(object.start);
        match thread {
            Some(thread) => thread.count_freed(object.size),
            None => _ = self.counters.freed.fetch_add(object.size.get(), Relaxed),
        }
        if slab.is(Status::Full) {
            self.lock().list(object.slab);
        }
    }

    #[cold]
    unsafe fn poison_if_plain(&self, object: Object) {
        if self.kinds.get(object.kind).descriptor(object.size).as_length().is_some() {
            // SAFETY: the caller gives up the object, and any bytes may be scanned conservatively.
            unsafe { object.start.as_ptr::<u8>().write_bytes(POISON, object.size.get()) };
        }
    }

    /// Makes an object `size` bytes long, in place or by moving it. On failure it is unchanged.
    ///
    /// # Safety
    /// The object must be allocated. If it moves, its old address must never be used again.
    pub unsafe fn resize(&'static self, object: Object, size: Bytes) -> Option<Addr> {
        let (slab, needed) = (self.space.slab(object.slab), Self::padded(object.kind, size));
        let is_large = slab.is(Status::Large);
        let room = if is_large { BLOCK * slab.blocks() } else { object.size };
        if needed <= room && needed >= Bytes::new(room.get() / 2) {
            // What is cut off is cleared, so growing never uncovers stale words.
            if self.kinds.get(object.kind).is_cleared() && size < object.size {
                // SAFETY: the bytes are the object's, beyond what the caller keeps.
                unsafe { (object.start + size).as_ptr::<u8>().write_bytes(0, (object.size - size).get()) };
            }
            if is_large {
                in_order();
                slab.large_size.store(needed.round_up(GRANULE).get(), Relaxed);
            }
            return Some(object.start);
        }
        let moved = if needed > LARGEST_CELL && needed > room {
            // Size classes grow geometrically, and with spare blocks so do large objects.
            self.allocate_large(object.kind, needed, (room + room / 4).saturating_sub(needed), GRANULE)?
        } else {
            self.allocate(object.kind, size)?
        };
        // SAFETY: both objects are at least that long, and the caller gives up the old one.
        unsafe {
            moved.as_ptr::<u8>().copy_from_nonoverlapping(object.start.as_ptr(), size.min(object.size).get());
            self.free(object);
        }
        Some(moved)
    }
}

impl Locked {
    fn forget(&self, object: Object) {
        self.finalizers.borrow_mut().cancel(object.start);
        self.guarded.borrow_mut().remove(&object.start);
    }

    #[cold]
    fn free_large(&self, object: Object) {
        let _errno = os::SavedErrno::new();
        let space = &self.heap.space;
        self.forget(object);
        space.allocated.clear_range::<true>(object.bits());
        self.heap.counters.freed.fetch_add(object.size.get(), Relaxed);
        let blocks = self.release(object.slab);
        if object.size >= HUGE_OBJECT {
            let mut pool = self.pool.borrow_mut();
            self.sizing.borrow_mut().shrink_by(BLOCK * blocks.len(), pool.in_slabs());
            pool.discard(space, blocks);
        }
        self.publish_size();
    }
}

/// Tells the user of a mistake that the program survives.
#[cold]
pub(crate) fn complain(message: std::fmt::Arguments<'_>) {
    let _undisturbed = (os::SavedErrno::new(), os::NoCancellation::new());
    os::write_line(format_args!("gleaner: {message}"));
}
