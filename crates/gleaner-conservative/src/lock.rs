//! A reentrant lock, and the collector's.
//!
//! Locks are reentrant because programs call the collector from its own callbacks. The collector's is
//! static because programs take it before the heap exists.

use std::marker::PhantomData;

use gleaner_core::fatal;
use gleaner_core::os;
use gleaner_core::sync::Ordering::{Acquire, Relaxed, Release};
use gleaner_core::sync::{AtomicU32, AtomicUsize, Padded, spin_loop};

const FREE: u32 = 0;
const HELD: u32 = 1;
const AWAITED: u32 = 2;

/// A refill holds its lock for far less time than it takes to sleep and wake.
const SPINS: usize = 100;

pub(crate) static COLLECTOR: Padded<Lock> = Padded(Lock::new());

pub(crate) struct Lock {
    state: AtomicU32,
    /// Relaxed, both: only the holder writes them, and a thread finds its own id only if it wrote it.
    owner: AtomicUsize,
    depth: AtomicUsize,
}

/// Holds a lock until dropped.
pub(crate) struct Held<'a>(&'a Lock, PhantomData<*const ()>);

impl Lock {
    pub(crate) const fn new() -> Self {
        Self { state: AtomicU32::new(FREE), owner: AtomicUsize::new(0), depth: AtomicUsize::new(0) }
    }

    #[inline]
    pub(crate) fn acquire(&self) -> Held<'_> {
        let me = os::thread_pointer().bits();
        if self.owner.load(Relaxed) != me {
            if !self.try_to_take() {
                self.wait();
            }
            self.owner.store(me, Relaxed);
        }
        self.depth.store(self.depth.load(Relaxed) + 1, Relaxed);
        Held(self, PhantomData)
    }

    /// The lock, unless another thread has it.
    pub(crate) fn try_acquire(&self) -> Option<Held<'_>> {
        (self.is_held_here() || self.try_to_take()).then(|| {
            self.owner.store(os::thread_pointer().bits(), Relaxed);
            self.acquire()
        })
    }

    /// Acquire, here and in `wait`, pairs with the Release in `drop`.
    #[inline]
    fn try_to_take(&self) -> bool {
        self.state.compare_exchange(FREE, HELD, Acquire, Relaxed).is_ok()
    }

    #[cold]
    fn wait(&self) {
        for _ in 0..SPINS {
            if self.state.load(Relaxed) == FREE && self.try_to_take() {
                return;
            }
            spin_loop();
        }
        let _errno = os::SavedErrno::new();
        while self.state.swap(AWAITED, Acquire) != FREE {
            os::sleep_while(&self.state, AWAITED, None);
        }
    }

    /// Makes up for a wake-up that a thread may have taken with it when it was stopped.
    pub(crate) fn wake_waiters(&self) {
        os::wake_all(&self.state);
    }

    #[inline]
    pub(crate) fn is_held_here(&self) -> bool {
        self.owner.load(Relaxed) == os::thread_pointer().bits()
    }

    /// Takes back a hold that was forgotten. Aborts if the calling thread does not hold the lock.
    ///
    /// # Safety
    /// If this thread holds the lock, it must have forgotten a hold that it has not taken back.
    pub(crate) unsafe fn recover(&self) -> Held<'_> {
        if !self.is_held_here() {
            fatal::abort(format_args!("the allocation lock was released by a thread that does not hold it"));
        }
        Held(self, PhantomData)
    }
}

impl Drop for Held<'_> {
    #[inline]
    fn drop(&mut self) {
        let lock = self.0;
        let depth = lock.depth.load(Relaxed) - 1;
        lock.depth.store(depth, Relaxed);
        if depth == 0 {
            lock.owner.store(0, Relaxed);
            if lock.state.swap(FREE, Release) == AWAITED {
                os::wake_one(&lock.state);
            }
        }
    }
}

/// Holds the collector's lock until dropped.
pub struct Guard(Held<'static>);

/// Waits for the collector's lock. While it is held no other thread collects.
#[inline]
pub fn lock() -> Guard {
    Guard(COLLECTOR.acquire())
}

impl Guard {
    /// The collector's lock, unless another thread has it.
    pub(crate) fn if_free() -> Option<Self> {
        COLLECTOR.try_acquire().map(Self)
    }

    /// Takes back a guard that was forgotten. Aborts if the calling thread does not hold the lock.
    ///
    /// # Safety
    /// If this thread holds the lock, it must have forgotten a guard that it has not taken back.
    pub unsafe fn recover() -> Self {
        // SAFETY: a guard is a hold of this lock, and the caller forgot one.
        Self(unsafe { COLLECTOR.recover() })
    }

    /// Whether the thread already held the lock when it took this guard.
    pub(crate) fn is_nested(&self) -> bool {
        self.0.0.depth.load(Relaxed) > 1
    }
}

/// A value that the collector's lock guards.
#[derive(Default)]
pub struct UnderLock<T>(T);

// SAFETY: `get` lends the value only while a guard lasts, and one thread at a time has guards.
unsafe impl<T: Send> Sync for UnderLock<T> {}

impl<T> UnderLock<T> {
    /// Puts `value` under the lock.
    pub const fn new(value: T) -> Self {
        Self(value)
    }

    /// The value.
    #[inline]
    pub fn get<'a>(&'a self, _: &'a Guard) -> &'a T {
        &self.0
    }
}
