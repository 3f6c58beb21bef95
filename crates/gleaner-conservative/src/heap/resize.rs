//! Freeing and resizing at the program's request.

use gleaner_core::memory::{Addr, Bytes};

use super::Heap;
use crate::cells::{GRANULE, LARGEST_CELL, Object, padded};
use crate::threads::Thread;

impl Heap {
    /// Frees an object, and cancels its finalizer.
    ///
    /// # Safety
    /// The object must be in use, and never be used again.
    #[inline]
    pub unsafe fn free(&'static self, object: Object) {
        if self.cells.may_be_annotated(object) {
            self.lock().forget(object);
        }
        // SAFETY: the caller gives up the object, and the cache is this thread's.
        if unsafe { self.cells.free(object, Thread::current().map(|thread| &thread.cache)) } {
            self.lock().announce_size();
        }
    }

    /// Makes an object `size` bytes long, in place or by moving it. On failure it is unchanged.
    ///
    /// # Safety
    /// The object must be in use. If it moves, its old address must never be used again.
    pub unsafe fn resize(&'static self, object: Object, size: Bytes) -> Option<Addr> {
        let (room, needed) = (self.cells.room_of(object), padded(object.kind, size));
        if needed <= room && needed >= room / 2 {
            // SAFETY: the object is in use, and has just been found to have the room.
            unsafe { self.cells.resize_in_place(object, size, needed) };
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
