//! Locks that loom finds by address, with the standard library's interface.

#![allow(missing_docs)]

use std::ops::{Deref, DerefMut};
use std::rc::Rc;
use std::sync::LockResult;
use std::time::Duration;

use super::with_model;

#[derive(Debug, Default)]
pub struct Mutex<T>(std::sync::Mutex<T>);

/// The real lock is released first, since loom may switch threads when its own is released.
pub struct MutexGuard<'a, T> {
    real: std::sync::MutexGuard<'a, T>,
    modelled: Option<loom::sync::MutexGuard<'a, ()>>,
    mutex: &'a Mutex<T>,
}

impl<T> Mutex<T> {
    pub const fn new(value: T) -> Self {
        Self(std::sync::Mutex::new(value))
    }

    pub fn lock(&self) -> LockResult<MutexGuard<'_, T>> {
        let address = std::ptr::from_ref(self).addr();
        let lock = with_model(|model| Rc::as_ptr(model.mutexes.entry(address).or_default()));
        // SAFETY: the model keeps it until every modelled thread has finished.
        Ok(self.guard(lock.map(|lock| unsafe { &*lock }.lock().unwrap())))
    }

    pub fn get_mut(&mut self) -> LockResult<&mut T> {
        self.0.get_mut()
    }

    fn guard<'a>(&'a self, modelled: Option<loom::sync::MutexGuard<'a, ()>>) -> MutexGuard<'a, T> {
        MutexGuard { real: self.0.lock().unwrap(), modelled, mutex: self }
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;
    fn deref(&self) -> &T {
        &self.real
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.real
    }
}

/// The byte gives it an address of its own.
#[derive(Debug, Default)]
pub struct Condvar(#[expect(dead_code)] u8);

impl Condvar {
    fn modelled(&self) -> Option<Rc<loom::sync::Condvar>> {
        with_model(|model| Rc::clone(model.condvars.entry(std::ptr::from_ref(self).addr()).or_default()))
    }

    pub fn wait<'a, T>(&self, guard: MutexGuard<'a, T>) -> LockResult<MutexGuard<'a, T>> {
        let MutexGuard { real, modelled, mutex } = guard;
        drop(real);
        let (condvar, modelled) =
            self.modelled().zip(modelled).expect("only a modelled thread has others to wait for");
        Ok(mutex.guard(Some(condvar.wait(modelled).unwrap())))
    }

    /// It never times out, so a wake-up that only a timeout would make good shows as a deadlock.
    pub fn wait_timeout<'a, T>(
        &self,
        guard: MutexGuard<'a, T>,
        _: Duration,
    ) -> LockResult<(MutexGuard<'a, T>, ())> {
        Ok((self.wait(guard).unwrap_or_else(|error| error.into_inner()), ()))
    }

    pub fn notify_one(&self) {
        if let Some(condvar) = self.modelled() {
            condvar.notify_one();
        }
    }

    pub fn notify_all(&self) {
        if let Some(condvar) = self.modelled() {
            condvar.notify_all();
        }
    }
}
