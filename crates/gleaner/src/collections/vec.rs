//! A growable array in the heap.
//!
//! A short array is a single leaf, which doubles when it is full. A long array is a branch of leaves that all have the
//! same length, followed by empty parts. It grows by adding leaves, without copying its elements.

use std::fmt;
use std::ops::Range;

use super::{Element, Items, Node, Part, trace_collection};
use crate::seqlock::SeqLock;
use crate::trace::{Shape, Tracer};
use crate::{Field, Full, Mutator, Pack, Trace};

const FIRST_CAPACITY: usize = 4;
/// A full leaf is a large object in any heap, so no pause copies it.
const LONGEST_LEAF: usize = 32 << 10;

/// A growable array of [packed](trait@Pack) values, whose storage is in the heap.
///
/// It changes through `&self` and, like a [`Field`], sits inline in an object or a root. A pause visits
/// only the elements that were written, however long it is. A call that returns [`Full`] changes nothing.
///
/// The threads of a shared heap may use it at once. Each call takes effect as one step.
pub struct GcVec<'m, V> {
    /// The root's count is the array's length.
    root: Part<'m, (V,)>,
    lock: SeqLock,
}

trace_collection!(GcVec<V>);

impl<V: Pack> Items for (V,) {
    type Element = Field<V>;
}

// SAFETY: a field holds only atomics, and `SLOT` and `Field::report` both cover its one slot.
unsafe impl<V: Pack> Element for Field<V> {
    const SHAPE: Shape = Self::SLOT;

    fn report(&self, tracer: &mut Tracer<'_, '_>) {
        Field::report(self, tracer);
    }
}

impl<'m, V: Pack + 'm> Node<'m, (V,)> {
    /// The fields from `index` to the end of its leaf.
    #[inline(always)]
    fn run_from(self, index: usize) -> &'m [Field<V>] {
        let (leaf, index) = match self {
            Node::Leaf(_) => (Some(self), index),
            Node::Branch(parts) => (parts.get(index / LONGEST_LEAF).map(Part::node), index % LONGEST_LEAF),
        };
        if let Some(Node::Leaf(fields)) = leaf { fields.get(index..).unwrap_or(&[]) } else { &[] }
    }

    #[inline(always)]
    fn field(self, index: usize) -> Option<&'m Field<V>> {
        self.run_from(index).first()
    }

    /// The fields at `indices`, as far as there are any.
    fn fields(self, indices: Range<usize>) -> impl Iterator<Item = &'m Field<V>> {
        let starts = std::iter::successors(Some(indices.start), |start| {
            Some((start / LONGEST_LEAF + 1) * LONGEST_LEAF)
        });
        starts
            .map(move |start| self.run_from(start))
            .take_while(|run| !run.is_empty())
            .flatten()
            .take(indices.len())
    }

    fn capacity(self) -> usize {
        match self {
            Node::Leaf(fields) => fields.len(),
            Node::Branch(parts) => parts.partition_point(|part| part.slice.get().is_some()) * LONGEST_LEAF,
        }
    }
}

impl<'m, V: Trace<'m> + Pack> GcVec<'m, V> {
    /// An empty array, which allocates nothing yet.
    #[inline]
    pub fn new() -> Self {
        Self { root: Part::empty(), lock: SeqLock::new() }
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.root.count.get()
    }

    /// Whether there are none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many elements it can hold before it allocates again.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.root.node().capacity()
    }

    /// The element at `index`, if there is one.
    #[inline]
    pub fn get(&self, index: usize) -> Option<V> {
        self.lock.read(|| self.occupied(index)?.try_get())
    }

    /// The last element, if there is one.
    #[inline]
    pub fn last(&self) -> Option<V> {
        self.lock.read(|| self.occupied(self.len().checked_sub(1)?)?.try_get())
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
        let _guard = self.lock.write_if_shared(m);
        let Some(field) = self.occupied(index) else { out_of_bounds(index, self.len()) };
        field.set(m, value);
    }

    /// Adds an element at the end.
    #[inline]
    pub fn push<K>(&self, m: &'m Mutator<K>, value: V) -> Result<(), Full> {
        let _guard = self.lock.write_if_shared(m);
        let len = self.len();
        self.room_at(m, len)?.set(m, value);
        self.root.count.set(len + 1);
        Ok(())
    }

    /// Takes the last element off.
    #[inline]
    pub fn pop<K>(&self, m: &'m Mutator<K>) -> Option<V> {
        let _guard = self.lock.write_if_shared(m);
        self.take_last(m)
    }

    #[inline(always)]
    fn take_last<K>(&self, m: &'m Mutator<K>) -> Option<V> {
        let len = self.len().checked_sub(1)?;
        let last = self.root.node().field(len)?;
        let value = last.try_get();
        self.root.count.set(len);
        last.vacate(m);
        value
    }

    /// Adds an element at `index`, moving the later ones up.
    ///
    /// # Panics
    /// If `index` is above the length.
    #[track_caller]
    pub fn insert<K>(&self, m: &'m Mutator<K>, index: usize, value: V) -> Result<(), Full> {
        let _guard = self.lock.write_if_shared(m);
        let len = self.len();
        assert!(index <= len, "cannot insert at index {index} of a `GcVec` of length {len}");
        let (mut vacated, node) = (self.room_at(m, len)?, self.root.node());
        for field in (index..len).rev().filter_map(|at| node.field(at)) {
            std::mem::replace(&mut vacated, field).copy_from(m, field);
        }
        vacated.set(m, value);
        self.root.count.set(len + 1);
        Ok(())
    }

    /// Takes out the element at `index`, if there is one, moving the later ones down.
    pub fn remove<K>(&self, m: &'m Mutator<K>, index: usize) -> Option<V> {
        let _guard = self.lock.write_if_shared(m);
        let mut vacated = self.occupied(index)?;
        let value = vacated.try_get();
        for field in self.root.node().fields(index + 1..self.len()) {
            std::mem::replace(&mut vacated, field).copy_from(m, field);
        }
        self.take_last(m);
        value
    }

    /// Drops the elements from `len` on, and keeps the storage.
    pub fn truncate<K>(&self, m: &'m Mutator<K>, len: usize) {
        let _guard = self.lock.write_if_shared(m);
        let dropped = len..self.len();
        if !dropped.is_empty() {
            self.root.count.set(len);
            self.root.node().fields(dropped).for_each(|field| field.vacate(m));
        }
    }

    /// Drops every element, and the storage.
    pub fn clear<K>(&self, m: &'m Mutator<K>) {
        let _guard = self.lock.write_if_shared(m);
        self.root.assign(m, &Part::empty());
    }

    /// Makes room for `additional` more elements.
    pub fn reserve<K>(&self, m: &'m Mutator<K>, additional: usize) -> Result<(), Full> {
        let _guard = self.lock.write_if_shared(m);
        let Some(last) = self.len().saturating_add(additional).checked_sub(1) else { return Ok(()) };
        self.room_at(m, last).map(drop)
    }

    #[inline(always)]
    fn occupied(&self, index: usize) -> Option<&'m Field<V>> {
        if index < self.len() { self.root.node().field(index) } else { None }
    }

    /// The field at `index`, for which the storage grows if need be.
    #[inline(always)]
    fn room_at<K>(&self, m: &'m Mutator<K>, index: usize) -> Result<&'m Field<V>, Full> {
        // The loop repeats only after growing.
        loop {
            match self.root.node().field(index) {
                Some(field) => return Ok(field),
                None => self.grow(m, index + 1)?,
            }
        }
    }

    #[cold]
    #[inline(never)]
    fn grow<K>(&self, m: &'m Mutator<K>, len: usize) -> Result<(), Full> {
        let leaf = |len, old: &[Field<V>]| {
            let field = |at| old.get(at).map_or_else(Field::vacant, Field::duplicate);
            Part::<(V,)>::leaf(m, len, field).map(|(part, _)| part)
        };
        let (old, parts) = match self.root.node() {
            Node::Leaf(old) if len <= LONGEST_LEAF => {
                let capacity = len.next_multiple_of(2).max(2 * old.len()).clamp(FIRST_CAPACITY, LONGEST_LEAF);
                self.root.slice.copy_from(m, &leaf(capacity, old)?.slice);
                return Ok(());
            }
            Node::Leaf(old) => (old, &[][..]),
            Node::Branch(parts) => (&[][..], parts),
        };
        Part::<(V,)>::check_size(m, len, |_| Field::vacant())?;
        // Everything is allocated before anything changes.
        let (had, wanted) = (Node::Branch(parts).capacity() / LONGEST_LEAF, len.div_ceil(LONGEST_LEAF));
        let new = (had..wanted).map(|at| leaf(LONGEST_LEAF, if at == 0 { old } else { &[] }));
        let new = new.collect::<Result<Vec<_>, _>>()?;
        if let Some(vacant) = parts.get(had..wanted) {
            vacant.iter().zip(&new).for_each(|(part, leaf)| part.assign(m, leaf));
        } else {
            let mut leaves = parts[..had].iter().chain(&new).map(|part| part.slice.get());
            let part = |_| Ok(Part::<(V,)>::holding(leaves.next().flatten()));
            self.root.slice.copy_from(m, &Part::branch(m, wanted.max(2 * had) | 1, part)?.slice);
        }
        Ok(())
    }
}

#[cold]
#[track_caller]
fn out_of_bounds(index: usize, len: usize) -> ! {
    panic!("index out of bounds: the len is {len} but the index is {index}")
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
