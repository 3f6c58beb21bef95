//! Where a value lies in its object.
//!
//! The collector aligns objects only to a word. A value that needs more is *overaligned*. It gets spare room in its
//! object, and starts at the first suitably aligned address there. The first word of the body records that offset.
//! After the object has moved, the value slides to the offset that is aligned now, before anything else looks at it.

use std::ptr::NonNull;

use gleaner_precise::Object as RawObject;

const WORD: usize = size_of::<u64>();

/// Where values of one type lie in their objects.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    /// Where the object's body starts.
    body: usize,
    align: usize,
}

impl Layout {
    /// The layout of an object that holds one `T`.
    pub(crate) const fn value<T>() -> Self {
        Self { body: RawObject::BODY_OFFSET, align: align_of::<T>() }
    }

    /// The layout of an object that holds an `H`, followed by elements of type `E`.
    pub(crate) const fn array<H, E>() -> Self {
        Self { body: RawObject::ARRAY_BODY_OFFSET, align: align_of::<(H, E)>() }
    }

    /// Whether the value may have to slide.
    #[inline(always)]
    pub(crate) const fn is_overaligned(self) -> bool {
        self.align > WORD
    }

    /// The size of a body that holds `size` bytes of the value.
    pub(crate) const fn body_size(self, size: usize) -> usize {
        // Rust rounds the size of a value with elements up to its alignment, which needs a second padding.
        let paddings = if self.body == RawObject::BODY_OFFSET { 1 } else { 2 };
        if self.is_overaligned() { size + paddings * self.align } else { size }
    }

    /// Where the value starts in the object at `header`.
    #[inline(always)]
    pub(crate) fn start(self, header: NonNull<u8>) -> *mut u8 {
        let body = header.as_ptr().wrapping_add(self.body);
        if self.is_overaligned() {
            body.map_addr(|body| (body + self.align) & !(self.align - 1))
        } else {
            body
        }
    }

    /// Notes where the value of a new object starts, and returns that.
    ///
    /// # Safety
    /// The object is new, and of this layout.
    #[inline(always)]
    pub(crate) unsafe fn begin(self, header: NonNull<u8>) -> *mut u8 {
        let start = self.start(header);
        if self.is_overaligned() {
            // SAFETY: the object is new, and `start` leaves the first word of an overaligned body free for this offset.
            unsafe { header.add(self.body).cast::<usize>().write(start.addr() - header.addr().get()) };
        }
        start
    }

    /// Slides the `size` bytes of the value to where they belong, if the object has moved.
    ///
    /// # Safety
    /// The object is of this layout. If it has moved since the last call, the caller alone is using it.
    #[inline(always)]
    pub(crate) unsafe fn realign(self, header: NonNull<u8>, size: usize) {
        if self.is_overaligned() {
            // SAFETY: `begin` wrote the word, and the body has room for the value at either offset.
            unsafe {
                let old = header.as_ptr().add(header.add(self.body).cast::<usize>().read());
                if old != self.start(header) {
                    self.begin(header).copy_from(old, size);
                }
            }
        }
    }
}
