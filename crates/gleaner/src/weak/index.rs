//! The precise heap's weak table, with this crate's weak references or ephemerons for entries.

use std::marker::PhantomData;

use gleaner_precise::{Object as RawObject, WeakIndex};

use super::{Ephemeron, Weak};
use crate::pack::Packed;
use crate::runtime::SafeRuntime;
use crate::seqlock::SeqLock;
use crate::trace::{Shape, Tracer};
use crate::{Erased, Field, Full, Gc, Mutator, Pack, Trace};

/// # Safety
/// The type packs as the address of an object whose first slot is weak.
pub(super) unsafe trait Entry: Pack {}

// SAFETY: a `Weak` packs as the address of its cell, whose only slot is weak.
unsafe impl<T: ?Sized> Entry for Weak<'_, T> {}
// SAFETY: an `Ephemeron` packs as the address of its cell, whose first slot is the weak key.
unsafe impl<K: ?Sized, V> Entry for Ephemeron<'_, K, V> {}

/// A set of `E`s, each filed under a hash. Threads may search it at any time, but change it only under its lock.
#[repr(C)]
pub(super) struct Index<'m, E> {
    /// Only `clear` and the precise heap's `WeakIndex` change it. Every entry that it leads to was added as an `E`.
    root: Field<Option<Gc<'m, Erased>>>,
    pub(super) lock: SeqLock,
    /// Invariant, like any cell.
    entries: PhantomData<fn(E) -> E>,
}

impl<'m, E: Entry> Index<'m, E> {
    #[inline]
    pub(super) fn new() -> Self {
        Self { root: Field::new(None), lock: SeqLock::new(), entries: PhantomData }
    }

    /// Calls `matches` on the entries with this hash, and returns its first result that is not `None`.
    #[inline]
    pub(super) fn find<S, T>(
        &self,
        m: &Mutator<S>,
        hash: u64,
        matches: impl Fn(E) -> Option<T>,
    ) -> Option<T> {
        // SAFETY: the view yields only current entries of this index, and `add` took each as an `E`.
        self.view(m).find(hash, |object| matches(unsafe { entry(object) }))
    }

    pub(super) fn remove<S, T>(
        &self,
        m: &Mutator<S>,
        hash: u64,
        matches: impl Fn(E) -> Option<T>,
    ) -> Option<T> {
        // SAFETY: the view yields only current entries of this index, and `add` took each as an `E`.
        self.view(m).remove(hash, |object| matches(unsafe { entry(object) }))
    }

    pub(super) fn add<S>(&self, m: &'m Mutator<S>, hash: u64, entry: E) -> Result<(), Full> {
        // SAFETY: an `Entry` packs as such a reference, and its brand keeps it current.
        unsafe { self.view(m).add(hash, entry.pack().word) }
    }

    /// The iterator reads the root at once, and so does not borrow the index.
    pub(super) fn iter<'s, S>(&self, m: &'s Mutator<S>) -> impl Iterator<Item = E> + use<'m, 's, E, S> {
        // SAFETY: `add` took each entry as an `E`, and the iterator borrows `m`, so no pause can make one stale.
        self.view(m).entries().map(|object| unsafe { entry(object) })
    }

    pub(super) fn clear<S>(&self, m: &Mutator<S>) {
        let _guard = self.lock.write_if_shared(m);
        self.root.set(m, None);
    }

    #[inline(always)]
    fn view<'s, S>(&self, m: &'s Mutator<S>) -> WeakIndex<'s, SafeRuntime> {
        // SAFETY: a field's word is a valid target for the write barrier, and this one holds zero or an untagged
        // address. No caller keeps the view. A thread has only one running mutator, so the index belongs to `m`'s heap.
        unsafe { WeakIndex::at(&m.raw, self.root.as_ptr()) }
    }
}

/// # Safety
/// `object` is current, and was added to an index as an `E`.
#[inline(always)]
unsafe fn entry<E: Entry>(object: RawObject) -> E {
    // SAFETY: an `Entry` packs as its address.
    unsafe { E::unpack(Packed::one(object.address() as u64)) }
}

// SAFETY: the root is the only slot, and `At` rebrands it and the entries.
unsafe impl<'m, E: Trace<'m>> Trace<'m> for Index<'m, E> {
    type At<'a> = Index<'a, E::At<'a>>;
    const BRANDED: bool = true;
    const SHAPE: Shape = Field::<Gc<'m, ()>>::SLOT;

    #[inline]
    fn trace(this: &Self, tracer: &mut Tracer<'_, '_>) {
        this.root.report(tracer);
    }

    #[inline]
    fn update(this: &mut Self, tracer: &mut Tracer<'_, '_>) {
        this.root.report(tracer);
    }
}
