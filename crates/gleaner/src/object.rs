//! What a `Gc` can refer to: a traced value, a slice, a string or a trait object.
//!
//! A slice's length is kept in its object, and a trait object's vtable with its type, so that a `Gc` is always one
//! word.

use std::ptr::{self, NonNull};

use gleaner_precise::Object as RawObject;

use crate::layout::Layout;
use crate::tail::WithTail;
use crate::trace::{Trace, misuse};

/// Finds a value in its object. This is separate from [`Object`], so that following a `Gc` needs no bound on its brand.
///
/// # Safety
/// `locate` returns the value that the object was allocated with.
#[diagnostic::on_unimplemented(
    message = "a `Gc` cannot refer to `{Self}`",
    note = "declare a trait with `gc_dyn!`"
)]
pub unsafe trait Pointee {
    /// # Safety
    /// `header` is that of an object allocated as `Self`.
    unsafe fn locate(header: NonNull<u8>) -> *mut Self;
}

/// What a [`Gc`](crate::Gc) can refer to: a [`Trace`](trait@Trace) type, a slice of one, `str`, a [`WithTail`], or a
/// trait declared with [`gc_dyn!`](crate::gc_dyn).
///
/// # Safety
/// `Of` must be `Self` with only the brand changed.
#[diagnostic::on_unimplemented(
    message = "a `Gc` cannot refer to `{Self}`",
    note = "derive `Trace` for a type, wrap a foreign one in a `Leaf`, or declare a trait with `gc_dyn!`"
)]
pub unsafe trait Object<'m>: Pointee + 'm {
    /// `Self` with `'m` replaced by `'a`.
    type Of<'a>: ?Sized + 'a;

    /// Why the type cannot be a target, if it cannot. See `Trace::MISUSE`.
    #[doc(hidden)]
    const TARGET_MISUSE: Option<&'static str> = None;
}

/// Says that `Self` is a trait object that a `T` can be allocated as. [`gc_dyn!`](crate::gc_dyn)
/// implements it.
///
/// # Safety
/// `unsize` must be the language's coercion and nothing else: any other function could return a pointer
/// to something that is not traced.
#[diagnostic::on_unimplemented(
    message = "`{T}` cannot be allocated as `{Self}`",
    note = "the type must implement the trait itself, and the trait must be declared with `gc_dyn!`"
)]
pub unsafe trait Unsize<T> {
    #[doc(hidden)]
    fn unsize(value: *mut T) -> *mut Self;
}

// SAFETY: a sized value is the body of its object.
unsafe impl<T> Pointee for T {
    #[inline(always)]
    unsafe fn locate(header: NonNull<u8>) -> *mut T {
        Layout::value::<T>().start(header).cast()
    }
}

// SAFETY: a slice is the elements of an array whose head is empty.
unsafe impl<T> Pointee for [T] {
    #[inline(always)]
    unsafe fn locate(header: NonNull<u8>) -> *mut [T] {
        // SAFETY: the object was allocated as a `[T]`, which is stored as an array with `()` for its head.
        unsafe { WithTail::<(), [T]>::locate(header) as *mut [T] }
    }
}

// SAFETY: a string is laid out as a slice of bytes.
unsafe impl Pointee for str {
    #[inline(always)]
    unsafe fn locate(header: NonNull<u8>) -> *mut str {
        // SAFETY: the object was allocated as a `str`, which is stored as a slice of bytes.
        unsafe { <[u8]>::locate(header) as *mut str }
    }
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
        // SAFETY: the object was allocated with a `str` for its tail, which is stored as a slice of bytes.
        unsafe { WithTail::<H, [u8]>::locate(header) as *mut Self }
    }
}

// SAFETY: by rule 1 of `Trace`, `T::At` is `T` with only the brand changed.
unsafe impl<'m, T: Trace<'m>> Object<'m> for T {
    type Of<'a> = T::At<'a>;
    const TARGET_MISUSE: Option<&'static str> = T::MISUSE;
}

// SAFETY: only the elements have a brand, and by rule 1 of `Trace` their `At` changes nothing else.
unsafe impl<'m, T: Trace<'m>> Object<'m> for [T] {
    type Of<'a> = [T::At<'a>];
    const TARGET_MISUSE: Option<&'static str> = T::MISUSE;
}

// SAFETY: `str` has no brand, so it is the same type under every one.
unsafe impl Object<'_> for str {
    type Of<'a> = str;
}

// SAFETY: by rule 1 of `Trace`, the `At` of the head and of the elements change only the brand.
unsafe impl<'m, H: Trace<'m>, E: Trace<'m>> Object<'m> for WithTail<H, [E]> {
    type Of<'a> = WithTail<H::At<'a>, [E::At<'a>]>;
    const TARGET_MISUSE: Option<&'static str> = misuse::first(&[H::MISUSE, E::MISUSE]);
}

// SAFETY: only the head has a brand, and by rule 1 of `Trace` its `At` changes nothing else.
unsafe impl<'m, H: Trace<'m>> Object<'m> for WithTail<H, str> {
    type Of<'a> = WithTail<H::At<'a>, str>;
    const TARGET_MISUSE: Option<&'static str> = H::MISUSE;
}
