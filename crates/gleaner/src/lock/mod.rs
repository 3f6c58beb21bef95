//! Objects whose contents change freely, through a guard.
//!
//! A write guard lends out `&mut T`, so the program can add, remove and move references with no barrier on each store.
//! Instead, taking the guard *logs* the object that holds the lock. If marking is under way, the object is traced
//! before the write begins, which preserves the marker's snapshot. The next pause then scans the whole object again.
//!
//! Invariant: an object is never traced while a write guard for it exists. A guard borrows the mutator, so it cannot
//! last into a pause, and the concurrent marker has finished with an object once it is logged.
//!
//! Logging needs the object's address, which a `&Lock` does not give. That is why `read` and `write` are methods of
//! `Gc` and [`Interior`]. A barrier for each slot, as a `Field` has, would make pauses shorter, but it cannot work for
//! a standard container, whose slots are outside the heap and move when it grows.
//!
//! `state` decides who holds the lock, `guards` lends out the contents, and `count` tracks the memory that they own.

mod count;
mod guards;
mod state;

use std::cell::UnsafeCell;
use std::fmt;

use count::Count;
pub use guards::{ReadGuard, WriteGuard};
use state::{HolderId, State};

use crate::trace::{Meter, Occasion, Shape, Trace, Tracer, misuse};
use crate::{Gc, Interior, Mutator, Sharing, running};

/// Lets a whole object be changed, standard containers included: allocate a `Lock<T>` and call
/// [`read`](Gc::read) or [`write`](Gc::write) on its `Gc`. If the lock is a field of an object, call them on its
/// [`Interior`].
///
/// In a [`Single`](crate::Single) heap it is like a `RefCell`, and in a [`Shared`](crate::Shared) one like
/// a spinning `RwLock` with no poisoning, where new readers let a waiting writer go first. A guard cannot be held
/// across a safepoint, and one that is forgotten leaves the lock taken.
///
/// After a write the next pause scans the whole object, at 1 to 3 ns for each reference. In a
/// [`GcVec`](crate::GcVec) or [`GcMap`](crate::GcMap) it visits only what was written.
#[derive(Default)]
pub struct Lock<T> {
    state: State,
    count: Count,
    value: UnsafeCell<T>,
}

// SAFETY: threads share a lock only in a `Shared` heap, where it excludes as a `RwLock` does.
unsafe impl<T: Send + Sync> Sync for Lock<T> {}

impl<T> Lock<T> {
    /// A lock that no one holds.
    #[inline]
    pub const fn new(value: T) -> Self {
        Self { state: State::new(), count: Count::new(), value: UnsafeCell::new(value) }
    }
}

impl<T> fmt::Debug for Lock<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lock").finish_non_exhaustive()
    }
}

#[inline(always)]
fn holder_of<K: Sharing>(m: &Mutator<K>) -> HolderId {
    if K::IS_SHARED { HolderId::of(m.attachment().thread) } else { HolderId::UNSHARED }
}

/// The id of the running mutator, for callers that do not have it at hand.
#[inline(always)]
fn running_holder() -> HolderId {
    // The hint keeps the atomic paths out of the way in a heap of one thread, where a borrow is a few instructions.
    #[cold]
    fn shared(thread: u64) -> HolderId {
        HolderId::of(thread)
    }
    match running::thread() {
        0 => HolderId::UNSHARED,
        thread => shared(thread),
    }
}

impl<'m, T: Trace<'m>> Interior<'m, Lock<T>> {
    #[inline(always)]
    #[track_caller]
    fn read_as(self, holder: HolderId) -> ReadGuard<'m, T> {
        self.state.read(holder);
        // SAFETY: `read` returns only once `holder` has the lock for reading.
        unsafe { ReadGuard::new(Self::get(self), holder) }
    }

    #[inline(always)]
    fn try_read_as(self, holder: HolderId) -> Option<ReadGuard<'m, T>> {
        // SAFETY: the closure runs only if `try_read` has taken the lock for `holder`.
        self.state.try_read(holder).then(|| unsafe { ReadGuard::new(Self::get(self), holder) })
    }

    /// # Safety
    /// `m`'s thread has just taken the lock for writing.
    #[inline(always)]
    unsafe fn begin_write<K: Sharing>(self, m: &Mutator<K>) -> WriteGuard<'m, T> {
        // SAFETY: the owner is live, and logging may trace it because this lock's contents are not lent out yet. If
        // another lock in the owner is being written, the owner is logged already and is not traced again. The guard
        // cannot outlast the next safepoint. The thread has only one running mutator, so `m` is the one that `'m`
        // borrows.
        unsafe {
            if !T::SHAPE.is_leaf() {
                m.raw.log_object(Gc::raw(self.owner));
            }
            WriteGuard::new(Self::get(self), holder_of(m), &*std::ptr::from_ref(&m.raw))
        }
    }
}

/// Defines the methods of a lock, both for one that is a whole object and for one that is part of an object.
macro_rules! access {
    ($reference:ident) => {
        impl<'m, T: Trace<'m>> $reference<'m, Lock<T>> {
            /// Borrows the contents, waiting for any other thread that is writing.
            ///
            /// # Panics
            /// If this thread is writing.
            #[inline]
            #[track_caller]
            pub fn read<K: Sharing>(self, m: &Mutator<K>) -> ReadGuard<'m, T> {
                Interior::from(self).read_as(holder_of(m))
            }

            /// [`read`](Self::read), unless any thread is writing.
            #[inline]
            pub fn try_read<K: Sharing>(self, m: &Mutator<K>) -> Option<ReadGuard<'m, T>> {
                Interior::from(self).try_read_as(holder_of(m))
            }

            /// [`read`](Self::read) for code that is given no mutator, such as `Display` or `Iterator`. It costs
            /// a look at a thread-local variable.
            #[inline]
            #[track_caller]
            pub fn borrow(self) -> ReadGuard<'m, T> {
                Interior::from(self).read_as(running_holder())
            }

            /// [`borrow`](Self::borrow), unless any thread is writing.
            #[inline]
            pub fn try_borrow(self) -> Option<ReadGuard<'m, T>> {
                Interior::from(self).try_read_as(running_holder())
            }

            /// Borrows the contents to change them, waiting for any other thread that holds the lock.
            ///
            /// # Panics
            /// If this thread is reading or writing.
            #[inline]
            #[track_caller]
            pub fn write<K: Sharing>(self, m: &Mutator<K>) -> WriteGuard<'m, T> {
                self.state.write(holder_of(m));
                // SAFETY: `write` returns only once this thread has the lock for writing.
                unsafe { Interior::from(self).begin_write(m) }
            }

            /// [`write`](Self::write), unless any thread holds the lock.
            #[inline]
            pub fn try_write<K: Sharing>(self, m: &Mutator<K>) -> Option<WriteGuard<'m, T>> {
                // SAFETY: the closure runs only if `try_write` has taken the lock for this thread.
                self.state.try_write(holder_of(m)).then(|| unsafe { Interior::from(self).begin_write(m) })
            }
        }
    };
}

access!(Gc);
access!(Interior);

// SAFETY: contents with references make the object logged, so it is never traced while it is written.
// Contents without any are not touched.
unsafe impl<'m, T: Trace<'m>> Trace<'m> for Lock<T> {
    type At<'a> = Lock<T::At<'a>>;
    const BRANDED: bool = T::BRANDED;
    const SHAPE: Shape = if T::SHAPE.is_leaf() { Shape::LEAF } else { Shape::LOGGED };
    const MISUSE: Option<&'static str> =
        if T::SHAPE.has_field { Some(misuse::FIELD_IN_LOCK) } else { T::MISUSE };

    #[inline]
    fn trace(this: &Self, tracer: &mut Tracer<'_, '_>) {
        if !Self::SHAPE.is_leaf() {
            // SAFETY: whoever traces a logged object has claimed it, which keeps writers waiting.
            T::trace(unsafe { &*this.value.get() }, tracer);
        }
    }

    #[inline]
    fn update(this: &mut Self, tracer: &mut Tracer<'_, '_>) {
        const { assert!(!T::SHAPE.has_field, "{}", misuse::FIELD_IN_LOCK) };
        if !Self::SHAPE.is_leaf() {
            T::update(this.value.get_mut(), tracer);
        }
    }

    #[inline]
    fn measure(this: &Self, meter: &mut Meter) {
        // SAFETY: the lock is in an object that is not yet shared, or in the contents of a lock whose writer has
        // finished with them.
        let contents = || unsafe { &*this.value.get() };
        match meter.occasion {
            Occasion::Allocation => {
                meter.add(this.count.begin(Meter::total(Occasion::Write, |meter| meter.visit(contents()))));
            }
            Occasion::Write => {
                this.count.forget();
                meter.visit(contents());
            }
            Occasion::Destruction => meter.add(this.count.get()),
        }
    }
}
