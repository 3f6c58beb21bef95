//! A growable array in the heap.

use std::fmt;

use super::{Count, Element, Items, Storage, trace_collection};
use crate::trace::{Shape, Tracer};
use crate::{Field, Full, Mutator, Pack, Trace};

const FIRST_CAPACITY: usize = 4;

/// A growable array of [packed](trait@Pack) values, whose storage is in the heap.
///
/// It changes through `&self` and, like a [`Field`], sits inline in an object or a root. A pause visits
/// only the elements that were written, however long it is. A call that returns [`Full`] changes nothing.
///
/// Threads may read it, and [`set`](Self::set) elements, at once. If they race to change its length then
/// elements may be lost, repeated or read as absent, but memory stays safe.
pub struct GcVec<'m, V> {
    storage: Storage<'m, (V,)>,
    len: Count,
}

trace_collection!(GcVec<V>);

impl<V: Pack> Items for (V,) {
    type Element = Field<V>;
}

// SAFETY: these are the field's own shape and report.
unsafe impl<V: Pack> Element for Field<V> {
    const SHAPE: Shape = Self::SLOT;

    fn report(&self, tracer: &mut Tracer<'_, '_>) {
        Field::report(self, tracer);
    }
}

impl<'m, V: Trace<'m> + Pack> GcVec<'m, V> {
    /// An empty array, which allocates nothing yet.
    #[inline]
    pub fn new() -> Self {
        Self { storage: Storage::new(), len: Count::default() }
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.len.get()
    }

    /// Whether there are none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many elements it can hold before it allocates again.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.storage.get().len()
    }

    /// The element at `index`, if there is one.
    #[inline]
    pub fn get(&self, index: usize) -> Option<V> {
        self.occupied().get(index)?.try_get()
    }

    /// The last element, if there is one.
    #[inline]
    pub fn last(&self) -> Option<V> {
        self.occupied().last()?.try_get()
    }

    /// The elements in order. Each step reads the array afresh, so it may change meanwhile.
    pub fn iter(&self) -> impl Iterator<Item = V> {
        (0..).map_while(|index| self.get(index))
    }

    /// Replaces the element at `index`.
    ///
    /// # Panics
    /// If there is none.
    #[inline]
    #[track_caller]
    pub fn set<K>(&self, m: &'m Mutator<K>, index: usize, value: V) {
        self.occupied()[index].set(m, value);
    }

    /// Adds an element at the end.
    #[inline]
    pub fn push<K>(&self, m: &'m Mutator<K>, value: V) -> Result<(), Full> {
        let len = self.len();
        self.room_for(m, len + 1)?[len].set(m, value);
        self.len.set(len + 1);
        Ok(())
    }

    /// Takes the last element off.
    #[inline]
    pub fn pop<K>(&self, m: &'m Mutator<K>) -> Option<V> {
        let (last, rest) = self.occupied().split_last()?;
        let value = last.try_get();
        self.len.set(rest.len());
        last.vacate(m);
        value
    }

    /// Adds an element at `index`, moving the later ones up.
    ///
    /// # Panics
    /// If `index` is above the length.
    #[track_caller]
    pub fn insert<K>(&self, m: &'m Mutator<K>, index: usize, value: V) -> Result<(), Full> {
        let len = self.len();
        assert!(index <= len, "cannot insert at index {index} of a `GcVec` of length {len}");
        let moved = &self.room_for(m, len + 1)?[index..=len];
        moved.windows(2).rev().for_each(|pair| pair[1].copy_from(m, &pair[0]));
        moved[0].set(m, value);
        self.len.set(len + 1);
        Ok(())
    }

    /// Takes out the element at `index`, if there is one, moving the later ones down.
    pub fn remove<K>(&self, m: &'m Mutator<K>, index: usize) -> Option<V> {
        let moved = self.occupied().get(index..)?;
        let value = moved.first()?.try_get();
        moved.windows(2).for_each(|pair| pair[0].copy_from(m, &pair[1]));
        self.pop(m);
        value
    }

    /// Drops the elements from `len` on, and keeps the storage.
    pub fn truncate<K>(&self, m: &'m Mutator<K>, len: usize) {
        if let Some(dropped) = self.occupied().get(len..) {
            self.len.set(len);
            dropped.iter().for_each(|field| field.vacate(m));
        }
    }

    /// Drops every element, and the storage.
    pub fn clear<K>(&self, m: &'m Mutator<K>) {
        self.len.set(0);
        self.storage.clear(m);
    }

    /// Makes room for `additional` more elements.
    pub fn reserve<K>(&self, m: &'m Mutator<K>, additional: usize) -> Result<(), Full> {
        self.room_for(m, self.len().saturating_add(additional)).map(drop)
    }

    #[inline(always)]
    fn occupied(&self) -> &'m [Field<V>] {
        let fields = self.storage.get();
        &fields[..self.len().min(fields.len())]
    }

    /// Storage of at least `len` fields.
    #[inline(always)]
    fn room_for<K>(&self, m: &'m Mutator<K>, len: usize) -> Result<&'m [Field<V>], Full> {
        let fields = self.storage.get();
        if len <= fields.len() { Ok(fields) } else { self.grow(m, len) }
    }

    #[cold]
    #[inline(never)]
    fn grow<K>(&self, m: &'m Mutator<K>, len: usize) -> Result<&'m [Field<V>], Full> {
        let old = self.occupied();
        let capacity = len.max(2 * old.len()).max(FIRST_CAPACITY);
        self.storage.replace(
            m,
            capacity,
            |at| old.get(at).map_or_else(Field::vacant, Field::duplicate),
            |_| {},
        )
    }
}

impl<'m, V: Trace<'m> + Pack> Default for GcVec<'m, V> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'m, V: Trace<'m> + Pack + fmt::Debug> fmt::Debug for GcVec<'m, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}
