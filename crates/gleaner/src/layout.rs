//! Where a value lies in its object.
//!
//! The collector keeps objects aligned to a word. A value that needs more gets spare room in its object, and
//! starts at the first address there that suits it. The body's first word says which offset that was. When the
//! object has moved, the value slides to the offset that suits it now, before anything else looks at it.

use std::ptr::NonNull;

use gleaner_precise::Object as RawObject;

const WORD: usize = size_of::<u64>();

/// The place of one type of value.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    /// Where the object's body starts.
    body: usize,
    align: usize,
}

impl Layout {
    /// That of a `T` that is the whole object.
    pub(crate) const fn value<T>() -> Self {
        Self { body: RawObject::BODY_OFFSET, align: align_of::<T>() }
    }

    /// That of an `H` that is followed by elements of type `E`.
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
        // The size of a value with elements is rounded up to its alignment, too.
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
            // SAFETY: the body's first word is kept for this.
            unsafe { header.add(self.body).cast::<usize>().write(start.addr() - header.addr().get()) };
        }
        start
    }

    /// Slides the `size` bytes of the value to where they belong, if the object has moved.
    ///
    /// # Safety
    /// The object is of this layout. If it has moved since the last call, the caller alone is using it.
    #[inline(always)]
    pub(crate) unsafe fn settle(self, header: NonNull<u8>, size: usize) {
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
