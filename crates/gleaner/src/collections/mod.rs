//! Growable collections whose storage is in the heap.
//!
//! Each is a count and a reference to a slice of fields, so a pause visits only the elements that were
//! written. Nothing is trusted to agree with anything else: every index is checked against the slice in
//! hand, and a vacant field reads as absent. So threads that race may lose updates, but nothing worse.

mod key;
mod map;
mod vec;

use std::marker::PhantomData;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub use key::{ByIdentity, Key};
pub use map::GcMap;
pub(crate) use map::hash;
pub use vec::GcVec;

use crate::trace::{Shape, Trace, Tracer};
use crate::{Erased, Field, Full, Gc, Mutator};

/// What a collection's slice holds: fields, which may be vacant.
///
/// # Safety
/// The shape and the report name every slot, and the type holds only atomics.
unsafe trait Element: Sized {
    const SHAPE: Shape;
    fn report(&self, tracer: &mut Tracer<'_, '_>);
}

/// Lets an element be allocated, without the bounds that rebranding a `Field` would ask of every user.
#[repr(transparent)]
struct Stored<E>(E);

// SAFETY: `Element` has the slots reported. `At` is not the same type, but is only used to root or
// downcast, and no one outside `Storage` has a reference to such a slice.
unsafe impl<'m, E: Element + 'm> Trace<'m> for Stored<E> {
    type At<'a> = Stored<()>;
    const BRANDED: bool = true;
    const SHAPE: Shape = E::SHAPE;

    fn trace(this: &Self, tracer: &mut Tracer<'_, '_>) {
        this.0.report(tracer);
    }

    fn update(this: &mut Self, tracer: &mut Tracer<'_, '_>) {
        this.0.report(tracer);
    }
}

/// Names the element that holds a collection's items, so that its declaration needs no bounds.
trait Items {
    type Element: Element;
}

/// A replaceable slice of elements, at first empty.
#[repr(transparent)]
struct Storage<'m, I> {
    slice: Field<Option<Gc<'m, Erased>>>,
    /// Invariant, like any cell.
    items: PhantomData<fn(I) -> I>,
}

impl<'m, E: Element + 'm, I: Items<Element = E>> Storage<'m, I> {
    #[inline]
    fn new() -> Self {
        Self { slice: Field::new(None), items: PhantomData }
    }

    #[inline(always)]
    fn get(&self) -> &'m [E] {
        // SAFETY: only `replace` stores a slice, and it is one of `E` in all but name.
        self.slice.get().map_or(&[], |slice| Gc::get(unsafe { Gc::from_raw(Gc::raw(slice)) }))
    }

    /// Switches to a new slice, which `finish` sees before any other thread can.
    #[inline]
    fn replace<K>(
        &self,
        m: &'m Mutator<K>,
        len: usize,
        mut element: impl FnMut(usize) -> E,
        finish: impl FnOnce(&[E]),
    ) -> Result<&'m [E], Full> {
        // SAFETY: any heap admits atomics, and `Stored` is transparent.
        let slice: Gc<'m, [E]> =
            unsafe { Gc::from_raw(Gc::raw(m.build_slice(len, |at| Ok(Stored(element(at))))?)) };
        finish(&slice);
        self.slice.set(m, Some(Gc::erase(slice)));
        Ok(Gc::get(slice))
    }

    fn clear<K>(&self, m: &Mutator<K>) {
        self.slice.set(m, None);
    }
}

/// A number that racing threads may leave wrong. Relaxed, since it publishes nothing.
#[derive(Default)]
struct Count(AtomicUsize);

impl Count {
    #[inline(always)]
    fn get(&self) -> usize {
        self.0.load(Relaxed)
    }

    #[inline(always)]
    fn set(&self, count: usize) {
        self.0.store(count, Relaxed);
    }
}

/// Implements `Trace` for a collection whose only slot is its `storage`.
macro_rules! trace_collection {
    ($name:ident<$($item:ident),*>) => {
        // SAFETY: the storage is the only slot, and `At` rebrands it and its items.
        unsafe impl<'m, $($item: $crate::Trace<'m> + Pack),*> $crate::Trace<'m> for $name<'m, $($item),*> {
            type At<'a> = $name<'a, $($item::At<'a>),*>;
            const BRANDED: bool = true;
            const SHAPE: Shape = Shape::LEAF
                .with_member(std::mem::offset_of!(Self, storage), Field::<$crate::Gc<'m, ()>>::SLOT);

            #[inline]
            fn trace(this: &Self, tracer: &mut Tracer<'_, '_>) {
                this.storage.slice.report(tracer);
            }

            #[inline]
            fn update(this: &mut Self, tracer: &mut Tracer<'_, '_>) {
                this.storage.slice.report(tracer);
            }
        }
    };
}
use trace_collection;
