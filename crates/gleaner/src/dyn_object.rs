//! Trait objects in the heap.
//!
//! A `Gc<dyn Trait>` is one word, so it has no room for a vtable. Instead, the object's descriptor holds a function
//! that coerces the concrete type to the trait object.

use std::ptr::NonNull;

use gleaner_precise::Object as RawObject;

use crate::descriptor::Descriptor;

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
    // `$never` matches nothing. It exists because an optional part of an expansion must mention a variable. The
    // lifetime that the user wrote is not used, because it might be `'static`.
    ($($path:ident)::+ <$brand:lifetime>) => { $crate::gc_dyn!(@ $($path)::+ <>); };
    ($($path:ident)::+) => { $crate::gc_dyn!(@ $($path)::+); };
    (@ $($path:ident)::+ $(<$($never:literal)?>)?) => {
        // SAFETY: only `alloc_dyn` makes such an object, and it records the coercion with its type.
        unsafe impl<'m> $crate::__private::Pointee for dyn $($path)::+ $(<$($never)? 'm>)? + 'm {
            #[inline(always)]
            unsafe fn locate(__header: ::core::ptr::NonNull<::core::primitive::u8>) -> *mut Self {
                // SAFETY: `locate` is given only the header of an object that was allocated as this trait object.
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

/// [`Pointee::locate`](crate::object::Pointee::locate) for a trait object.
///
/// # Safety
/// `header` is that of an object allocated as `D`.
#[inline(always)]
pub unsafe fn locate_dyn<D: ?Sized>(header: NonNull<u8>) -> *mut D {
    // SAFETY: the object was allocated as a `D`, so its descriptor can find one.
    unsafe { Descriptor::of(RawObject::from_ptr(header).type_info()).locate(header) }
}
