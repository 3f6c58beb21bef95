//! Cheap roots for single values.
//!
//! A [`Handle`] points to an entry in a slab that its attachment has to itself. The entry holds one packed value, which
//! pauses update. Making a handle takes an entry off a free list, and dropping it puts the entry back, so neither needs
//! the `malloc` and the lock of a `Root`. A stack of handle scopes would be as cheap, but its handles could not be
//! returned, stored or dropped in any order, as ordinary Rust values are.
//!
//! Invariant: an entry is read and written only through the running mutator of the attachment that made it, which `get`
//! and `set` check. So no access overlaps a pause.

use std::cell::Cell;
use std::fmt;
use std::marker::PhantomData;
use std::ptr::NonNull;

use crate::Mutator;
use crate::handle_slab::{Entry, link_for};
use crate::pack::Pack;
use crate::trace::{At, Trace};

/// Keeps one [packed](trait@Pack) value alive, and up to date, across safepoints.
///
/// `S` is the value's type with `'static` for its brand. Making and dropping one takes a few instructions,
/// so a recursive interpreter can pass its values in handles and poll at any depth. It works only with
/// the attachment that made it, but may be dropped at any time.
pub struct Handle<S> {
    entry: NonNull<Entry>,
    value: PhantomData<Cell<S>>,
}

impl<K> Mutator<K> {
    /// Puts `value` in a new handle.
    #[inline]
    pub fn handle<'m, V: Trace<'m> + Pack>(&'m self, value: V) -> Handle<V::At<'static>> {
        let (slab, refers) = (self.attachment().handles, V::ENCODING.refers);
        let packed = value.pack();
        // SAFETY: the slab outlives the mutator, which is running.
        unsafe {
            let entry = slab.as_ref().take(link_for(slab, refers));
            slab.as_ref().write(entry, packed, refers);
            Handle { entry, value: PhantomData }
        }
    }
}

impl<S: Trace<'static>> Handle<S> {
    /// The value.
    ///
    /// # Panics
    /// If the handle is of another attachment.
    #[inline]
    #[track_caller]
    pub fn get<'m, K>(&self, m: &'m Mutator<K>) -> At<'m, S>
    where
        At<'m, S>: Pack,
    {
        let entry = self.entry::<At<'m, S>, K>(m);
        // SAFETY: no pause is running, and the last one brought the word up to date.
        unsafe { Pack::unpack(entry.read()) }
    }

    /// Replaces the value.
    ///
    /// # Panics
    /// If the handle is of another attachment.
    #[inline]
    #[track_caller]
    pub fn set<'m, K>(&self, m: &'m Mutator<K>, value: At<'m, S>)
    where
        At<'m, S>: Pack,
    {
        self.entry::<At<'m, S>, K>(m);
        let refers = <At<'m, S>>::ENCODING.refers;
        // SAFETY: the entry was just found to be of this running mutator's slab.
        unsafe { m.attachment().handles.as_ref().write(self.entry, value.pack(), refers) }
    }

    #[inline(always)]
    #[track_caller]
    fn entry<V: Pack, K>(&self, m: &Mutator<K>) -> &Entry {
        // SAFETY: a slab lives as long as any of its handles. That also makes the test below sound, since no other slab
        // can have taken its address.
        let entry = unsafe { self.entry.as_ref() };
        assert!(
            entry.link() == link_for(m.attachment().handles, V::ENCODING.refers),
            "this handle belongs to another attachment: use a `Root` to keep a value from one to the next"
        );
        entry
    }
}

impl<S> Drop for Handle<S> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the entry is this handle's, and the handle is on the slab's thread, not being `Send`.
        unsafe { Entry::release(self.entry) }
    }
}

impl<S> fmt::Debug for Handle<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").finish_non_exhaustive()
    }
}
