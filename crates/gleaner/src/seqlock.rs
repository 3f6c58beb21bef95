//! A sequence lock: writers take turns, and readers check afterwards that none was at work.
//!
//! It guards short stretches that run none of the user's code and reach no safepoint, so waiting is a spin.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

use crate::Mutator;

/// A reader takes the lock after this many tries, so that writers cannot starve it.
const MOST_TRIES: u32 = 8;

/// Odd while a writer holds it.
#[derive(Default)]
pub(crate) struct SeqLock(AtomicU64);

/// Holds the lock, and has the count that releases it.
pub(crate) struct Turn<'a>(&'a SeqLock, u64);

impl SeqLock {
    pub(crate) const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    /// Frees it, in a process that does not have the thread that may hold it.
    #[cfg(unix)]
    pub(crate) fn reset(&self) {
        self.0.store(0, Relaxed);
    }

    /// What `read`, which uses only atomics, gives at a time when nothing is being written.
    #[inline(always)]
    pub(crate) fn read<T>(&self, read: impl Fn() -> T) -> T {
        self.try_read(&read).unwrap_or_else(|| self.read_again(read))
    }

    #[inline(always)]
    fn try_read<T>(&self, read: impl Fn() -> T) -> Option<T> {
        // Acquire pairs with the Release that ended the last turn.
        let before = self.0.load(Acquire);
        let value = read();
        // Pairs with the fence in `try_write`: whoever read a store of a later turn sees that turn's count.
        fence(Acquire);
        (self.0.load(Relaxed) == before & !1).then_some(value)
    }

    #[cold]
    #[inline(never)]
    fn read_again<T>(&self, read: impl Fn() -> T) -> T {
        (0..MOST_TRIES).find_map(|_| self.try_read(&read)).unwrap_or_else(|| {
            let _turn = self.write();
            read()
        })
    }

    /// Waits for the lock.
    #[inline(never)]
    pub(crate) fn write(&self) -> Turn<'_> {
        self.write_after(|| ()).1
    }

    /// Waits for the lock if other threads may share `m`'s heap.
    #[inline(always)]
    pub(crate) fn write_if_shared<K>(&self, m: &Mutator<K>) -> Option<Turn<'_>> {
        m.attachment().is_shared().then(|| self.write())
    }

    /// The same, with the result of a `search` after which nothing was written. That may run the user's code.
    #[inline(always)]
    pub(crate) fn search_then_write<K, T>(
        &self,
        m: &Mutator<K>,
        search: impl Fn() -> T,
    ) -> (T, Option<Turn<'_>>) {
        if !m.attachment().is_shared() {
            return (search(), None);
        }
        let (found, turn) = self.write_after(search);
        (found, Some(turn))
    }

    #[inline(never)]
    fn write_after<T>(&self, search: impl Fn() -> T) -> (T, Turn<'_>) {
        let mut backoff = Backoff::default();
        loop {
            // Acquire pairs with the Release that ended the last turn.
            let count = self.0.load(Acquire);
            if count.is_multiple_of(2)
                && let found = search()
                && let Some(turn) = self.try_write(count)
            {
                return (found, turn);
            }
            backoff.wait();
        }
    }

    fn try_write(&self, count: u64) -> Option<Turn<'_>> {
        // AcqRel keeps the search before the exchange that confirms it, and the turn after it.
        self.0.compare_exchange(count, count + 1, AcqRel, Relaxed).ok()?;
        fence(Release);
        Some(Turn(self, count + 2))
    }
}

impl Drop for Turn<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.0.store(self.1, Release);
    }
}

/// Spins a few times, and then lets other threads have the processor.
#[derive(Default)]
pub(crate) struct Backoff(u32);

impl Backoff {
    pub(crate) fn wait(&mut self) {
        if self.0 < 6 {
            (0..1 << self.0).for_each(|_| std::hint::spin_loop());
            self.0 += 1;
        } else {
            std::thread::yield_now();
        }
    }
}
