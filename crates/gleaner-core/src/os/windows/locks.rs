//! The standard library's mutex and condition variable, rebuilt on our own way of [sleeping](super::futex).
//!
//! They have its signatures, but are never poisoned.

use std::cell::UnsafeCell;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::LockResult;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use super::futex::{sleep_while, wake_all, wake_one};

const FREE: u32 = 0;
const HELD: u32 = 1;
const AWAITED: u32 = 2;

/// Most holders let go sooner than a sleeper would wake.
const SPINS: usize = 200;

#[derive(Default)]
pub(crate) struct Mutex<T> {
    /// Each Acquire of it pairs with the Release of the guard that came before.
    state: AtomicU32,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only through a guard, and one thread at a time has that.
unsafe impl<T: Send> Sync for Mutex<T> {}
impl<T> std::panic::UnwindSafe for Mutex<T> {}
impl<T> std::panic::RefUnwindSafe for Mutex<T> {}

/// Holds a mutex until dropped.
#[must_use = "the mutex is released at once"]
pub struct MutexGuard<'a, T>(&'a Mutex<T>, PhantomData<std::sync::MutexGuard<'a, T>>);

impl<T> Mutex<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self { state: AtomicU32::new(FREE), value: UnsafeCell::new(value) }
    }

    pub(crate) fn lock(&self) -> LockResult<MutexGuard<'_, T>> {
        if self.state.compare_exchange(FREE, HELD, Acquire, Relaxed).is_err() {
            wait_and_take(&self.state);
        }
        Ok(MutexGuard(self, PhantomData))
    }

    pub(crate) fn get_mut(&mut self) -> LockResult<&mut T> {
        Ok(self.value.get_mut())
    }
}

#[cold]
fn wait_and_take(state: &AtomicU32) {
    for _ in 0..SPINS {
        if state.load(Relaxed) == FREE && state.compare_exchange(FREE, HELD, Acquire, Relaxed).is_ok() {
            return;
        }
        std::hint::spin_loop();
    }
    while state.swap(AWAITED, Acquire) != FREE {
        sleep_while(state, AWAITED, None);
    }
}

impl<T> fmt::Debug for Mutex<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mutex").finish_non_exhaustive()
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;
    fn deref(&self) -> &T {
        // SAFETY: the guard holds the mutex, so no other thread reaches the value.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the guard holds the mutex, and is itself borrowed exclusively.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for MutexGuard<'_, T> {
    fn drop(&mut self) {
        if self.0.state.swap(FREE, Release) == AWAITED {
            wake_one(&self.0.state);
        }
    }
}

/// It counts notifications. Relaxed: the mutex orders what they are about, and a waiter reads the count under it.
#[derive(Debug, Default)]
pub(crate) struct Condvar(AtomicU32);

impl Condvar {
    pub(crate) fn wait<'a, T>(&self, guard: MutexGuard<'a, T>) -> LockResult<MutexGuard<'a, T>> {
        self.sleep(guard, None).lock()
    }

    pub(crate) fn wait_timeout<'a, T>(
        &self,
        guard: MutexGuard<'a, T>,
        limit: Duration,
    ) -> LockResult<(MutexGuard<'a, T>,)> {
        Ok((self.sleep(guard, Some(limit)).lock().unwrap_or_else(|never| never.into_inner()),))
    }

    fn sleep<'a, T>(&self, guard: MutexGuard<'a, T>, limit: Option<Duration>) -> &'a Mutex<T> {
        let (mutex, seen) = (guard.0, self.0.load(Relaxed));
        drop(guard);
        sleep_while(&self.0, seen, limit);
        mutex
    }

    pub(crate) fn notify_one(&self) {
        self.0.fetch_add(1, Relaxed);
        wake_one(&self.0);
    }

    pub(crate) fn notify_all(&self) {
        self.0.fetch_add(1, Relaxed);
        wake_all(&self.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_that_take_turns_lose_no_wake_and_no_update() {
        const THREADS: usize = 6;
        let (count, changed) = (Mutex::new(0), Condvar::default());
        let take_turns = |own| {
            for _ in 0..500 {
                let mut count = count.lock().unwrap();
                while *count % THREADS != own {
                    count = changed.wait(count).unwrap();
                }
                *count += 1;
                changed.notify_all();
            }
        };
        std::thread::scope(|scope| (0..THREADS).for_each(|own| _ = scope.spawn(move || take_turns(own))));
        assert_eq!(*count.lock().unwrap(), 500 * THREADS);
    }
}
