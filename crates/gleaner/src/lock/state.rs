//! Who holds a lock: a spinning reader-writer lock in one word.
//!
//! The word has a bit for a writer and a bit for a waiting writer. The rest is the sum of the holders' ids. An id is a
//! count of one in the low bits, and a random number for the thread above them. So a thread can tell when it is the
//! only holder, and panic instead of waiting for itself forever.
//!
//! Invariant: no holder reaches a safepoint, so a waiting thread can spin without letting the collector run. In a heap
//! that is not shared, the word is a plain counter, as in a `RefCell`.
//!
//! New readers let a waiting writer go first, so that they cannot starve it. But a thread that already has a guard may
//! be the very one that the writer is waiting for. So it goes ahead at once if it may hold this lock, and after a
//! timeout if it holds only others.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use crate::seqlock::Backoff;

const WRITER: u64 = 1;
const WRITER_WAITS: u64 = 2;
const HOLDER: u64 = 4;
const THREAD_SHIFT: u32 = 25;
const MOST_HOLDERS: u64 = (1 << THREAD_SHIFT) / HOLDER - 1;
/// How long a reader that holds other locks lets a waiting writer go first.
const WRITER_PRIORITY_TIMEOUT: Duration = Duration::from_millis(20);
const BUCKETS: usize = 64;

thread_local! {
    /// How many guards this thread has on locks of shared heaps, by a hash of the lock's address. If two locks share a
    /// bucket, a reader may pass a waiting writer needlessly, which costs only fairness.
    static GUARDS: [Cell<u32>; BUCKETS] = const { [const { Cell::new(0) }; BUCKETS] };
}

#[derive(Default)]
pub(super) struct State(AtomicU64);

/// Identifies a thread. The thread adds this number to the state when it takes the lock.
#[derive(Clone, Copy)]
pub(super) struct HolderId(u64);

impl HolderId {
    /// For a heap that one thread has to itself.
    pub(super) const UNSHARED: Self = Self(HOLDER);

    /// The id for a thread of a shared heap, whose number is odd. The number zero gives `UNSHARED`.
    #[inline(always)]
    pub(super) fn of(thread: u64) -> Self {
        Self(thread << THREAD_SHIFT | HOLDER)
    }

    /// Whether other threads may want the lock, so that changes must be atomic.
    #[inline(always)]
    fn is_shared(self) -> bool {
        self.0 != HOLDER
    }
}

#[inline(always)]
fn holders(state: u64) -> u64 {
    (state / HOLDER) & MOST_HOLDERS
}

impl State {
    pub(super) const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    #[inline(always)]
    pub(super) fn try_read(&self, holder: HolderId) -> bool {
        self.try_read_unless(WRITER, holder)
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn read(&self, holder: HolderId) {
        if !self.try_read_unless(WRITER | WRITER_WAITS, holder) {
            self.wait_to_read(holder);
        }
    }

    #[inline(always)]
    pub(super) fn end_read(&self, holder: HolderId) {
        if holder.is_shared() {
            return self.end_shared_read(holder);
        }
        // SAFETY: the id shows that only this thread uses the heap, and the borrow ends with the statement.
        unsafe { *self.unshared() -= HOLDER };
    }

    #[inline(never)]
    fn end_shared_read(&self, holder: HolderId) {
        self.count_guard(-1);
        self.0.fetch_sub(holder.0, Release);
    }

    #[inline(always)]
    pub(super) fn try_write(&self, holder: HolderId) -> bool {
        if holder.is_shared() {
            return self.acquire(|state| (state & !WRITER_WAITS == 0).then_some(holder.0 | WRITER));
        }
        // SAFETY: the id shows that only this thread uses the heap, and nothing else touches the state before we
        // return.
        let state = unsafe { self.unshared() };
        let is_free = *state == 0;
        if is_free {
            *state = HOLDER | WRITER;
        }
        is_free
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn write(&self, holder: HolderId) {
        if !self.try_write(holder) {
            self.wait_to_write(holder);
        }
    }

    /// This also clears the bit for a waiting writer. Any writer that is still waiting sets it again.
    #[inline(always)]
    pub(super) fn end_write(&self, holder: HolderId) {
        if holder.is_shared() {
            self.count_guard(-1);
            return self.0.store(0, Release);
        }
        // SAFETY: a shared heap's id returned above, so no other thread uses the lock. The borrow lasts for one store.
        unsafe { *self.unshared() = 0 };
    }

    #[inline(always)]
    fn try_read_unless(&self, obstacles: u64, holder: HolderId) -> bool {
        if holder.is_shared() {
            return self.acquire(|state| {
                assert!(
                    holders(state) < MOST_HOLDERS,
                    "a `Lock` has too many readers: are guards being forgotten?"
                );
                (state & obstacles == 0).then(|| state.wrapping_add(holder.0))
            });
        }
        // SAFETY: a shared heap's id returned above, so no other thread uses the lock, and the borrow ends here. With
        // no thread's number in the state, the count has the whole word and cannot overflow.
        let state = unsafe { self.unshared() };
        let has_no_writer = *state & WRITER == 0;
        if has_no_writer {
            *state += HOLDER;
        }
        has_no_writer
    }

    /// The state as a plain number, so that the compiler can optimise away the locking around a short borrow.
    ///
    /// # Safety
    /// The lock is in a heap that this thread has to itself, and the result is dropped before the next call.
    #[inline(always)]
    #[expect(clippy::mut_from_ref, reason = "only one thread uses the heap, so the access is exclusive")]
    unsafe fn unshared(&self) -> &mut u64 {
        // SAFETY: only the mutator of such a heap uses the state. The collector's threads never read it.
        unsafe { &mut *self.0.as_ptr() }
    }

    /// Atomically changes the state of a shared lock to what `admit` returns, if anything. Returns whether it did.
    #[inline(never)]
    fn acquire(&self, admit: impl Fn(u64) -> Option<u64>) -> bool {
        // Acquire pairs with the Release of the guard that was last dropped.
        let is_admitted = self.0.fetch_update(Acquire, Relaxed, admit).is_ok();
        if is_admitted {
            self.count_guard(1);
        }
        is_admitted
    }

    /// Waits without a safepoint. No pause could begin anyway until the holder has released the lock.
    #[cold]
    #[inline(never)]
    #[track_caller]
    fn wait_to_read(&self, holder: HolderId) {
        if !holder.is_shared() {
            already_held();
        }
        let (may_hold_this, holds_any) = GUARDS
            .with(|guards| (guards[self.bucket()].get() > 0, guards.iter().any(|count| count.get() > 0)));
        let (start, mut backoff) = (Instant::now(), Backoff::default());
        loop {
            let goes_first = may_hold_this || holds_any && start.elapsed() >= WRITER_PRIORITY_TIMEOUT;
            if self.try_read_unless(if goes_first { WRITER } else { WRITER | WRITER_WAITS }, holder) {
                return;
            }
            let state = self.0.load(Relaxed);
            if state & WRITER != 0 && is_held_only_by(state, holder) {
                already_held();
            }
            backoff.wait();
        }
    }

    #[cold]
    #[inline(never)]
    #[track_caller]
    fn wait_to_write(&self, holder: HolderId) {
        if !holder.is_shared() {
            already_held();
        }
        let mut backoff = Backoff::default();
        while !self.try_write(holder) {
            // Relaxed: the bit only decides who goes first.
            let state = self.0.load(Relaxed);
            if is_held_only_by(state, holder) {
                self.0.fetch_and(!WRITER_WAITS, Relaxed);
                already_held();
            }
            if state & WRITER_WAITS == 0 {
                self.0.fetch_or(WRITER_WAITS, Relaxed);
            }
            backoff.wait();
        }
    }

    #[inline(always)]
    fn count_guard(&self, change: i32) {
        GUARDS.with(|guards| guards[self.bucket()].update(|count| count.wrapping_add_signed(change)));
    }

    #[inline(always)]
    fn bucket(&self) -> usize {
        std::ptr::from_ref(self).addr().wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (usize::BITS - BUCKETS.ilog2())
    }
}

fn is_held_only_by(state: u64, holder: HolderId) -> bool {
    holders(state) > 0 && state & !(WRITER | WRITER_WAITS) == holder.0.wrapping_mul(holders(state))
}

#[track_caller]
fn already_held() -> ! {
    panic!("this thread already holds this `Lock`: drop its guard first, or use `try_read` or `try_write`")
}
