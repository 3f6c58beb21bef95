//! `Trace` for the standard library's types.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::marker::PhantomData;
use std::mem::offset_of;
use std::rc::Rc;
use std::sync::{Arc, Mutex, OnceLock, RwLock, atomic};

use super::{Leaf, Shape, Trace, Tracer, Walk};

macro_rules! leaves {
    ([$($params:tt)*] $ty:ty) => {
        // SAFETY: the type is `'static`, and no `Gc<'static>` exists, so it holds no reference.
        unsafe impl<'m, $($params)*> Trace<'m> for $ty {
            type At<'a> = Self;
            const BRANDED: bool = false;
            const SHAPE: Shape = Shape::LEAF;
            #[inline(always)]
            fn trace(_: &Self, _: &mut Tracer<'_, '_>) {}
            #[inline(always)]
            fn update(_: &mut Self, _: &mut Tracer<'_, '_>) {}
        }
    };
    (wrappers: $($name:ident),*) => { $(leaves!([T: 'static] $name<T>);)* };
    ($($ty:ty),*) => { $(leaves!([] $ty);)* };
}

leaves!((), bool, char, f32, f64, i8, i16, i32, i64, isize, u8, u16, u32, u64, usize);
leaves!(String, Box<str>, crate::External, crate::Erased);
leaves!(atomic::AtomicBool, atomic::AtomicU8, atomic::AtomicU32, atomic::AtomicU64, atomic::AtomicUsize);
leaves!(atomic::AtomicI32, atomic::AtomicI64);
leaves!(wrappers: Leaf, Cell, OnceCell, RefCell, Mutex, OnceLock, RwLock, BTreeSet);
leaves!([T: ?Sized + 'static] &'static T);
leaves!([T: ?Sized + 'static] crate::FinalizationQueue<T>);
leaves!([T: ?Sized + 'static] Rc<T>);
leaves!([T: ?Sized + 'static] Arc<T>);
leaves!([T: 'static, S: 'static] HashSet<T, S>);

/// A type whose items of type `T` are visited by iterating, as `|this| shared, unique`.
macro_rules! container {
    ([$($params:tt)*] $ty:ty => $at:ty, $shape:expr, |$this:ident| $shared:expr, $unique:expr) => {
        // SAFETY: only `T` carries the brand, and both iterators yield each item once, in place,
        // without calling the user's code.
        unsafe impl<'m, T: Trace<'m>, $($params)*> Trace<'m> for $ty {
            type At<'a> = $at;
            const BRANDED: bool = T::BRANDED;
            const SHAPE: Shape = $shape;

            #[inline]
            fn trace(this: &Self, tracer: &mut Tracer<'_, '_>) {
                if const { needs_walk(Self::SHAPE, T::SHAPE) } {
                    let $this = this;
                    tracer.for_each($shared, T::trace);
                }
            }

            #[inline]
            fn update(this: &mut Self, tracer: &mut Tracer<'_, '_>) {
                if const { needs_walk(Self::SHAPE, T::SHAPE) } {
                    let $this = this;
                    tracer.for_each($unique, T::update);
                }
            }
        }
    };
}

/// Checked here and not in a container's shape, which may be part of its item's.
const fn needs_walk(container: Shape, item: Shape) -> bool {
    assert!(
        container.has_field || !item.has_field || container.is_leaf(),
        "a `Field`, `GcVec` or `GcMap` must sit inline in its object, not behind a `Box`, `Vec` or map: \
         hold a `Gc` to it instead, or hold plain values in a `Lock`"
    );
    !container.is_leaf()
}

const fn off_heap<'m, T: Trace<'m>>() -> Shape {
    if T::BRANDED { Shape::LOGGED } else { Shape::LEAF }
}

const fn optional<'m, T: Trace<'m>>() -> Shape {
    // A one-word option of a slot can only be using the null pointer for `None`.
    if matches!(T::SHAPE.walk, Walk::Bitmap(1)) && size_of::<Option<T>>() == size_of::<u64>() {
        T::SHAPE
    } else {
        Shape::LEAF.with_alternative(T::SHAPE)
    }
}

container!([] Option<T> => Option<T::At<'a>>, optional::<T>(), |it| it.iter(), it.iter_mut());
container!([const N: usize] [T; N] => [T::At<'a>; N], T::SHAPE.repeated(size_of::<T>(), N),
    |it| it.iter(), it.iter_mut());
container!([] Box<T> => Box<T::At<'a>>, off_heap::<T>(),
    |it| std::iter::once(&**it), std::iter::once(&mut **it));
container!([] Box<[T]> => Box<[T::At<'a>]>, off_heap::<T>(), |it| it.iter(), it.iter_mut());
container!([] Vec<T> => Vec<T::At<'a>>, off_heap::<T>(), |it| it.iter(), it.iter_mut());
container!([] VecDeque<T> => VecDeque<T::At<'a>>, off_heap::<T>(), |it| it.iter(), it.iter_mut());
container!([K: 'static] BTreeMap<K, T> => BTreeMap<K, T::At<'a>>, off_heap::<T>(),
    |it| it.values(), it.values_mut());
container!([K: 'static, S: 'static] HashMap<K, T, S> => HashMap<K, T::At<'a>, S>, off_heap::<T>(),
    |it| it.values(), it.values_mut());

// SAFETY: it holds nothing.
unsafe impl<'m, T: Trace<'m>> Trace<'m> for PhantomData<T> {
    type At<'a> = PhantomData<T::At<'a>>;
    const BRANDED: bool = false;
    const SHAPE: Shape = Shape::LEAF;
    fn trace(_: &Self, _: &mut Tracer<'_, '_>) {}
    fn update(_: &mut Self, _: &mut Tracer<'_, '_>) {}
}

// SAFETY: whichever value is present is walked in place.
unsafe impl<'m, T: Trace<'m>, E: Trace<'m>> Trace<'m> for Result<T, E> {
    type At<'a> = Result<T::At<'a>, E::At<'a>>;
    const BRANDED: bool = T::BRANDED || E::BRANDED;
    const SHAPE: Shape = Shape::LEAF.with_alternative(T::SHAPE).with_alternative(E::SHAPE);

    fn trace(this: &Self, tracer: &mut Tracer<'_, '_>) {
        match this {
            Ok(value) => T::trace(value, tracer),
            Err(error) => E::trace(error, tracer),
        }
    }

    fn update(this: &mut Self, tracer: &mut Tracer<'_, '_>) {
        match this {
            Ok(value) => T::update(value, tracer),
            Err(error) => E::update(error, tracer),
        }
    }
}

macro_rules! tuple {
    ($($index:tt $item:ident),*) => {
        // SAFETY: every member is in the shape at its offset, and is walked in place.
        unsafe impl<'m, $($item: Trace<'m>),*> Trace<'m> for ($($item,)*) {
            type At<'a> = ($($item::At<'a>,)*);
            const BRANDED: bool = $($item::BRANDED)||*;
            const SHAPE: Shape = Shape::LEAF$(.with_member(offset_of!(Self, $index), $item::SHAPE))*;

            #[inline]
            fn trace(this: &Self, tracer: &mut Tracer<'_, '_>) {
                $($item::trace(&this.$index, tracer);)*
            }

            #[inline]
            fn update(this: &mut Self, tracer: &mut Tracer<'_, '_>) {
                $($item::update(&mut this.$index, tracer);)*
            }
        }
    };
}

tuple!(0 A);
tuple!(0 A, 1 B);
tuple!(0 A, 1 B, 2 C);
tuple!(0 A, 1 B, 2 C, 3 D);
tuple!(0 A, 1 B, 2 C, 3 D, 4 E);
tuple!(0 A, 1 B, 2 C, 3 D, 4 E, 5 F);
