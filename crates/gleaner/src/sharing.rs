//! The three kinds of heap. The kind decides which threads may use a heap, and so which types it may hold.

use std::cell::Cell;
use std::marker::PhantomData;

/// Marks a heap that stays on one thread and may hold anything. Its collector still works in parallel.
pub struct Single(PhantomData<*const ()>);

/// Marks a heap that one thread at a time may use, and whose objects are `Send`. It can be handed to
/// another thread, but not cloned or shared.
pub struct Movable(PhantomData<Cell<()>>);

/// Marks a heap that any number of threads may attach to, and whose objects are `Send` and `Sync`.
pub struct Shared(());

mod sealed {
    pub trait Sealed {
        const IS_SHARED: bool;
    }

    pub trait Admits<T> {}
}

/// [`Single`], [`Movable`] or [`Shared`].
pub trait Sharing: sealed::Sealed + 'static {}

impl<K: sealed::Sealed + 'static> Sharing for K {}

impl sealed::Sealed for Single {
    const IS_SHARED: bool = false;
}

impl sealed::Sealed for Movable {
    const IS_SHARED: bool = false;
}

impl sealed::Sealed for Shared {
    const IS_SHARED: bool = true;
}

/// Says that a heap of this kind may hold a `T`: any type if it is [`Single`], those that are `Send` if it
/// is [`Movable`], and those that are `Send` and `Sync` if it is [`Shared`].
pub trait Admits<T>: Sharing + sealed::Admits<T> {}

impl<T, K: Sharing + sealed::Admits<T>> Admits<T> for K {}
impl<T> sealed::Admits<T> for Single {}
impl<T: Send> sealed::Admits<T> for Movable {}
impl<T: Send + Sync> sealed::Admits<T> for Shared {}
