//! Object identity, which stays the same when an object moves.

use std::fmt;
use std::hash::{Hash, Hasher};

use crate::trace::leaves;
use crate::{Gc, Pack, Trace, running};

/// A number that identifies an object for its whole life. It prints as an address would.
///
/// It is the object's 64-bit identity hash. Two objects that are alive together seldom share one, but a later
/// object may get that of a dead one. Only [`Gc::ptr_eq`] is proof that two references are to one object.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectId(u64);

leaves!(ObjectId);

impl<T: ?Sized> Gc<'_, T> {
    /// The object's identity, to print or to remember. `{:p}` prints the same.
    #[inline]
    pub fn id(this: Self) -> ObjectId {
        // SAFETY: a `Gc` is live, and exists only while this thread's mutator is running in its heap.
        ObjectId(unsafe { running::heap().identity_hash(Gc::raw(this)) })
    }
}

impl From<ObjectId> for u64 {
    fn from(id: ObjectId) -> u64 {
        id.0
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{:#018x}", self.0))
    }
}

impl fmt::Debug for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl<T: ?Sized> fmt::Pointer for Gc<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&Gc::id(*self), f)
    }
}

/// A key that matches only the same object. It is a [`Key`](crate::Key), and is `Hash` and `Eq` for any other map.
#[derive(Trace, Pack)]
pub struct ByIdentity<'m, T: ?Sized>(pub Gc<'m, T>);

impl<T: ?Sized> Clone for ByIdentity<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: ?Sized> Copy for ByIdentity<'_, T> {}

impl<T: ?Sized> PartialEq for ByIdentity<'_, T> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Gc::ptr_eq(self.0, other.0)
    }
}

impl<T: ?Sized> Eq for ByIdentity<'_, T> {}

impl<T: ?Sized> Hash for ByIdentity<'_, T> {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        Gc::id(self.0).hash(state);
    }
}

impl<T: ?Sized> fmt::Debug for ByIdentity<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ByIdentity").field(&Gc::id(self.0)).finish()
    }
}
