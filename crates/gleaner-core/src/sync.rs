//! Every atomic and lock that the collectors use, in one place so that a model checker can replace them.
//!
//! Locks ignore poisoning: a panic in collector code aborts, so no lock guards a half-made change.

use std::ops::{Deref, DerefMut};
pub use std::sync::Arc;
use std::sync::PoisonError;
use std::time::{Duration, Instant};

pub use base::MutexGuard;

pub use crate::atomic::{
    AtomicBool, AtomicU8, AtomicU32, AtomicU64, AtomicUsize, Ordering, fence, spin_loop, yield_now,
};
#[cfg(loom)]
pub use crate::model;
#[cfg(loom)]
use crate::model as base;
#[cfg(not(loom))]
use crate::os::locks as base;

/// How often to spin before sleeping. A model checker gets one turn, since more would add no new interleaving.
pub const fn spins(count: usize) -> usize {
    if cfg!(loom) { 1 } else { count }
}

/// The turns of a busy wait that is to last for `limit`. A model checker, which has no time, gets one.
pub(crate) fn turns_within(limit: Duration) -> impl Iterator<Item = usize> {
    let began = Instant::now();
    (0..spins(usize::MAX)).take_while(move |&turn| turn == 0 || began.elapsed() < limit)
}

/// A mutex that never allocates and is never poisoned.
#[derive(Debug, Default)]
pub struct Mutex<T>(base::Mutex<T>);

impl<T> Mutex<T> {
    /// An unlocked mutex.
    pub const fn new(value: T) -> Self {
        Self(base::Mutex::new(value))
    }

    /// Waits for the lock.
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The value, when nobody else can hold the lock.
    pub fn get_mut(&mut self) -> &mut T {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The condition variable for [`Mutex`]. Waits may end early, so callers loop.
#[derive(Debug, Default)]
pub struct Condvar(base::Condvar);

impl Condvar {
    /// Unlocks, sleeps until notified and locks again.
    pub fn wait<'a, T>(&self, guard: MutexGuard<'a, T>) -> MutexGuard<'a, T> {
        self.0.wait(guard).unwrap_or_else(PoisonError::into_inner)
    }

    /// Like [`wait`](Self::wait), for at most `limit`.
    pub fn wait_for<'a, T>(&self, guard: MutexGuard<'a, T>, limit: Duration) -> MutexGuard<'a, T> {
        self.0.wait_timeout(guard, limit).unwrap_or_else(PoisonError::into_inner).0
    }

    /// Wakes one sleeper.
    pub fn notify_one(&self) {
        self.0.notify_one();
    }

    /// Wakes every sleeper.
    pub fn notify_all(&self) {
        self.0.notify_all();
    }
}

/// A value on cache lines of its own. Two lines, because CPUs fetch them in pairs.
#[derive(Debug, Default)]
#[repr(align(128))]
pub struct Padded<T>(pub T);

impl<T> Deref for Padded<T> {
    type Target = T;
    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for Padded<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}
