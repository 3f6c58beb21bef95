//! The reference to an object.
//!
//! A [`Gc`] is the bare address of an object's header. Following one needs no read barrier, and copying one tells the
//! collector nothing. A slice's length is kept in the object, and a trait object's vtable with its type, so a `Gc`
//! always fits in one atomic word.
//!
//! Invariant: a `Gc<'m, T>` that the program can use points to an initialised `T` that stays in place for `'m`. The
//! lifetime `'m`, called the *brand*, is a shared borrow of the thread's mutator. Everything that may collect borrows
//! the mutator uniquely, so the borrow checker proves that no such reference outlives a pause.
//!
//! References in roots and in objects do outlive pauses. The collector updates those, and the program gets them back
//! under a new brand. The alternative, a handle for every reference, would add an indirection to each access.

use std::any::TypeId;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use gleaner_precise::Object as RawObject;

use crate::descriptor::Descriptor;
use crate::object::{Object, Pointee};
use crate::pack::{Encoding, OneWord, Pack, Packed};
use crate::trace::{Shape, Trace, Tracer, leaves};
use crate::{Admits, Mutator};

/// A reference to an object in the heap: one word, even to a string, a slice or a trait object.
///
/// It borrows from the [`Mutator`], so it cannot be used after a safepoint, where the object may move.
/// Keep it in a [`Root`](crate::Root) or a [`Handle`](crate::Handle) instead.
///
/// Its operations are associated functions, such as `Gc::ptr_eq(a, b)`, so that they hide none of `T`'s.
#[repr(transparent)]
pub struct Gc<'m, T: ?Sized + 'm> {
    object: RawObject,
    target: PhantomData<(&'m T, *const ())>,
}

// SAFETY: the program can never obtain a `Gc<'static>`, so it cannot follow one. The type only names what a root or an
// object holds. That is reached through a mutator of its heap, and `Admits` has checked each object in the heap.
unsafe impl<T: ?Sized> Send for Gc<'static, T> {}
// SAFETY: the program can never borrow a `Gc<'static>`. A thread sees the stored reference only under the brand of its
// own mutator, in a heap whose objects `Admits` has checked.
unsafe impl<T: ?Sized> Sync for Gc<'static, T> {}

/// The target of a [`Gc`] whose type is known only at run time. See [`Gc::erase`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Erased;

leaves!(Erased);

impl<'m, T: ?Sized> Gc<'m, T> {
    /// # Safety
    /// `object` is an initialised `T` that stays in place for `'m`.
    #[inline(always)]
    pub(crate) unsafe fn from_raw(object: RawObject) -> Self {
        Self { object, target: PhantomData }
    }

    #[inline(always)]
    pub(crate) fn raw(this: Self) -> RawObject {
        this.object
    }

    /// Borrows the object for all of `'m`, where `*this` would borrow it only while `this` is in scope.
    #[inline(always)]
    pub fn get(this: Self) -> &'m T
    where
        T: Pointee,
    {
        // SAFETY: the object is a `T`, and cannot move or die while the mutator is borrowed.
        unsafe { &*T::locate(this.object.as_ptr()) }
    }

    /// Whether both refer to one object.
    #[inline(always)]
    pub fn ptr_eq<U: ?Sized>(this: Self, other: Gc<'_, U>) -> bool {
        this.object.as_ptr() == other.object.as_ptr()
    }

    /// A hash of which object this is. It stays the same when the object moves.
    #[inline]
    pub fn identity_hash<K>(this: Self, m: &Mutator<K>) -> u64 {
        // SAFETY: the object is live, and of the heap of this thread's one running mutator.
        unsafe { m.raw.identity_hash(this.object) }
    }

    /// Forgets the type, until [`Gc::downcast`].
    #[inline(always)]
    pub fn erase(this: Self) -> Gc<'m, Erased> {
        // SAFETY: `Erased` has no bytes, so any object will do for one.
        unsafe { Gc::from_raw(this.object) }
    }

    /// The same object as a `U`, if it was allocated as one. A trait object is also its concrete type.
    #[inline]
    pub fn downcast<U: ?Sized + Object<'m>>(this: Self) -> Option<Gc<'m, U>> {
        // SAFETY: the object is live. If it is a `U` under some brand then it is one under this brand.
        unsafe {
            let descriptor = Descriptor::of(this.object.type_info());
            descriptor.is(TypeId::of::<U::Of<'static>>()).then(|| Gc::from_raw(this.object))
        }
    }
}

impl<'m, T> Gc<'m, T> {
    /// The same object as the field that it starts with, such as its base class. `first` picks that field, which
    /// `#[repr(C)]` keeps in front. [`Gc::downcast`] gives the whole again.
    ///
    /// ```
    /// use gleaner::{Gc, Heap, Options, Trace};
    ///
    /// #[derive(Trace)]
    /// struct Shape(u32);
    ///
    /// #[derive(Trace)]
    /// #[repr(C)]
    /// struct Circle(Shape, f64);
    ///
    /// Heap::new(Options::new())?.attach(|m| {
    ///     let shape = Gc::upcast(m.alloc(Circle(Shape(1), 0.5)), m, |circle| &circle.0);
    ///     assert_eq!((shape.0, Gc::downcast::<Circle>(shape).unwrap().1), (1, 0.5));
    /// })?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Panics
    /// If the field is not at the start, or if the object is aligned to more than 8 bytes.
    #[inline(always)]
    #[track_caller]
    pub fn upcast<U: Trace<'m>, K>(this: Self, _: &Mutator<K>, first: fn(&T) -> &U) -> Gc<'m, U>
    where
        // A type may be `Sync` though its first field is not, and the result can reach any thread of the heap.
        K: Admits<U::At<'static>>,
    {
        assert!(
            align_of::<(T, U)>() <= align_of::<u64>(),
            "an object that is aligned to more than 8 bytes cannot be upcast: put what needs that in a `Box`"
        );
        let whole = Gc::get(this);
        assert!(
            std::ptr::addr_eq(whole, first(whole)),
            "`upcast` needs the field that the object starts with: put it first, and mark the type `#[repr(C)]`"
        );
        // SAFETY: the assertions show that a `U` lies just where it would if it were the whole object. `first` captures
        // nothing, so its result came from a shared borrow of the object alone, and the `U` lives as long as the
        // object.
        unsafe { Gc::from_raw(this.object) }
    }
}

impl<T: ?Sized> Clone for Gc<'_, T> {
    #[inline(always)]
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: ?Sized> Copy for Gc<'_, T> {}

impl<T: ?Sized + Pointee> Deref for Gc<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        Gc::get(*self)
    }
}

impl<T: ?Sized + Pointee + fmt::Debug> fmt::Debug for Gc<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::fmt(self, f)
    }
}

impl<T: ?Sized + Pointee + fmt::Display> fmt::Display for Gc<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::fmt(self, f)
    }
}

// SAFETY: the value is one slot, and `At` changes the brand of both the reference and its target.
unsafe impl<'m, T: ?Sized + Object<'m>> Trace<'m> for Gc<'m, T> {
    type At<'a> = Gc<'a, T::Of<'a>>;
    const BRANDED: bool = true;
    const SHAPE: Shape = Shape::word(true);
    const MISUSE: Option<&'static str> = T::TARGET_MISUSE;

    #[inline(always)]
    fn trace(this: &Self, tracer: &mut Tracer<'_, '_>) {
        // SAFETY: the field is an aligned word, and a plain address is valid in the encoding of `pack`. During `trace`
        // the collector only reads the slot, so a pointer from a shared borrow is enough.
        unsafe { tracer.slot((&raw const this.object).cast_mut().cast()) }
    }

    #[inline(always)]
    fn update(this: &mut Self, tracer: &mut Tracer<'_, '_>) {
        // SAFETY: the field is an aligned word that is borrowed uniquely, and a plain address is valid in the encoding
        // of `pack`.
        unsafe { tracer.slot((&raw mut this.object).cast()) }
    }
}

// SAFETY: the word is the object's address, which is aligned and not zero.
unsafe impl<T: ?Sized> Pack for Gc<'_, T> {
    type Width = OneWord;
    type TaggedWidth = OneWord;
    const ENCODING: Encoding = Encoding::REFERENCE;

    #[inline(always)]
    fn pack(self) -> Packed {
        Packed::one(self.object.address() as u64)
    }

    #[inline(always)]
    unsafe fn unpack(packed: Packed) -> Self {
        // SAFETY: `unpack` is given only words from `pack` that the collector has kept up to date, so this is the
        // current address of a `T`.
        unsafe { Self::from_raw(RawObject::from_address(packed.word as usize)) }
    }
}
