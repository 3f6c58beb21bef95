//! A value that is followed, in the same object, by any number of elements.

use std::ptr::{self, NonNull};

use gleaner_precise::Object as RawObject;

use crate::descriptor::ArrayInfoOf;
use crate::layout::Layout;
use crate::object::Pointee;
use crate::trace::misuse;
use crate::{Admits, Full, Gc, Mutator, Object, Trace};

/// A header and a slice or string in one object: a closure with its captures, say, or a string with its hash.
///
/// ```
/// use gleaner::{Gc, Heap, Options, WithTail};
///
/// Heap::new(Options::new())?.attach(|m| {
///     let name: Gc<WithTail<u32, str>> = m.alloc_with_str(0xC0FFEE, "main").unwrap();
///     let closure = m.alloc_with_tail(name, 3, |index| m.alloc(index)).unwrap();
///     assert_eq!((&closure.head.tail, *closure.tail[2]), ("main", 2));
/// })?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[repr(C)]
pub struct WithTail<H, T: ?Sized> {
    /// The part of fixed size.
    pub head: H,
    /// The slice or string.
    pub tail: T,
}

impl<H, E> WithTail<H, [E]> {
    pub(crate) const LAYOUT: Layout = Layout::array::<H, E>();
    pub(crate) const TAIL_OFFSET: usize = size_of::<H>().next_multiple_of(align_of::<E>());
}

// SAFETY: the value starts where its layout says, and the object's length is that of the tail.
unsafe impl<H, E> Pointee for WithTail<H, [E]> {
    #[inline(always)]
    unsafe fn locate(header: NonNull<u8>) -> *mut Self {
        // SAFETY: the object is an array, so it has a length.
        let len = unsafe { RawObject::from_ptr(header).length() };
        ptr::slice_from_raw_parts_mut(Self::LAYOUT.start(header).cast::<E>(), len) as *mut Self
    }
}

// SAFETY: a string is laid out as a slice of bytes.
unsafe impl<H> Pointee for WithTail<H, str> {
    #[inline(always)]
    unsafe fn locate(header: NonNull<u8>) -> *mut Self {
        // SAFETY: the object was allocated with such a tail.
        unsafe { WithTail::<H, [u8]>::locate(header) as *mut Self }
    }
}

// SAFETY: `Trace` promises the same of both `At`s.
unsafe impl<'m, H: Trace<'m>, E: Trace<'m>> Object<'m> for WithTail<H, [E]> {
    type Of<'a> = WithTail<H::At<'a>, [E::At<'a>]>;
    const TARGET_MISUSE: Option<&'static str> = misuse::first(&[H::MISUSE, E::MISUSE]);
}

// SAFETY: only the head has a brand, and `Trace` promises the same of its `At`.
unsafe impl<'m, H: Trace<'m>> Object<'m> for WithTail<H, str> {
    type Of<'a> = WithTail<H::At<'a>, str>;
    const TARGET_MISUSE: Option<&'static str> = H::MISUSE;
}

impl<K> Mutator<K> {
    /// An object of `head`, followed by `element(0)` to `element(len - 1)`. The closure may allocate.
    #[inline]
    pub fn alloc_with_tail<'m, H: Trace<'m>, E: Trace<'m>>(
        &'m self,
        head: H,
        len: usize,
        mut element: impl FnMut(usize) -> E,
    ) -> Result<Gc<'m, WithTail<H, [E]>>, Full>
    where
        K: Admits<H::At<'static>> + Admits<E::At<'static>>,
    {
        // SAFETY: the heap admits both types.
        unsafe { self.build_array(head, len, |index| Ok(element(index))) }
    }

    /// An object of `head`, followed by a copy of `tail`.
    #[inline]
    pub fn alloc_with_slice<'m, H: Trace<'m>, E: Trace<'m> + Copy>(
        &'m self,
        head: H,
        tail: &[E],
    ) -> Result<Gc<'m, WithTail<H, [E]>>, Full>
    where
        K: Admits<H::At<'static>> + Admits<E::At<'static>>,
    {
        // SAFETY: the heap admits both types, and the information is theirs.
        unsafe { self.copy_array(ArrayInfoOf::<H, E, WithTail<H, [E]>>::INFO, head, tail) }
    }

    /// An object of `head`, followed by a copy of `text`.
    #[inline]
    pub fn alloc_with_str<'m, H: Trace<'m>>(
        &'m self,
        head: H,
        text: &str,
    ) -> Result<Gc<'m, WithTail<H, str>>, Full>
    where
        K: Admits<H::At<'static>>,
    {
        // SAFETY: the heap admits the head, the information is for such an object, and the bytes are UTF-8.
        unsafe { self.copy_array(ArrayInfoOf::<H, u8, WithTail<H, str>>::INFO, head, text.as_bytes()) }
    }
}
