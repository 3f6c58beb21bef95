//! A value that is followed, in the same object, by any number of elements.

use crate::layout::Layout;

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
