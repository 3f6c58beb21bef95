//! Telling the user, at the field, what is wrong with its type and what to write instead.
//!
//! The type system refuses each of these misuses anyway, but only when code is generated, or with an error that names
//! no remedy. So the derive asks a [`Probe`] about each part of a field's type, in a constant that `cargo check`
//! evaluates. A field that is refused in this way is not traced. That is sound because the same constant stops the
//! build.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::{Arc, Mutex, OnceLock, RwLock};

use super::{Leaf, Meter, Shape, Trace, TraceKeys, Tracer};

/// The message for a misuse, or `None` if there is no misuse.
pub type Misuse = Option<&'static str>;

pub(crate) const FIELD_OFF_HEAP: &str = "a `Field`, `GcVec`, `GcMap` or weak table must sit inline in its object, \
    not behind a `Box`, `Vec`, map or hand-written `Trace`: hold a `Gc` to it instead, or hold plain values in a `Lock`";
pub(crate) const FIELD_IN_LOCK: &str = "a `Field`, `GcVec`, `GcMap` or weak table cannot sit inside a `Lock`, \
    whose writer could move it: hold the plain value, or a `Gc` to it";
const IN_CELL: &str = "the collector cannot see a `Gc` change in a `Cell` or `OnceCell`: use a `Field`, or a `Lock` \
    for a value that does not fit in one";
const IN_MUTEX: &str =
    "the collector cannot see a `Gc` change in a `RefCell`, `Mutex` or `RwLock`: use a `Lock` in its place";
const IN_RC: &str =
    "the collector cannot trace a `Gc` behind an `Rc` or `Arc`: share the value through a `Gc`";
const IN_LEAF: &str = "the collector never looks into a `Leaf`, so it cannot hold a `Gc` or a borrow: derive `Trace` for its contents";
const BORROWED: &str = "an object can hold no borrow but a `'static` one: hold a `Gc` or an owned value";
const IN_KEY: &str = "the collector does not look at the keys of a standard map or set: wrap the whole collection \
    in `TraceKeys`, and make a key of a `Gc` with `ByIdentity`";

/// The first of the messages that is not `None`.
pub const fn first(mut all: &[Misuse]) -> Misuse {
    while let [None, rest @ ..] = all {
        all = rest;
    }
    if let [found, ..] = all { *found } else { None }
}

/// Why a `T` cannot be kept outside the heap, as in a `Box` or a `Vec`, if it cannot.
pub(crate) const fn off_heap<'m, T: Trace<'m>>() -> Misuse {
    if T::SHAPE.has_field { Some(FIELD_OFF_HEAP) } else { T::MISUSE }
}

/// Answers questions about a `T` whose brand is `'static`. Rust prefers an inherent constant to a trait's, so the
/// inherent ones below override the defaults in [`Innocent`] for the types that they cover.
pub struct Probe<T: ?Sized>(PhantomData<T>);

/// The default answers, for a type that is not misused.
pub trait Innocent {
    /// Why the type would hide the references in it.
    const HIDES: Misuse = None;
    /// Whether the type traces the keys of the collection that it wraps, which would otherwise be hidden.
    const TRACES_KEYS: bool = false;
    /// Its [`Trace::MISUSE`].
    const MISUSE: Misuse = None;
}

impl<T: ?Sized> Innocent for Probe<T> {}

impl<T: Trace<'static>> Probe<T> {
    /// See [`Innocent`].
    pub const MISUSE: Misuse = T::MISUSE;
}

impl<C> Probe<TraceKeys<C>> {
    /// See [`Innocent`].
    pub const TRACES_KEYS: bool = true;
}

macro_rules! hides {
    ($([$($params:tt)*] $ty:ty => $misuse:expr;)*) => {$(
        impl<$($params)*> Probe<$ty> {
            /// See [`Innocent`].
            pub const HIDES: Misuse = $misuse;
        }
    )*};
}

const fn in_key<K: Trace<'static>>() -> Misuse {
    if K::BRANDED { Some(IN_KEY) } else { None }
}

hides! {
    [T: ?Sized] Cell<T> => Some(IN_CELL);
    [T] OnceCell<T> => Some(IN_CELL);
    [T] OnceLock<T> => Some(IN_CELL);
    [T: ?Sized] RefCell<T> => Some(IN_MUTEX);
    [T: ?Sized] Mutex<T> => Some(IN_MUTEX);
    [T: ?Sized] RwLock<T> => Some(IN_MUTEX);
    [T: ?Sized] Rc<T> => Some(IN_RC);
    [T: ?Sized] Arc<T> => Some(IN_RC);
    [T] Leaf<T> => Some(IN_LEAF);
    [T: ?Sized] &T => Some(BORROWED);
    [T: ?Sized] &mut T => Some(BORROWED);
    [K: Trace<'static>, V, S] HashMap<K, V, S> => in_key::<K>();
    [K: Trace<'static>, S] HashSet<K, S> => in_key::<K>();
    [K: Trace<'static>, V] BTreeMap<K, V> => in_key::<K>();
    [K: Trace<'static>] BTreeSet<K> => in_key::<K>();
}

/// How the derive walks a field of type `T`. It uses `T`'s own `Trace`, unless the field `IS_REFUSED`. Then it asks
/// nothing of `T`, so that the user sees our one message, and not also several errors about lifetimes.
pub struct Member<T, const IS_REFUSED: bool>(PhantomData<T>);

/// The items of [`Trace`] that a field contributes to.
///
/// # Safety
/// The items must keep rules 2 to 7 of [`Trace`] for the field.
#[expect(missing_docs, reason = "they are those of `Trace`")]
pub unsafe trait Walks<'m, T> {
    const SHAPE: Shape;
    fn trace(field: &T, tracer: &mut Tracer<'_, '_>);
    fn update(field: &mut T, tracer: &mut Tracer<'_, '_>);
    fn measure(field: &T, meter: &mut Meter);
}

// SAFETY: every item forwards to `T`'s implementation of `Trace`, which keeps those rules.
unsafe impl<'m, T: Trace<'m>> Walks<'m, T> for Member<T, false> {
    const SHAPE: Shape = T::SHAPE;

    #[inline(always)]
    fn trace(field: &T, tracer: &mut Tracer<'_, '_>) {
        T::trace(field, tracer);
    }

    #[inline(always)]
    fn update(field: &mut T, tracer: &mut Tracer<'_, '_>) {
        T::update(field, tracer);
    }

    #[inline(always)]
    fn measure(field: &T, meter: &mut Meter) {
        meter.visit(field);
    }
}

// SAFETY: the derive names this only in a program that it makes fail to compile.
unsafe impl<T> Walks<'_, T> for Member<T, true> {
    const SHAPE: Shape = Shape::LEAF;
    fn trace(_: &T, _: &mut Tracer<'_, '_>) {}
    fn update(_: &mut T, _: &mut Tracer<'_, '_>) {}
    fn measure(_: &T, _: &mut Meter) {}
}

/// How the derive walks a field that is marked `#[trace(leaf)]`.
pub struct LeafMember<T>(PhantomData<T>);

// SAFETY: a `'static` type holds no reference.
unsafe impl<T: 'static> Walks<'_, T> for LeafMember<T> {
    const SHAPE: Shape = Shape::LEAF;

    #[inline(always)]
    fn trace(_: &T, _: &mut Tracer<'_, '_>) {}

    #[inline(always)]
    fn update(_: &mut T, _: &mut Tracer<'_, '_>) {}

    #[inline(always)]
    fn measure(field: &T, meter: &mut Meter) {
        meter.visit_leaf(field);
    }
}
