//! `Trace` for the standard library's maps and sets.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::{Deref, DerefMut};

use super::containers::container;
use super::meter::{hash_table_bytes, tree_bytes};

container!([K: 'static] BTreeMap<K, T> => BTreeMap<K, T::At<'a>>,
    |it| it.values(), it.values_mut(), tree_bytes::<(K, T)>(it.len()), leaves: it.keys());
container!([K: 'static, S: 'static] HashMap<K, T, S> => HashMap<K, T::At<'a>, S>,
    |it| it.values(), it.values_mut(), hash_table_bytes::<(K, T)>(it.capacity()), leaves: it.keys());

/// A standard `HashMap`, `HashSet`, `BTreeMap` or `BTreeSet` whose keys may hold a [`Gc`](crate::Gc). It derefs
/// to that collection. Without it the keys can be of any `'static` type, and the collector does not look at them.
///
/// ```
/// use std::collections::HashMap;
/// use gleaner::{ByIdentity, Heap, Options, Request, TraceKeys};
///
/// Heap::new(Options::new())?.attach(|m| {
///     let key = ByIdentity(m.alloc(0));
///     let state = m.root((key, TraceKeys(HashMap::from([(key, "zero")]))));
///     m.collect(Request::Full);
///     let (key, names) = state.get(m);
///     assert_eq!(names[key], "zero");
/// })?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct TraceKeys<C>(pub C);

impl<C> Deref for TraceKeys<C> {
    type Target = C;

    fn deref(&self) -> &C {
        &self.0
    }
}

impl<C> DerefMut for TraceKeys<C> {
    fn deref_mut(&mut self) -> &mut C {
        &mut self.0
    }
}

/// Implements `Trace` for a set of traced keys `K`. After `|this|` come the bytes that it has allocated and, for a map,
/// the name of the type of its values.
macro_rules! keyed {
    ([$($params:tt)*] $ty:ty => $at:ty, |$this:ident| $bytes:expr $(, $value:ident)?) => {
        // SAFETY: only keys and values carry the brand. The iterators yield each once, in place, without calling
        // the user's code.
        unsafe impl<'m, K: $crate::Trace<'m>, $($value: $crate::Trace<'m>,)? $($params)*> $crate::Trace<'m> for $ty {
            type At<'a> = $at;
            const BRANDED: bool = K::BRANDED $(|| $value::BRANDED)?;
            const SHAPE: $crate::trace::Shape = $crate::trace::Shape::off_heap(Self::BRANDED);
            const MISUSE: Option<&'static str> = $crate::trace::misuse::off_heap::<(K, $($value)?)>();

            #[inline]
            fn trace(this: &Self, tracer: &mut $crate::Tracer<'_, '_>) {
                if Self::BRANDED {
                    tracer.for_each::<(K, $($value)?), _>(this.iter(), keyed!(@visit $($value)?));
                }
            }

            #[inline]
            fn update(this: &mut Self, tracer: &mut $crate::Tracer<'_, '_>) {
                if Self::BRANDED {
                    keyed!(@update this, tracer $(, $value)?);
                }
            }

            #[inline(always)]
            fn measure($this: &Self, meter: &mut $crate::Meter) {
                meter.add_bytes($bytes);
                keyed!(@measure $this, meter $(, $value)?);
            }
        }
    };
    (@visit) => { |key, tracer| tracer.visit(key) };
    (@visit $value:ident) => { |(key, value), tracer| { tracer.visit(key); tracer.visit(value) } };
    (@update $this:ident, $tracer:ident) => {
        // SAFETY: the set owns its keys, and is borrowed uniquely.
        $tracer.for_each::<K, _>($this.iter().map(std::ptr::from_ref), |key, tracer| unsafe { tracer.visit_key(key) })
    };
    (@update $this:ident, $tracer:ident, $value:ident) => {{
        let entries = $this.iter_mut().map(|(key, value)| (std::ptr::from_ref(key), value));
        $tracer.for_each::<(K, $value), _>(entries, |(key, value), tracer| {
            // SAFETY: the map owns its keys, and is borrowed uniquely.
            unsafe { tracer.visit_key(key) };
            tracer.visit_mut(value);
        })
    }};
    (@measure $this:ident, $meter:ident) => { $meter.visit_all($this.iter()) };
    (@measure $this:ident, $meter:ident, $value:ident) => {{
        $meter.visit_all($this.keys());
        $meter.visit_all($this.values());
    }};
}
#[cfg(any(feature = "hashbrown", feature = "indexmap"))]
pub(super) use keyed;

keyed!([S: 'static] TraceKeys<HashMap<K, V, S>> => TraceKeys<HashMap<K::At<'a>, V::At<'a>, S>>,
    |it| hash_table_bytes::<(K, V)>(it.capacity()), V);
keyed!([S: 'static] TraceKeys<HashSet<K, S>> => TraceKeys<HashSet<K::At<'a>, S>>,
    |it| hash_table_bytes::<K>(it.capacity()));
keyed!([] TraceKeys<BTreeMap<K, V>> => TraceKeys<BTreeMap<K::At<'a>, V::At<'a>>>,
    |it| tree_bytes::<(K, V)>(it.len()), V);
keyed!([] TraceKeys<BTreeSet<K>> => TraceKeys<BTreeSet<K::At<'a>>>, |it| tree_bytes::<K>(it.len()));
