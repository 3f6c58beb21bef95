//! Weak references and ephemerons. Each is a reference to a small object whose first word is a weak slot.

use std::fmt;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering::Acquire, Ordering::Release};

use gleaner_precise::{TypeInfo, is_weak_cleared};

use crate::descriptor::{ephemeron_info, weak_info};
use crate::object::Pointee;
use crate::pack::{Encoding, OneWord, Packed};
use crate::runtime::SafeRuntime;
use crate::trace::{Shape, Tracer};
use crate::{Admits, Erased, Field, Full, Gc, Mutator, Object, Pack, Trace};

/// The body of the object: a key, and a value unless it is a plain weak reference.
#[repr(C)]
struct Body<V> {
    key: AtomicU64,
    value: V,
}

/// A reference to such an object, whose key is a `K`.
#[repr(transparent)]
struct Cell<'m, K: ?Sized>(Gc<'m, Erased>, PhantomData<Gc<'m, K>>);

impl<'m, K: ?Sized> Cell<'m, K> {
    /// # Safety
    /// `info` describes a `Body<V>` with a weak key.
    #[inline]
    unsafe fn new<V, S>(
        m: &'m Mutator<S>,
        info: &'static TypeInfo,
        key: Option<Gc<'m, K>>,
        value: V,
    ) -> Result<Self, Full> {
        // SAFETY: `info` describes the `Body<V>` that is written here. Any heap admits it, since it holds only atomics.
        let object = unsafe { m.place(info, Body { key: AtomicU64::new(key.pack().word), value })? };
        Ok(Self(object, PhantomData))
    }

    /// # Safety
    /// The object was made with a `V`, or `V` is `()`.
    #[inline(always)]
    unsafe fn body<V>(&self) -> &'m Body<V> {
        // SAFETY: the object holds a `Body<V>`, or `V` is `()` and only the key is borrowed, which `repr(C)` puts
        // first. The brand keeps the object in place for `'m`.
        unsafe { &*Body::locate(Gc::raw(self.0).as_ptr()) }
    }

    #[inline(always)]
    fn slot(&self) -> &'m AtomicU64 {
        // SAFETY: every body starts with its key.
        &unsafe { self.body::<()>() }.key
    }

    #[inline(always)]
    fn key<S>(&self, m: &Mutator<S>) -> Option<Gc<'m, K>> {
        // SAFETY: it is a weak slot, which holds zero or the current address of a `K`.
        unsafe { Pack::unpack(Packed::one(m.raw.load_weak(self.slot().as_ptr()))) }
    }

    fn is_cleared(&self) -> bool {
        // SAFETY: it is a weak slot, and this thread's mutator is borrowed for `'m`.
        unsafe { is_weak_cleared::<SafeRuntime>(self.slot().as_ptr()) }
    }

    /// The key's address, or zero. This skips the read barrier, so the result must not be turned into a reference.
    #[inline(always)]
    fn peek(&self) -> u64 {
        self.slot().load(Acquire)
    }
}

/// A reference that does not keep its target alive. It is one word, and makes an object of 16 bytes.
///
/// It is cleared by the collection that finds the target dead, before any
/// [finalization](crate::FinalizationQueue) hands that target back, unless it is [long](Weak::long).
///
/// ```
/// use gleaner::{Heap, Options, Request, Weak};
///
/// Heap::new(Options::new())?.attach(|m| {
///     let weak = m.root(Weak::new(m, m.alloc(7)).unwrap());
///     assert_eq!(weak.get(m).upgrade(m).as_deref(), Some(&7));
///     m.collect(Request::Full);
///     assert!(weak.get(m).upgrade(m).is_none());
/// })?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[repr(transparent)]
pub struct Weak<'m, T: ?Sized + 'm>(Cell<'m, T>);

impl<'m, T: ?Sized> Weak<'m, T> {
    /// A weak reference to `target`.
    #[inline]
    pub fn new<S>(m: &'m Mutator<S>, target: Gc<'m, T>) -> Result<Self, Full> {
        // SAFETY: `weak_info` describes an object of one weak slot, which is a `Body<()>`.
        unsafe { Cell::new(m, const { &weak_info(false) }, Some(target), ()) }.map(Self)
    }

    /// A *long* weak reference, which is cleared only when its target is finally reclaimed. It still leads to a target
    /// that was found dead but is waiting in a [`FinalizationQueue`](crate::FinalizationQueue), and so can resurrect
    /// it.
    ///
    /// While a program has long weak references, the pause that ends marking processes all weak references and
    /// finalizers, even if that exceeds the pause goal.
    #[inline]
    pub fn long<S>(m: &'m Mutator<S>, target: Gc<'m, T>) -> Result<Self, Full> {
        // SAFETY: `weak_info` describes an object of one weak slot, which is a `Body<()>`.
        unsafe { Cell::new(m, const { &weak_info(true) }, Some(target), ()) }.map(Self)
    }

    /// The target, unless it has been found dead.
    #[inline]
    pub fn upgrade<S>(self, m: &Mutator<S>) -> Option<Gc<'m, T>> {
        self.0.key(m)
    }

    /// Whether this leads to `object`. Asking keeps no other target alive.
    #[inline]
    pub fn refers_to<U: ?Sized>(self, object: Gc<'_, U>) -> bool {
        self.0.peek() == object.pack().word
    }

    /// Whether the target has been found dead. Unlike [`upgrade`](Self::upgrade), asking does not keep
    /// it alive through a marking that is under way.
    #[inline]
    pub fn is_cleared(self) -> bool {
        self.0.is_cleared()
    }
}

impl<S> Mutator<S> {
    /// Moves the value from `make` into the heap. `make` gets a weak reference to the new object, which leads to
    /// nothing until this returns.
    pub fn alloc_cyclic<'m, T: Trace<'m>>(
        &'m self,
        make: impl FnOnce(Weak<'m, T>) -> T,
    ) -> Result<Gc<'m, T>, Full>
    where
        S: Admits<T::At<'static>>,
    {
        // SAFETY: `weak_info` describes an object of one weak slot, which is a `Body<()>`.
        let cell = unsafe { Cell::new(self, const { &weak_info(false) }, None, ())? };
        let object = self.try_alloc(make(Weak(cell)))?;
        // No pause has come between the two allocations, so both objects have the same age and the store needs no
        // barrier. Release pairs with the Acquire of a thread that was given the weak reference meanwhile.
        cell.slot().store(object.pack().word, Release);
        Ok(object)
    }
}

/// A weak key, and a value that is kept alive only while the key is. A reference from the value does not keep the key
/// alive.
///
/// It is one word. [`WeakMap`](crate::WeakMap) is a table of them.
#[repr(transparent)]
pub struct Ephemeron<'m, K: ?Sized + 'm, V>(Cell<'m, K>, PhantomData<fn(V) -> V>);

impl<'m, K: ?Sized, V: Trace<'m> + Pack> Ephemeron<'m, K, V> {
    /// Ties `value` to `key`.
    #[inline]
    pub fn new<S>(m: &'m Mutator<S>, key: Gc<'m, K>, value: V) -> Result<Self, Full> {
        Self::with_length::<S, false>(m, key, value)
    }

    /// Ties `value` to `key`, which it holds by a [long](Weak::long) weak reference.
    #[inline]
    pub fn long<S>(m: &'m Mutator<S>, key: Gc<'m, K>, value: V) -> Result<Self, Full> {
        Self::with_length::<S, true>(m, key, value)
    }

    #[inline(always)]
    fn with_length<S, const IS_LONG: bool>(
        m: &'m Mutator<S>,
        key: Gc<'m, K>,
        value: V,
    ) -> Result<Self, Full> {
        let info = const { &ephemeron_info(size_of::<Body<Field<V>>>(), V::ENCODING.refers, IS_LONG) };
        // SAFETY: the field's first word is the body's second, and is a slot exactly if it may refer.
        Ok(Self(unsafe { Cell::new(m, info, Some(key), Field::new(value))? }, PhantomData))
    }

    /// The key and the value, unless the key has been found dead.
    #[inline]
    pub fn get<S>(self, m: &Mutator<S>) -> Option<(Gc<'m, K>, V)> {
        // Marking now counts the key as live, so it will trace the value if it has not yet.
        Some((self.0.key(m)?, self.field().get_weak(m)))
    }

    /// Replaces the value and returns the old one, unless the key has been found dead.
    #[inline]
    pub fn replace<S>(self, m: &Mutator<S>, value: V) -> Option<V> {
        let (_, old) = self.get(m)?;
        self.field().set(m, value);
        Some(old)
    }

    /// Whether the key has been found dead.
    #[inline]
    pub fn is_cleared(self) -> bool {
        self.0.is_cleared()
    }

    /// The value, if the key is `key`. Comparing first keeps no other key alive.
    #[inline(always)]
    pub(super) fn value_for<S>(self, m: &Mutator<S>, key: Gc<'m, K>) -> Option<V> {
        if self.0.peek() == key.pack().word { Some(self.get(m)?.1) } else { None }
    }

    #[inline(always)]
    fn field(self) -> &'m Field<V> {
        // SAFETY: `new` made the object with such a field.
        &unsafe { self.0.body() }.value
    }
}

/// Implements what makes a type that wraps a [`Cell`] behave as a `Gc` does.
macro_rules! like_a_reference {
    ($name:ident<$key:ident $(, $value:ident)?>) => {
        impl<$key: ?Sized $(, $value)?> Clone for $name<'_, $key $(, $value)?> {
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<$key: ?Sized $(, $value)?> Copy for $name<'_, $key $(, $value)?> {}

        impl<$key: ?Sized $(, $value)?> fmt::Debug for $name<'_, $key $(, $value)?> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($name)).field("is_cleared", &self.0.is_cleared()).finish()
            }
        }

        // SAFETY: the type is `repr(transparent)` over one `Gc`, which is its only slot, and `At` changes every brand.
        unsafe impl<'m, $key: ?Sized + Object<'m> $(, $value: Trace<'m>)?> Trace<'m> for $name<'m, $key $(, $value)?> {
            type At<'a> = $name<'a, $key::Of<'a> $(, $value::At<'a>)?>;
            const BRANDED: bool = true;
            const SHAPE: Shape = Shape::word(true);

            #[inline(always)]
            fn trace(this: &Self, tracer: &mut Tracer<'_, '_>) {
                Gc::trace(&this.0.0, tracer);
            }

            #[inline(always)]
            fn update(this: &mut Self, tracer: &mut Tracer<'_, '_>) {
                Gc::update(&mut this.0.0, tracer);
            }
        }

        // SAFETY: the type holds only a `Gc`, and packs as that object's address, which is what `REFERENCE` says.
        unsafe impl<$key: ?Sized $(, $value)?> Pack for $name<'_, $key $(, $value)?> {
            type Width = OneWord;
            type TaggedWidth = OneWord;
            const ENCODING: Encoding = Encoding::REFERENCE;

            #[inline(always)]
            fn pack(self) -> Packed {
                self.0.0.pack()
            }

            #[inline(always)]
            unsafe fn unpack(packed: Packed) -> Self {
                // SAFETY: the word came from `pack` above, so it is a packed `Gc`, and the collector has kept it
                // current.
                Self(Cell(unsafe { Gc::unpack(packed) }, PhantomData) $(, PhantomData::<fn($value) -> $value>)?)
            }
        }
    };
}

like_a_reference!(Weak<T>);
like_a_reference!(Ephemeron<K, V>);

impl<K: ?Sized> Clone for Cell<'_, K> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K: ?Sized> Copy for Cell<'_, K> {}
