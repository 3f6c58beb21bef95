//! A trait object that its holder owns.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use crate::trace::{Meter, Shape, Trace, Tracer};
use crate::{Object, Unsize};

/// A `Box<dyn Trait>` that can be traced, for a trait that is declared with [`gc_dyn!`](crate::gc_dyn). Unlike a
/// `Gc<dyn Trait>` it has one owner, who can call the methods that take `&mut self`. It is neither `Send`
/// nor `Sync` unless the trait is.
///
/// ```
/// use gleaner::{DynBox, Gc, Heap, Options, Request, Trace, gc_dyn};
///
/// trait Source<'m> {
///     fn next(&mut self) -> Option<Gc<'m, str>>;
/// }
/// gc_dyn!(Source<'m>);
///
/// impl<'m> Source<'m> for Vec<Gc<'m, str>> {
///     fn next(&mut self) -> Option<Gc<'m, str>> {
///         self.pop()
///     }
/// }
///
/// Heap::new(Options::new())?.attach(|m| {
///     let mut source = m.root(DynBox::<dyn Source>::new(vec![m.alloc_str("word").unwrap()]));
///     m.collect(Request::Full);
///     assert_eq!(source.get_mut(m).next().as_deref(), Some("word"));
/// })?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct DynBox<'m, D: ?Sized + 'm> {
    value: Box<D>,
    /// Invariant: these functions are for the concrete type of `value`.
    walks: &'static Walks,
    brand: PhantomData<&'m ()>,
}

/// The functions of `Trace` for one type. Each takes the address of a value of that type.
struct Walks {
    trace: unsafe fn(*const (), &mut Tracer<'_, '_>),
    update: unsafe fn(*mut (), &mut Tracer<'_, '_>),
    measure: unsafe fn(*const (), &mut Meter),
}

impl<'m, D: ?Sized + Object<'m>> DynBox<'m, D> {
    /// Moves `value` into a box.
    pub fn new<T: Trace<'m>>(value: T) -> Self
    where
        D: Unsize<T>,
    {
        let walks = const {
            &Walks {
                // SAFETY: by the invariant, the address is that of a borrowed `T`.
                trace: |value, tracer| tracer.visit(unsafe { &*value.cast::<T>() }),
                // SAFETY: by the invariant, the address is that of a uniquely borrowed `T`.
                update: |value, tracer| tracer.visit_mut(unsafe { &mut *value.cast::<T>() }),
                // SAFETY: by the invariant, the address is that of a borrowed `T`.
                measure: |value, meter| meter.visit_all(std::iter::once(unsafe { &*value.cast::<T>() })),
            }
        };
        // SAFETY: `unsize` is the language's coercion, so the pointer is still the one from `Box::into_raw`.
        let value = unsafe { Box::from_raw(D::unsize(Box::into_raw(Box::new(value)))) };
        Self { value, walks, brand: PhantomData }
    }
}

// SAFETY: the walks are those of the one value, which the box owns, and `At` changes every brand.
unsafe impl<'m, D: ?Sized + Object<'m>> Trace<'m> for DynBox<'m, D> {
    type At<'a> = DynBox<'a, D::Of<'a>>;
    const SHAPE: Shape = Shape::LOGGED;

    fn trace(this: &Self, tracer: &mut Tracer<'_, '_>) {
        // SAFETY: `new` chose the function for the boxed value's type, and the value is borrowed for the call.
        unsafe { (this.walks.trace)((&raw const *this.value).cast(), tracer) }
    }

    fn update(this: &mut Self, tracer: &mut Tracer<'_, '_>) {
        // SAFETY: the walk is for this value's type, and the box is borrowed uniquely.
        unsafe { (this.walks.update)((&raw mut *this.value).cast(), tracer) }
    }

    fn measure(this: &Self, meter: &mut Meter) {
        meter.add_bytes(size_of_val::<D>(&this.value));
        // SAFETY: `new` chose `measure` for the boxed value's type, and `this` keeps the value borrowed.
        unsafe { (this.walks.measure)((&raw const *this.value).cast(), meter) }
    }
}

impl<D: ?Sized> Deref for DynBox<'_, D> {
    type Target = D;

    fn deref(&self) -> &D {
        &self.value
    }
}

impl<D: ?Sized> DerefMut for DynBox<'_, D> {
    fn deref_mut(&mut self) -> &mut D {
        &mut self.value
    }
}

impl<D: ?Sized + fmt::Debug> fmt::Debug for DynBox<'_, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.value.fmt(f)
    }
}
