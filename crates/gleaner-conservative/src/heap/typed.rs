//! Objects that carry their own descriptor, in their last word.

use gleaner_core::memory::{Addr, Bytes};

use super::ConservativeHeap;
use crate::cells::{Interior, LARGEST_CELL, Object, in_order};
use crate::descriptor::{ArrayShape, Descriptor};
use crate::kind::Kind;

impl ConservativeHeap {
    /// A cleared object that is scanned by `descriptor`.
    ///
    /// # Safety
    /// The descriptor must suit the object, also while it is all zeros.
    pub unsafe fn allocate_typed(
        &'static self,
        size: Bytes,
        descriptor: Descriptor,
        interior: Interior,
    ) -> Option<Addr> {
        // SAFETY: `descriptor` suits the object even while it is all zeros, and expects no trailer.
        unsafe { self.allocate_with_trailer(size, (), descriptor, interior) }
    }

    /// A cleared array whose elements are each scanned by `element`.
    ///
    /// # Safety
    /// The descriptor must suit each element, also while it is all zeros.
    pub unsafe fn allocate_array(
        &'static self,
        count: usize,
        stride: Bytes,
        element: Descriptor,
    ) -> Option<Addr> {
        let size = Bytes::new(count.checked_mul(stride.get())?);
        // SAFETY: the array descriptor expects this trailer, and the caller vouches for the elements.
        unsafe {
            self.allocate_with_trailer(
                size,
                ArrayShape { count, stride, element },
                Descriptor::array_from(0),
                Interior::Anywhere,
            )
        }
    }

    /// Makes a typed object `size` bytes long. An array gains or loses elements. Any other object keeps its
    /// descriptor, and so never gets a smaller cell than that may need.
    ///
    /// # Safety
    /// The object must be typed and in use. If it moves, its old address must never be used again.
    #[cold]
    pub(super) unsafe fn resize_typed(&'static self, object: Object, size: Bytes) -> Option<Addr> {
        let last_word = object.span().end - Bytes::WORD;
        // SAFETY: a typed object has its descriptor there, and an array has its shape just before.
        let (descriptor, shape) = unsafe {
            let descriptor = last_word.as_ptr::<Descriptor>().read();
            let is_array = descriptor == Descriptor::array_from(0);
            (descriptor, is_array.then(|| &mut *last_word.as_ptr::<ArrayShape>().sub(1)))
        };
        let room =
            object.size - Bytes::WORD - Bytes::new(shape.as_ref().map_or(0, |_| size_of::<ArrayShape>()));
        let shape = shape.map(|shape| {
            let count = size.get().checked_div(shape.stride.get()).unwrap_or(0);
            if size <= room {
                shape.count = count;
            }
            ArrayShape { count, ..*shape }
        });
        if size <= room {
            // SAFETY: the bytes are the object's, between what the caller keeps and the trailer.
            unsafe { (object.start + size).as_ptr::<u8>().write_bytes(0, (room - size).get()) };
            return Some(object.start);
        }
        // Size classes grow geometrically, and so must large objects.
        let size = if size > LARGEST_CELL { size.max(room + room / 4) } else { size };
        // SAFETY: the descriptor suited the old object and its zeros. The new one is longer than `room`, and
        // the caller gives up the old one.
        unsafe {
            let moved = match shape {
                Some(shape) => self.allocate_with_trailer(size, shape, descriptor, Interior::Anywhere)?,
                None => self.allocate_with_trailer(size, (), descriptor, Interior::Anywhere)?,
            };
            moved.as_ptr::<u8>().copy_from_nonoverlapping(object.start.as_ptr(), room.get());
            self.cells.note_change(moved);
            self.free(object);
            Some(moved)
        }
    }

    /// Allocates an object that ends with `trailer` and then `descriptor`. Those also serve as the padding that a
    /// pointer just past the end needs.
    ///
    /// # Safety
    /// The descriptor must suit the object with this trailer, also while the rest is all zeros.
    unsafe fn allocate_with_trailer<T>(
        &'static self,
        size: Bytes,
        trailer: T,
        descriptor: Descriptor,
        interior: Interior,
    ) -> Option<Addr> {
        let start = self.allocate_exactly(
            Kind::TYPED,
            Bytes::new(size.get().checked_add(size_of::<T>() + 8)?),
            interior,
        )?;
        let last_word = self.cells.cell_at(start).expect("it was just allocated").span().end - Bytes::WORD;
        // SAFETY: the object is new and has room for both. Until the second write it is not scanned.
        unsafe {
            last_word.as_ptr::<T>().sub(1).write(trailer);
            in_order();
            last_word.as_ptr::<Descriptor>().write(descriptor);
        }
        in_order();
        Some(start)
    }
}
