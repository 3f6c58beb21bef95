//! What a `Gc` can refer to: a traced value, a slice, a string or a trait object.
//!
//! A length is kept in the object and a vtable with its type, so that a `Gc` is always one word.

use std::ptr::NonNull;

use gleaner_precise::Object as RawObject;

use crate::descriptor::Descriptor;
use crate::layout::Layout;
use crate::{Trace, WithTail};

/// Finds a value in its object. Apart from [`Object`], so that following a `Gc` asks nothing of its brand.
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

/// What a [`Gc`](crate::Gc) can refer to: a [`Trace`](trait@Trace) type, a slice of one, `str`, a [`WithTail`], or a trait
/// declared with [`gc_dyn!`](crate::gc_dyn).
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

    /// What is wrong with the type, as for `Trace`.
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
        // SAFETY: the object was allocated as such an array.
        unsafe { WithTail::<(), [T]>::locate(header) as *mut [T] }
    }
}

// SAFETY: a string is laid out as a slice of bytes.
unsafe impl Pointee for str {
    #[inline(always)]
    unsafe fn locate(header: NonNull<u8>) -> *mut str {
        // SAFETY: as just said.
        unsafe { <[u8]>::locate(header) as *mut str }
    }
}

/// [`Pointee::locate`] for a trait object.
///
/// # Safety
/// `header` is that of an object allocated as `D`.
#[inline(always)]
pub unsafe fn locate_dyn<D: ?Sized>(header: NonNull<u8>) -> *mut D {
    // SAFETY: the object was allocated as a `D`, so its descriptor can find one.
    unsafe { Descriptor::of(RawObject::from_ptr(header).type_info()).locate(header) }
}

// SAFETY: `Trace` promises the same of `At`.
unsafe impl<'m, T: Trace<'m>> Object<'m> for T {
    type Of<'a> = T::At<'a>;
    const TARGET_MISUSE: Option<&'static str> = T::MISUSE;
}

// SAFETY: `Trace` promises the same of `At`.
unsafe impl<'m, T: Trace<'m>> Object<'m> for [T] {
    type Of<'a> = [T::At<'a>];
    const TARGET_MISUSE: Option<&'static str> = T::MISUSE;
}

// SAFETY: it has no brand.
unsafe impl Object<'_> for str {
    type Of<'a> = str;
}

/// Lets a [`Gc`](crate::Gc) refer to objects of a trait of yours, whose only parameter, if it has one, is
/// the brand: `gc_dyn!(Call<'m>)` or `gc_dyn!(Shape)`.
///
/// ```
/// use gleaner::{Gc, Heap, Options, Trace, alloc_dyn, gc_dyn};
///
/// trait Named<'m> {
///     fn name(&self) -> Gc<'m, str>;
/// }
/// gc_dyn!(Named<'m>);
///
/// #[derive(Trace)]
/// struct Class<'m>(Gc<'m, str>);
///
/// impl<'m> Named<'m> for Class<'m> {
///     fn name(&self) -> Gc<'m, str> {
///         self.0
///     }
/// }
///
/// Heap::new(Options::new())?.attach(|m| {
///     let named = alloc_dyn!(m, Class(m.alloc_str("Point").unwrap()) => dyn Named);
///     assert_eq!(&*named.name(), "Point");
///     assert!(Gc::downcast::<Class>(named).is_some());
/// })?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[macro_export]
macro_rules! gc_dyn {
    // `$never` only lets the expansion repeat the optional brand, whose given name is not used because
    // it might be `'static`.
    ($($path:ident)::+ <$brand:lifetime>) => { $crate::gc_dyn!(@ $($path)::+ <>); };
    ($($path:ident)::+) => { $crate::gc_dyn!(@ $($path)::+); };
    (@ $($path:ident)::+ $(<$($never:literal)?>)?) => {
        // SAFETY: only `alloc_dyn` makes such an object, and it records the coercion with its type.
        unsafe impl<'m> $crate::__private::Pointee for dyn $($path)::+ $(<$($never)? 'm>)? + 'm {
            #[inline(always)]
            unsafe fn locate(__header: ::core::ptr::NonNull<::core::primitive::u8>) -> *mut Self {
                // SAFETY: the caller's promise is the same.
                unsafe { $crate::__private::locate_dyn(__header) }
            }
        }

        // SAFETY: the brand is the trait object's only lifetime.
        unsafe impl<'m> $crate::Object<'m> for dyn $($path)::+ $(<$($never)? 'm>)? + 'm {
            type Of<'a> = dyn $($path)::+ $(<$($never)? 'a>)? + 'a;
        }

        // SAFETY: a raw pointer has no coercion but unsizing.
        unsafe impl<'m, __T: $($path)::+ $(<$($never)? 'm>)? + 'm> $crate::Unsize<__T>
            for dyn $($path)::+ $(<$($never)? 'm>)? + 'm
        {
            #[inline(always)]
            fn unsize(__value: *mut __T) -> *mut Self {
                __value
            }
        }
    };
}

/// Allocates a value as a trait object: `alloc_dyn!(m, value => dyn Call)`. See [`gc_dyn!`].
///
/// # Panics
/// As [`Mutator::alloc`](crate::Mutator::alloc) does. [`try_alloc_dyn`](crate::Mutator::try_alloc_dyn)
/// returns the error instead.
#[macro_export]
macro_rules! alloc_dyn {
    ($m:expr, $value:expr => $target:ty) => {
        $m.alloc_dyn::<$target, _>($value)
    };
}
