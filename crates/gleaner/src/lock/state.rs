//! Who holds a lock.
//!
//! The state is the sum of its holders' tickets, with a bit for a writer and one for a writer that is waiting. A
//! ticket counts one holder in its low bits and has a number for the thread above them, so a thread can tell that
//! it alone holds the lock, and panic where waiting would never end.
//!
//! New readers let a waiting writer go first. A thread that is reading already may be what the writer is waiting
//! for: it goes ahead at once if it reads the same lock, and after a while if it reads another.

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
/// How long a thread that holds other locks makes way for a writer.
const PATIENCE: Duration = Duration::from_millis(20);
const BUCKETS: usize = 64;

thread_local! {
    /// The guards that this thread has on locks of shared heaps, by a hash of the lock's address. Locks that share
    /// a bucket cost only some fairness.
    static GUARDS: [Cell<u32>; BUCKETS] = const { [const { Cell::new(0) }; BUCKETS] };
}

#[derive(Default)]
pub(super) struct State(AtomicU64);

/// Stands for a thread. It is what that adds to the state when it takes the lock.
#[derive(Clone, Copy)]
pub(super) struct Ticket(u64);

impl Ticket {
    /// For a heap that one thread has to itself.
    pub(super) const ALONE: Self = Self(HOLDER);

    /// For a thread of a shared heap, whose number is odd, or with zero the same as `ALONE`.
    #[inline(always)]
    pub(super) fn of(thread: u64) -> Self {
        Self(thread << THREAD_SHIFT | HOLDER)
    }

    /// Whether other threads may want the lock, so that changes must be atomic.
    #[inline(always)]
    fn is_contended(self) -> bool {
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
    pub(super) fn try_read(&self, ticket: Ticket) -> bool {
        self.try_read_unless(WRITER, ticket)
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn read(&self, ticket: Ticket) {
        if !self.try_read_unless(WRITER | WRITER_WAITS, ticket) {
            self.wait_to_read(ticket);
        }
    }

    #[inline(always)]
    pub(super) fn end_read(&self, ticket: Ticket) {
        if ticket.is_contended() {
            return self.end_shared_read(ticket);
        }
        // SAFETY: the ticket is not contended.
        unsafe { *self.alone() -= HOLDER };
    }

    #[inline(never)]
    fn end_shared_read(&self, ticket: Ticket) {
        self.count_guard(-1);
        self.0.fetch_sub(ticket.0, Release);
    }

    #[inline(always)]
    pub(super) fn try_write(&self, ticket: Ticket) -> bool {
        if ticket.is_contended() {
            return self.acquire(|state| (state & !WRITER_WAITS == 0).then_some(ticket.0 | WRITER));
        }
        // SAFETY: the ticket is not contended.
        let state = unsafe { self.alone() };
        (*state == 0).then(|| *state = HOLDER | WRITER).is_some()
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn write(&self, ticket: Ticket) {
        if !self.try_write(ticket) {
            self.wait_to_write(ticket);
        }
    }

    /// Any other writer that is waiting says so again.
    #[inline(always)]
    pub(super) fn end_write(&self, ticket: Ticket) {
        if ticket.is_contended() {
            self.count_guard(-1);
            return self.0.store(0, Release);
        }
        // SAFETY: the ticket is not contended.
        unsafe { *self.alone() = 0 };
    }

    #[inline(always)]
    fn try_read_unless(&self, obstacles: u64, ticket: Ticket) -> bool {
        if ticket.is_contended() {
            return self.acquire(|state| {
                assert!(
                    holders(state) < MOST_HOLDERS,
                    "a `Lock` has too many readers: are guards being forgotten?"
                );
                (state & obstacles == 0).then(|| state.wrapping_add(ticket.0))
            });
        }
        // SAFETY: the ticket is not contended. With no thread's number in the state, the count cannot overflow.
        let state = unsafe { self.alone() };
        (*state & WRITER == 0).then(|| *state += HOLDER).is_some()
    }

    /// The state as a plain number, so that the compiler can fold a short borrow away.
    ///
    /// # Safety
    /// The lock is in a heap that this thread has to itself, and the result is dropped before the next call.
    #[inline(always)]
    #[expect(clippy::mut_from_ref, reason = "the caller's promise makes the access exclusive")]
    unsafe fn alone(&self) -> &mut u64 {
        // SAFETY: only the mutator of such a heap uses the state. The collector's threads never read it.
        unsafe { &mut *self.0.as_ptr() }
    }

    /// Changes the state of a contended lock if `admit` agrees.
    #[inline(never)]
    fn acquire(&self, admit: impl Fn(u64) -> Option<u64>) -> bool {
        // Acquire pairs with the Release of the guard that was last dropped.
        self.0.fetch_update(Acquire, Relaxed, admit).inspect(|_| self.count_guard(1)).is_ok()
    }

    /// Waits without a safepoint: a holder cannot reach one before it lets go.
    #[cold]
    #[inline(never)]
    #[track_caller]
    fn wait_to_read(&self, ticket: Ticket) {
        if !ticket.is_contended() {
            already_held();
        }
        let (may_hold_this, holds_any) = GUARDS
            .with(|guards| (guards[self.bucket()].get() > 0, guards.iter().any(|count| count.get() > 0)));
        let (start, mut backoff) = (Instant::now(), Backoff::default());
        loop {
            let goes_first = may_hold_this || holds_any && start.elapsed() >= PATIENCE;
            if self.try_read_unless(if goes_first { WRITER } else { WRITER | WRITER_WAITS }, ticket) {
                return;
            }
            let state = self.0.load(Relaxed);
            if state & WRITER != 0 && is_held_only_by(state, ticket) {
                already_held();
            }
            backoff.wait();
        }
    }

    #[cold]
    #[inline(never)]
    #[track_caller]
    fn wait_to_write(&self, ticket: Ticket) {
        if !ticket.is_contended() {
            already_held();
        }
        let mut backoff = Backoff::default();
        while !self.try_write(ticket) {
            // Relaxed: the bit only decides who goes first.
            let state = self.0.load(Relaxed);
            if is_held_only_by(state, ticket) {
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

fn is_held_only_by(state: u64, ticket: Ticket) -> bool {
    holders(state) > 0 && state & !(WRITER | WRITER_WAITS) == ticket.0.wrapping_mul(holders(state))
}

#[track_caller]
fn already_held() -> ! {
    panic!("this thread already holds this `Lock`: drop its guard first, or use `try_read` or `try_write`")
}
