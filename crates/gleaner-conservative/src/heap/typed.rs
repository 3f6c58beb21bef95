//! Objects that carry their own descriptor, in their last word.

use gleaner_core::memory::{Addr, Bytes};

use super::Heap;
use crate::cells::in_order;
use crate::descriptor::{ArrayShape, Descriptor};
use crate::kind::Kind;

impl Heap {
    /// A cleared object that is scanned by `descriptor`.
    ///
    /// # Safety
    /// The descriptor must suit the object, also while it is all zeros.
    pub unsafe fn allocate_typed(&'static self, size: Bytes, descriptor: Descriptor) -> Option<Addr> {
        // SAFETY: the caller's promise.
        unsafe { self.allocate_with_trailer(size, (), descriptor) }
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
            self.allocate_with_trailer(size, ArrayShape { count, stride, element }, Descriptor::array_from(0))
        }
    }

    /// The trailer also serves as the padding that a pointer just past the end needs.
    unsafe fn allocate_with_trailer<T>(
        &'static self,
        size: Bytes,
        trailer: T,
        descriptor: Descriptor,
    ) -> Option<Addr> {
        let start =
            self.allocate_exactly(Kind::TYPED, Bytes::new(size.get().checked_add(size_of::<T>() + 8)?))?;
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
