//! `Trace` for types that hold no reference.

use std::borrow::Cow;
use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeSet, HashSet};
use std::ops::{Deref, DerefMut, Range, RangeInclusive};
use std::rc::Rc;
use std::sync::{Arc, Mutex, OnceLock, RwLock, atomic};
use std::{num, time};

use super::meter::{hash_table_bytes, tree_bytes};

/// Any value that holds no [`Gc`](crate::Gc). The collector never looks into it.
///
/// If it needs dropping, that happens once, at a safepoint after its object has died, or when the heap
/// is dropped. Objects with nothing to drop pay nothing for this.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Leaf<T>(pub T);

impl<T> Deref for Leaf<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for Leaf<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

/// Implements `Trace` for `'static` types. Unless a `measure` is given, a type that needs dropping counts as a
/// resource.
macro_rules! leaves {
    ([$($params:tt)*] $ty:ty $(, |$this:pat_param, $meter:pat_param| $measure:expr)?) => {
        // SAFETY: the type is `'static`, and no `Gc<'static>` exists, so it holds no reference. No `measure` reads
        // inside a cell, which keeps rule 7 of `Trace`.
        unsafe impl<'m, $($params)*> $crate::Trace<'m> for $ty {
            type At<'a> = Self;
            const BRANDED: bool = false;
            const SHAPE: $crate::trace::Shape = $crate::trace::Shape::LEAF;
            #[inline(always)]
            fn trace(_: &Self, _: &mut $crate::Tracer<'_, '_>) {}
            #[inline(always)]
            fn update(_: &mut Self, _: &mut $crate::Tracer<'_, '_>) {}
            $(#[inline(always)]
            fn measure($this: &Self, $meter: &mut $crate::Meter) {
                $measure
            })?
        }
    };
    (wrappers: $($name:ident),*) => { $(leaves!([T: 'static] $name<T>);)* };
    ($($ty:ty),*) => { $(leaves!([] $ty);)* };
}
pub(crate) use leaves;

leaves!((), bool, char, f32, f64, i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, u128, usize);
leaves!(num::NonZeroI8, num::NonZeroI16, num::NonZeroI32, num::NonZeroI64, num::NonZeroIsize);
leaves!(num::NonZeroU8, num::NonZeroU16, num::NonZeroU32, num::NonZeroU64, num::NonZeroUsize);
leaves!(num::NonZeroI128, num::NonZeroU128);
leaves!(atomic::AtomicBool, atomic::AtomicU8, atomic::AtomicU16, atomic::AtomicU32, atomic::AtomicU64);
leaves!(atomic::AtomicI8, atomic::AtomicI16, atomic::AtomicI32, atomic::AtomicI64);
leaves!(atomic::AtomicUsize, atomic::AtomicIsize);
leaves!(std::any::TypeId, time::Duration, time::Instant, time::SystemTime, std::fs::File);
leaves!(wrappers: Cell, OnceCell, RefCell, Mutex, OnceLock, RwLock, Range, RangeInclusive);
leaves!([T: ?Sized + 'static] &'static T);
leaves!([T: ?Sized + 'static] Rc<T>);
leaves!([T: ?Sized + 'static] Arc<T>);
leaves!([T: ?Sized + 'static] std::rc::Weak<T>);
leaves!([T: ?Sized + 'static] std::sync::Weak<T>);
// An `External` has already told the heap its size.
leaves!([] crate::External, |_, _| {});
leaves!([T: 'static] Leaf<T>, |this, meter| meter.visit_leaf(&this.0));
leaves!([] String, |this, meter| meter.add_bytes(this.capacity()));
leaves!([] Box<str>, |this, meter| meter.add_bytes(this.len()));
leaves!([] std::path::PathBuf, |this, meter| meter.add_bytes(this.capacity()));
leaves!([] std::ffi::OsString, |this, meter| meter.add_bytes(this.capacity()));
leaves!([] Cow<'static, str>, |this, meter| if let Cow::Owned(text) = this { meter.visit(text) });
leaves!([T: 'static] BTreeSet<T>, |this, meter| {
    meter.add_bytes(tree_bytes::<T>(this.len()));
    meter.visit_leaves(this.iter());
});
leaves!([T: 'static, S: 'static] HashSet<T, S>, |this, meter| {
    meter.add_bytes(hash_table_bytes::<T>(this.capacity()));
    meter.visit_leaves(this.iter());
});
