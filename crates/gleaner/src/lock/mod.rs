//! Objects whose contents change freely, through a guard.
//!
//! The state is the sum of its holders' tickets, plus one for a writer. A ticket counts one holder in its
//! low bits and has a number for the thread above them, so a thread can tell that it alone holds the lock,
//! and panic where waiting would never end.

use std::cell::UnsafeCell;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::trace::{Shape, Trace, Tracer};
use crate::{Gc, Mutator, Sharing};

const WRITER: u64 = 1;
const HOLDER: u64 = 2;
const THREAD_SHIFT: u32 = 24;
const MOST_HOLDERS: u64 = (1 << THREAD_SHIFT) / HOLDER - 1;

/// Lets a whole object be changed, standard containers included: allocate a `Lock<T>` and call
/// [`read`](Gc::read) or [`write`](Gc::write) on its `Gc`.
///
/// In a [`Single`](crate::Single) heap it is like a `RefCell`, and in a [`Shared`](crate::Shared) one like
/// a spinning `RwLock` with no poisoning. A guard cannot be held across a safepoint, and one that is
/// forgotten leaves the lock taken.
///
/// After a write the next pause scans the whole object, at 1 to 3 ns for each reference. In a
/// [`GcVec`](crate::GcVec) or [`GcMap`](crate::GcMap) it visits only what was written.
#[derive(Default)]
pub struct Lock<T> {
    state: AtomicU64,
    value: UnsafeCell<T>,
}

// SAFETY: threads share a lock only in a `Shared` heap, where it excludes as a `RwLock` does.
unsafe impl<T: Send + Sync> Sync for Lock<T> {}

impl<T> Lock<T> {
    /// A lock that no one holds.
    #[inline]
    pub const fn new(value: T) -> Self {
        Self { state: AtomicU64::new(0), value: UnsafeCell::new(value) }
    }
}

impl<T> fmt::Debug for Lock<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lock").finish_non_exhaustive()
    }
}

impl<'m, T: Trace<'m>> Gc<'m, Lock<T>> {
    /// Borrows the contents, waiting for any other thread that is writing.
    ///
    /// # Panics
    /// If this thread is writing.
    #[inline]
    #[track_caller]
    pub fn read<K: Sharing>(self, m: &Mutator<K>) -> ReadGuard<'m, T> {
        loop {
            match self.try_read(m) {
                Some(guard) => return guard,
                None => wait(&self.state, Ticket::of(m)),
            }
        }
    }

    /// Borrows the contents to change them, waiting for any other thread that holds the lock.
    ///
    /// # Panics
    /// If this thread is reading or writing.
    #[inline]
    #[track_caller]
    pub fn write<K: Sharing>(self, m: &Mutator<K>) -> WriteGuard<'m, T> {
        loop {
            match self.try_write(m) {
                Some(guard) => return guard,
                None => wait(&self.state, Ticket::of(m)),
            }
        }
    }

    /// [`read`](Self::read), unless any thread is writing.
    #[inline]
    pub fn try_read<K: Sharing>(self, m: &Mutator<K>) -> Option<ReadGuard<'m, T>> {
        let (Lock { state, value }, ticket) = (Gc::get(self), Ticket::of(m));
        let admit = |state| {
            assert!(
                holders(state) < MOST_HOLDERS,
                "a `Lock` has too many readers: are guards being forgotten?"
            );
            (state & WRITER == 0).then(|| state.wrapping_add(ticket.bits))
        };
        ticket.acquire(state, admit).then(|| ReadGuard { value: pointer(value), state, ticket })
    }

    /// [`write`](Self::write), unless any thread holds the lock.
    #[inline]
    pub fn try_write<K: Sharing>(self, m: &Mutator<K>) -> Option<WriteGuard<'m, T>> {
        let (Lock { state, value }, ticket) = (Gc::get(self), Ticket::of(m));
        if !ticket.acquire(state, |state| (state == 0).then_some(ticket.bits | WRITER)) {
            return None;
        }
        if !T::SHAPE.is_leaf() {
            // SAFETY: the object is live, no unique reference to it exists yet, and the guard cannot
            // outlast the next safepoint.
            unsafe { m.raw.log_object(Gc::raw(self)) };
        }
        Some(WriteGuard { value: pointer(value), state, unique: PhantomData })
    }
}

#[inline(always)]
fn pointer<T>(cell: &UnsafeCell<T>) -> NonNull<T> {
    NonNull::from(cell).cast()
}

#[inline(always)]
fn holders(state: u64) -> u64 {
    (state / HOLDER) & MOST_HOLDERS
}

#[derive(Clone, Copy)]
struct Ticket {
    bits: u64,
    /// Whether other threads may want the lock, so that changes must be atomic.
    contended: bool,
}

impl Ticket {
    #[inline(always)]
    fn of<K: Sharing>(m: &Mutator<K>) -> Self {
        let thread = if K::IS_SHARED { m.attachment().thread } else { 0 };
        Self { bits: thread << THREAD_SHIFT | HOLDER, contended: K::IS_SHARED }
    }

    /// Changes the state if `admit` agrees.
    #[inline(always)]
    fn acquire(self, state: &AtomicU64, admit: impl Fn(u64) -> Option<u64>) -> bool {
        if self.contended {
            // Acquire pairs with the Release of the guard that was last dropped.
            state.fetch_update(Acquire, Relaxed, admit).is_ok()
        } else {
            admit(state.load(Relaxed)).map(|next| state.store(next, Relaxed)).is_some()
        }
    }
}

/// Waits a little, without a safepoint: the holder cannot reach one before it lets go.
#[cold]
#[inline(never)]
#[track_caller]
fn wait(state: &AtomicU64, ticket: Ticket) {
    let state = state.load(Relaxed);
    assert!(
        state == 0 || state & !WRITER != ticket.bits.wrapping_mul(holders(state)),
        "this thread already holds this `Lock`: drop its guard first, or use `try_read` or `try_write`"
    );
    std::thread::yield_now();
}

/// Shared access to the contents of a [`Lock`].
#[must_use]
pub struct ReadGuard<'m, T> {
    /// Not a reference, which would have to stay valid after the guard's drop has let a writer in.
    value: NonNull<T>,
    state: &'m AtomicU64,
    ticket: Ticket,
}

impl<T> Deref for ReadGuard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the guard keeps writers out, and its brand keeps the object in place.
        unsafe { self.value.as_ref() }
    }
}

impl<T> Drop for ReadGuard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.ticket.contended {
            self.state.fetch_sub(self.ticket.bits, Release);
        } else {
            self.state.store(self.state.load(Relaxed) - self.ticket.bits, Relaxed);
        }
    }
}

/// Unique access to the contents of a [`Lock`].
#[must_use]
pub struct WriteGuard<'m, T> {
    value: NonNull<T>,
    state: &'m AtomicU64,
    unique: PhantomData<&'m mut T>,
}

impl<T> Deref for WriteGuard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the guard keeps everyone else out, and its brand keeps the object in place.
        unsafe { self.value.as_ref() }
    }
}

impl<T> DerefMut for WriteGuard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as in `deref`. The object is logged, so the marker has finished with it.
        unsafe { self.value.as_mut() }
    }
}

impl<T> Drop for WriteGuard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.state.store(0, Release);
    }
}

// SAFETY: contents with references make the object logged, so it is never traced while it is written.
// Contents without any are not touched.
unsafe impl<'m, T: Trace<'m>> Trace<'m> for Lock<T> {
    type At<'a> = Lock<T::At<'a>>;
    const BRANDED: bool = T::BRANDED;
    const SHAPE: Shape = {
        assert!(
            !T::SHAPE.has_field,
            "a `Field`, `GcVec` or `GcMap` cannot sit inside a `Lock`, whose writer could move it: hold \
             the plain value, or a `Gc` to it"
        );
        if T::SHAPE.is_leaf() { Shape::LEAF } else { Shape::LOGGED }
    };

    #[inline]
    fn trace(this: &Self, tracer: &mut Tracer<'_, '_>) {
        if !Self::SHAPE.is_leaf() {
            // SAFETY: whoever traces a logged object has claimed it, which keeps writers waiting.
            T::trace(unsafe { &*this.value.get() }, tracer);
        }
    }

    #[inline]
    fn update(this: &mut Self, tracer: &mut Tracer<'_, '_>) {
        if !Self::SHAPE.is_leaf() {
            T::update(this.value.get_mut(), tracer);
        }
    }
}
