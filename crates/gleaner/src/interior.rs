//! A reference to a part of an object.

use std::fmt;
use std::ops::Deref;

use crate::object::Pointee;
use crate::{Erased, Gc};

/// A borrow of something that lies inline in an object, which remembers the object. It is what lets a
/// [`Lock`](crate::Lock) be one field among others.
///
/// ```
/// use gleaner::{Gc, Heap, Lock, Options, Trace};
///
/// #[derive(Trace)]
/// struct Class<'m> {
///     name: Gc<'m, str>,
///     subclasses: Lock<Vec<Gc<'m, Class<'m>>>>,
/// }
///
/// Heap::new(Options::new())?.attach(|m| {
///     let class = |name| m.alloc(Class { name: m.alloc_str(name).unwrap(), subclasses: Lock::default() });
///     let subclasses = Gc::project(class("Shape"), |class| &class.subclasses);
///     subclasses.write(m).push(class("Circle"));
///     assert_eq!(&*subclasses.read(m)[0].name, "Circle");
/// })?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Interior<'m, T: ?Sized> {
    pub(crate) owner: Gc<'m, Erased>,
    /// Invariant: it lies in the owner.
    value: &'m T,
}

impl<'m, T: ?Sized + Pointee> From<Gc<'m, T>> for Interior<'m, T> {
    #[inline(always)]
    fn from(object: Gc<'m, T>) -> Self {
        Self { owner: Gc::erase(object), value: Gc::get(object) }
    }
}

impl<'m, T: ?Sized + Pointee> Gc<'m, T> {
    /// The part of the object that `part` picks.
    ///
    /// # Panics
    /// If that does not lie inline in the object.
    #[inline(always)]
    #[track_caller]
    pub fn project<U: ?Sized>(this: Self, part: impl FnOnce(&'m T) -> &'m U) -> Interior<'m, U> {
        Interior::project(this.into(), part)
    }
}

impl<'m, T: ?Sized> Interior<'m, T> {
    /// Borrows the part for all of `'m`.
    #[inline(always)]
    pub fn get(this: Self) -> &'m T {
        this.value
    }

    /// The part of this part that `part` picks.
    ///
    /// # Panics
    /// If that does not lie inline in this one.
    #[inline(always)]
    #[track_caller]
    pub fn project<U: ?Sized>(this: Self, part: impl FnOnce(&'m T) -> &'m U) -> Interior<'m, U> {
        let value = part(this.value);
        let offset = std::ptr::from_ref(value).addr().wrapping_sub(std::ptr::from_ref(this.value).addr());
        assert!(
            size_of_val(this.value).checked_sub(size_of_val(value)).is_some_and(|last| offset <= last),
            "the part does not lie inline in its object: project from the `Gc` that holds it, and not through a \
             `Box` or a `Vec`"
        );
        Interior { owner: this.owner, value }
    }
}

impl<T: ?Sized> Clone for Interior<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: ?Sized> Copy for Interior<'_, T> {}

impl<T: ?Sized> Deref for Interior<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        self.value
    }
}

impl<T: ?Sized + fmt::Debug> fmt::Debug for Interior<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.value.fmt(f)
    }
}
