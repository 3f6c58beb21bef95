//! Access to the contents of a lock, for as long as it is held.

use std::fmt;
use std::marker::PhantomData;
use std::mem::needs_drop;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use super::Lock;
use super::count::Count;
use super::state::{HolderId, State};
use crate::Trace;
use crate::runtime::RawMutator;

/// Shared access to the contents of a [`Lock`], or to a part of them.
#[must_use]
pub struct ReadGuard<'m, T: ?Sized> {
    /// A reference would have to stay valid throughout the guard's drop, which lets a writer in. So this is a pointer.
    value: NonNull<T>,
    hold: ReadHold<'m>,
}

struct ReadHold<'m>(&'m State, HolderId);

impl Drop for ReadHold<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.end_read(self.1);
    }
}

impl<'m, T> ReadGuard<'m, T> {
    /// # Safety
    /// `holder` has just taken `lock` for reading.
    #[inline(always)]
    pub(super) unsafe fn new(lock: &'m Lock<T>, holder: HolderId) -> Self {
        Self { value: NonNull::from(&lock.value).cast(), hold: ReadHold(&lock.state, holder) }
    }
}

impl<'m, T: ?Sized> ReadGuard<'m, T> {
    /// A guard for the part that `part` picks.
    #[inline]
    pub fn map<U: ?Sized + 'm>(this: Self, part: impl FnOnce(&T) -> &U) -> ReadGuard<'m, U> {
        ReadGuard { value: part(&this).into(), hold: this.hold }
    }

    /// Like [`map`](Self::map), but gives this guard back if `part` returns `None`.
    #[inline]
    pub fn filter_map<U: ?Sized + 'm>(
        this: Self,
        part: impl FnOnce(&T) -> Option<&U>,
    ) -> Result<ReadGuard<'m, U>, Self> {
        match part(&this).map(NonNull::from) {
            Some(value) => Ok(ReadGuard { value, hold: this.hold }),
            None => Err(this),
        }
    }
}

impl<T: ?Sized> Deref for ReadGuard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the guard keeps writers out, and its brand keeps the object in place.
        unsafe { self.value.as_ref() }
    }
}

/// Unique access to the contents of a [`Lock`], or to a part of them.
#[must_use]
pub struct WriteGuard<'m, T: ?Sized> {
    value: NonNull<T>,
    hold: WriteHold<'m>,
    unique: PhantomData<&'m mut T>,
}

struct WriteHold<'m> {
    state: &'m State,
    holder: HolderId,
    count: &'m Count,
    mutator: &'m RawMutator,
    /// All of the contents, and the function that counts what they own, if they can own anything.
    contents: NonNull<()>,
    recount: Option<unsafe fn(&Count, &RawMutator, NonNull<()>)>,
}

impl Drop for WriteHold<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(recount) = self.recount {
            // SAFETY: the function is for the type of the contents. The lock is still held, and the guard that lent
            // them out has gone.
            unsafe { recount(self.count, self.mutator, self.contents) };
        }
        self.state.end_write(self.holder);
    }
}

impl<'m, T: Trace<'m>> WriteGuard<'m, T> {
    /// # Safety
    /// `holder` has just taken `lock` for writing, and the lock's object is logged if the contents can hold references.
    #[inline(always)]
    pub(super) unsafe fn new(lock: &'m Lock<T>, holder: HolderId, mutator: &'m RawMutator) -> Self {
        #[inline]
        unsafe fn recount<'m, T: Trace<'m>>(count: &Count, m: &RawMutator, contents: NonNull<()>) {
            // SAFETY: only `WriteHold::drop` calls this, with the `T` of the lock that it still holds.
            count.update(m, unsafe { contents.cast::<T>().as_ref() });
        }
        let (Lock { state, count, .. }, value) = (lock, NonNull::from(&lock.value).cast::<T>());
        let recount = needs_drop::<T>().then_some(recount::<T> as _);
        let hold = WriteHold { state, holder, count, mutator, contents: value.cast(), recount };
        Self { value, hold, unique: PhantomData }
    }
}

impl<'m, T: ?Sized> WriteGuard<'m, T> {
    /// A guard for the part that `part` picks.
    #[inline]
    pub fn map<U: ?Sized>(mut this: Self, part: impl FnOnce(&mut T) -> &mut U) -> WriteGuard<'m, U> {
        WriteGuard { value: part(&mut this).into(), hold: this.hold, unique: PhantomData }
    }

    /// Like [`map`](Self::map), but gives this guard back if `part` returns `None`.
    #[inline]
    pub fn filter_map<U: ?Sized>(
        mut this: Self,
        part: impl FnOnce(&mut T) -> Option<&mut U>,
    ) -> Result<WriteGuard<'m, U>, Self> {
        match part(&mut this).map(NonNull::from) {
            Some(value) => Ok(WriteGuard { value, hold: this.hold, unique: PhantomData }),
            None => Err(this),
        }
    }
}

impl<T: ?Sized> Deref for WriteGuard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the guard keeps everyone else out, and its brand keeps the object in place.
        unsafe { self.value.as_ref() }
    }
}

impl<T: ?Sized> DerefMut for WriteGuard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the guard keeps everyone else out, and the object is logged, so the marker has finished with it.
        unsafe { self.value.as_mut() }
    }
}

impl<T: ?Sized + fmt::Debug> fmt::Debug for ReadGuard<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::fmt(self, f)
    }
}

impl<T: ?Sized + fmt::Debug> fmt::Debug for WriteGuard<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::fmt(self, f)
    }
}
