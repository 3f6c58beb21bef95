//! Growable collections whose storage is in the heap.
//!
//! Each collection is a tree whose leaves are slices of fields. A small one is a single leaf. Stores go through the
//! fields' write barrier, so a pause visits only the elements that were written. A `Vec` or `HashMap` in a `Lock` is
//! simpler, but is scanned whole after any write. The tree also bounds the cost of growing, which copies only one leaf.
//!
//! In a shared heap, writers take the collection's sequence lock. Readers take no lock, and check afterwards that what
//! they read was consistent. A slice that a writer has replaced stays valid for them, because it cannot be collected
//! before their next safepoint.
//!
//! Invariant: a reader that races with a writer may see stale data, but never invalid memory. Every index is checked
//! against the slice that the reader has in hand, and a vacant field reads as absent.

mod key;
mod map;
mod table;
mod vec;

use std::marker::PhantomData;
use std::mem::offset_of;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub use key::Key;
pub use map::GcMap;
pub(crate) use map::hash;
pub use vec::GcVec;

use crate::trace::{Shape, Trace, Tracer};
use crate::{Erased, Field, Full, Gc, Mutator};

/// What a collection's slice holds: fields, which may be vacant.
///
/// # Safety
/// `SHAPE` and `report` cover every slot, and the type holds only atomics.
unsafe trait Element: Sized {
    const SHAPE: Shape;
    fn report(&self, tracer: &mut Tracer<'_, '_>);
}

/// Makes an element `Trace`, so that it can be allocated. `Field`'s own implementation has bounds for changing the
/// brand, which every user of a collection would have to repeat.
#[repr(transparent)]
struct Stored<E>(E);

// SAFETY: an `Element` reports all of its slots. `At` breaks rule 1 of `Trace`, but it matters only for rooting or
// downcasting a value, and no code outside `Part` has a reference to such a slice.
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

/// Maps a collection's item types to the element that stores them, so that the collection's declaration needs no
/// bounds.
trait Items {
    type Element: Element;
}

/// A link to a node of the tree, and a count whose meaning depends on the collection. It starts as an empty leaf.
///
/// Invariant: the length of the slice tells a leaf from a branch. A slice of even length holds elements, and one of odd
/// length holds more parts.
struct Part<'m, I> {
    slice: Field<Option<Gc<'m, Erased>>>,
    count: Count,
    /// Invariant, like any cell.
    items: PhantomData<fn(I) -> I>,
}

enum Node<'m, I: Items> {
    Leaf(&'m [I::Element]),
    Branch(&'m [Part<'m, I>]),
}

impl<I: Items> Clone for Node<'_, I> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<I: Items> Copy for Node<'_, I> {}

// SAFETY: the reference to the slice is the only slot, and the count is atomic.
unsafe impl<'m, I> Element for Part<'m, I> {
    const SHAPE: Shape = Shape::LEAF.with_member(offset_of!(Self, slice), Field::<Gc<'m, ()>>::SLOT);

    #[inline]
    fn report(&self, tracer: &mut Tracer<'_, '_>) {
        self.slice.report(tracer);
    }
}

impl<'m, E: Element + 'm, I: Items<Element = E> + 'm> Part<'m, I> {
    #[inline]
    fn holding(slice: Option<Gc<'m, Erased>>) -> Self {
        Self { slice: Field::new(slice), count: Count::default(), items: PhantomData }
    }

    #[inline]
    fn empty() -> Self {
        Self::holding(None)
    }

    /// A part with a new leaf of `len` elements, which is even.
    #[inline]
    fn leaf<K>(
        m: &'m Mutator<K>,
        len: usize,
        mut element: impl FnMut(usize) -> E,
    ) -> Result<(Self, &'m [E]), Full> {
        assert!(len.is_multiple_of(2));
        let slice = allocate(m, len, |at| Ok(element(at)))?;
        Ok((Self::holding(Some(Gc::erase(slice))), Gc::get(slice)))
    }

    /// A part with a new branch of `len` parts, which is odd.
    fn branch<K>(
        m: &'m Mutator<K>,
        len: usize,
        part: impl FnMut(usize) -> Result<Self, Full>,
    ) -> Result<Self, Full> {
        assert!(!len.is_multiple_of(2));
        Ok(Self::holding(Some(Gc::erase(allocate(m, len, part)?))))
    }

    /// Fails at once if `len` elements exceed the heap's limit, instead of filling the heap with leaves first.
    fn check_size<K>(m: &'m Mutator<K>, len: usize, mut element: impl FnMut(usize) -> E) -> Result<(), Full> {
        let fits = len.saturating_mul(size_of::<E>()) <= m.heap().limit().get();
        if fits { Ok(()) } else { allocate(m, len, |at| Ok(element(at))).map(drop) }
    }

    #[inline(always)]
    fn node(&self) -> Node<'m, I> {
        let Some(slice) = self.slice.get().map(Gc::raw) else { return Node::Leaf(&[]) };
        // SAFETY: only `leaf` and `branch` make slices, and a length never changes, so the invariant holds.
        unsafe {
            if slice.length().is_multiple_of(2) {
                Node::Leaf(Gc::get(Gc::from_raw(slice)))
            } else {
                Node::Branch(Gc::get(Gc::from_raw(slice)))
            }
        }
    }

    /// Switches to the node and the count of `other`.
    #[inline]
    fn assign<K>(&self, m: &Mutator<K>, other: &Self) {
        self.slice.copy_from(m, &other.slice);
        self.count.set(other.count.get());
    }
}

#[inline]
fn allocate<'m, E: Element + 'm, K>(
    m: &'m Mutator<K>,
    len: usize,
    mut element: impl FnMut(usize) -> Result<E, Full>,
) -> Result<Gc<'m, [E]>, Full> {
    // SAFETY: any heap admits atomics, and `Stored` is transparent.
    Ok(unsafe {
        Gc::from_raw(Gc::raw(m.build_array::<_, _, [Stored<E>]>((), len, |at| element(at).map(Stored))?))
    })
}

/// A number that only the collection's writer changes. Relaxed is enough, because the collection's lock orders it.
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

/// Implements `Trace` for a collection whose only slot is in its `root`.
macro_rules! trace_collection {
    ($name:ident<$($item:ident),*>) => {
        // SAFETY: the root has the only slot, and `At` rebrands it and its items.
        unsafe impl<'m, $($item: $crate::Trace<'m> + Pack),*> $crate::Trace<'m> for $name<'m, $($item),*> {
            type At<'a> = $name<'a, $($item::At<'a>),*>;
            const BRANDED: bool = true;
            const SHAPE: Shape = Shape::LEAF
                .with_member(std::mem::offset_of!(Self, root), <Part<'m, ()> as $crate::collections::Element>::SHAPE);

            #[inline]
            fn trace(this: &Self, tracer: &mut Tracer<'_, '_>) {
                this.root.slice.report(tracer);
            }

            #[inline]
            fn update(this: &mut Self, tracer: &mut Tracer<'_, '_>) {
                this.root.slice.report(tracer);
            }
        }
    };
}
use trace_collection;
