//! The one lock, which guards everything that is not on a fast path.
//!
//! It is reentrant, because single-threaded programs call the collector from its own callbacks. It is
//! static, because programs take it before the heap exists.

use std::marker::PhantomData;

use gleaner_core::fatal;
use gleaner_core::os;
use gleaner_core::sync::Ordering::{Acquire, Relaxed, Release};
use gleaner_core::sync::{AtomicU32, AtomicUsize, Padded, spin_loop};

const FREE: u32 = 0;
const HELD: u32 = 1;
const AWAITED: u32 = 2;

/// A refill holds the lock for far less time than it takes to sleep and wake.
const SPINS: usize = 100;

struct Lock {
    state: AtomicU32,
    /// Relaxed, both: only the holder writes them, and a thread finds its own id only if it wrote it.
    owner: AtomicUsize,
    depth: AtomicUsize,
}

static LOCK: Padded<Lock> =
    Padded(Lock { state: AtomicU32::new(FREE), owner: AtomicUsize::new(0), depth: AtomicUsize::new(0) });

/// Holds the lock until dropped.
pub struct Guard(PhantomData<*const ()>);

/// Waits for the lock. While it is held no other thread collects.
pub fn lock() -> Guard {
    let me = os::thread_pointer().bits();
    if LOCK.owner.load(Relaxed) != me {
        if !try_to_take() {
            wait();
        }
        LOCK.owner.store(me, Relaxed);
    }
    LOCK.depth.store(LOCK.depth.load(Relaxed) + 1, Relaxed);
    Guard(PhantomData)
}

/// Acquire, here and in `wait`, pairs with the Release in `drop`.
fn try_to_take() -> bool {
    LOCK.state.compare_exchange(FREE, HELD, Acquire, Relaxed).is_ok()
}

#[cold]
fn wait() {
    for _ in 0..SPINS {
        if LOCK.state.load(Relaxed) == FREE && try_to_take() {
            return;
        }
        spin_loop();
    }
    while LOCK.state.swap(AWAITED, Acquire) != FREE {
        os::sleep_while(&LOCK.state, AWAITED, None);
    }
}

/// Makes up for a wake-up that a thread may have taken with it into a long suspension.
pub(crate) fn wake_waiters() {
    os::wake_all(&LOCK.state);
}

pub(crate) fn is_held_here() -> bool {
    LOCK.owner.load(Relaxed) == os::thread_pointer().bits()
}

impl Guard {
    /// Takes back a guard that was forgotten. Aborts if the calling thread does not hold the lock.
    ///
    /// # Safety
    /// If this thread holds the lock, it must have forgotten a guard that it has not taken back.
    pub unsafe fn recover() -> Self {
        if !is_held_here() {
            fatal::abort(format_args!("the allocation lock was released by a thread that does not hold it"));
        }
        Self(PhantomData)
    }

    /// Whether the thread already held the lock when it took this guard.
    pub(crate) fn is_nested(&self) -> bool {
        LOCK.depth.load(Relaxed) > 1
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        let depth = LOCK.depth.load(Relaxed) - 1;
        LOCK.depth.store(depth, Relaxed);
        if depth == 0 {
            LOCK.owner.store(0, Relaxed);
            if LOCK.state.swap(FREE, Release) == AWAITED {
                os::wake_one(&LOCK.state);
            }
        }
    }
}
