//! The work gang: the thread that leads a pause, and the threads that help it.
//!
//! For each parallel phase the leader publishes a closure, asks the pool for helpers, and starts on its own share. Each
//! helper that arrives takes the next worker index and calls the closure. When the leader is done it withdraws the
//! closure, and waits for the helpers that are inside it. One such phase is a *round*.
//!
//! The leader never waits for a helper to arrive. So a gang whose threads are slow to wake, or could not be started at
//! all, is slower but still correct.
//!
//! A mutator that a pause has stopped is awake already. Rather than sleep, it *stands by*: it spins for a short while,
//! and helps in any round that starts. Otherwise each pause would put that thread to sleep, wake one of the pool in its
//! place, and then wake the first again.
//!
//! Invariant: a helper takes the closure and counts itself as busy under one lock, and `run` returns only when the
//! closure is withdrawn and nobody is busy. So the closure may borrow from the leader's stack.

use std::io;
use std::ops::Range;
use std::time::Duration;

use crate::pool::{self, ThreadPool};
use crate::sync::{Arc, AtomicBool, AtomicU64, AtomicUsize, Condvar, Mutex, MutexGuard, Ordering};
use crate::sync::{spin_loop, spins, turns_within, yield_now};
use crate::{fatal, os};

/// Helpers usually finish within microseconds of the leader: sleeping for them would cost more.
const SPINS_BEFORE_SLEEP: usize = spins(2000);
/// How long to stand by with nothing to do. Beside a longer pause, a wake-up costs little.
const IDLE_BEFORE_SLEEP: Duration = Duration::from_millis(1);

type Help<'a> = &'a (dyn Fn(usize) + Sync);

/// What the leader has published for helpers to do.
#[derive(Default)]
struct Assignment {
    /// It is not really `'static`. `WorkGang::run` does not return while a helper can still use it.
    help: Option<Help<'static>>,
    /// The indices that this round has yet to give out.
    free_indices: Range<usize>,
}

#[derive(Default)]
struct Shared {
    assignment: Mutex<Assignment>,
    finished: Condvar,
    /// Counts the calls of `run`. This and the next two are changed under the lock, and are hints outside it.
    round: AtomicU64,
    /// Helpers inside `help`.
    busy: AtomicUsize,
    standing_by: AtomicUsize,
}

/// A leader, and up to `size - 1` helpers from a pool of threads.
pub struct WorkGang {
    size: usize,
    /// Relaxed: it changes between traces.
    is_eager: AtomicBool,
    /// Declared before `shared`, so that a private pool's threads are joined first, and none of them frees that.
    pool: ThreadPool,
    shared: Arc<Shared>,
    /// Held throughout `run`, so there is one leader at a time.
    leading: Mutex<()>,
}

impl WorkGang {
    /// A gang of `size` workers, the leader included, with threads of its own. They start when first needed
    /// and are joined when it is dropped.
    pub fn new(size: usize) -> Self {
        Self::in_pool(size, ThreadPool::private(size.saturating_sub(1)))
    }

    /// A gang of `size` workers, whose helpers are whichever threads of `pool` are free.
    pub fn in_pool(size: usize, pool: ThreadPool) -> Self {
        assert!(size > 0, "a gang has a leader");
        Self {
            size,
            is_eager: AtomicBool::new(false),
            pool,
            shared: Arc::default(),
            leading: Mutex::default(),
        }
    }

    /// Where the helpers come from.
    pub fn pool(&self) -> &ThreadPool {
        &self.pool
    }

    /// The number of workers, the leader included.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Has tracers share even the least work, and wait for a helper to take it. That is slow, but without
    /// it a small test graph is done before any helper wakes.
    pub fn set_eager(&self, on: bool) {
        self.is_eager.store(on, Ordering::Relaxed);
    }

    pub(super) fn is_eager(&self) -> bool {
        self.is_eager.load(Ordering::Relaxed) || crate::faults::shares_eagerly()
    }

    /// The items to deal out at a time: `usual`, or very few if the gang is [eager](Self::set_eager).
    pub fn part_size(&self, usual: usize) -> usize {
        if self.is_eager() { usual.min(16) } else { usual }
    }

    /// Starts the helpers now, and says whether all of them started. If so, `run` never calls `malloc`.
    pub fn start(&self) -> bool {
        self.pool.start()
    }

    /// Runs `fork` while no thread that stands by holds the lock. None stands by in the child.
    pub fn around_fork(&self, fork: impl FnOnce() -> io::Result<u32>) -> io::Result<u32> {
        let _assignment = self.shared.assignment.lock();
        let child = fork();
        if matches!(child, Ok(0)) {
            self.shared.standing_by.store(0, Ordering::Relaxed);
        }
        child
    }

    /// Whether enough threads stand by to fill the gang, so that `run` would have to wake none.
    pub(super) fn is_awake(&self) -> bool {
        self.shared.standing_by.load(Ordering::Relaxed) + 1 >= self.size
    }

    /// Has the calling thread help until `is_released`, or until nothing has been asked of it for a while.
    /// It returns at once if enough threads stand by already.
    pub fn stand_by(&self, is_released: impl Fn() -> bool) {
        let shared = &*self.shared;
        let mut assignment = shared.assignment.lock();
        if self.is_awake() {
            return;
        }
        shared.standing_by.fetch_add(1, Ordering::Relaxed);
        let mut seen = 0;
        loop {
            assignment = shared.help_if_wanted(assignment, &mut seen);
            drop(assignment);
            let is_called = || shared.round.load(Ordering::Relaxed) != seen;
            for _ in turns_within(IDLE_BEFORE_SLEEP).take_while(|_| !is_called() && !is_released()) {
                (0..spins(16)).for_each(|_| spin_loop());
                // With more threads than cores, the leader may be waiting for this core.
                yield_now();
            }
            crate::faults::delay_point();
            assignment = shared.assignment.lock();
            // This is checked again under the lock. A leader that counted this thread as standing by has woken no other
            // in its place.
            if !is_called() {
                shared.standing_by.fetch_sub(1, Ordering::Relaxed);
                return;
            }
        }
    }

    /// Runs `lead` here, and `help(index)` on each helper that comes in time. Indices start at 1, and no
    /// two helpers get the same one.
    pub fn run<T>(&self, help: Help<'_>, lead: impl FnOnce() -> T) -> T {
        let (_leading, shared) = (self.leading.lock(), &*self.shared);
        let mut assignment = shared.assignment.lock();
        // SAFETY: helpers take `help` only while it is published, and count themselves busy under the same lock. Below
        // we withdraw it and wait for that count to reach zero, and a panic in between aborts.
        assignment.help = Some(unsafe { std::mem::transmute::<Help<'_>, Help<'static>>(help) });
        assignment.free_indices = 1..self.size;
        shared.round.fetch_add(1, Ordering::Relaxed);
        let missing = (self.size - 1).saturating_sub(shared.standing_by.load(Ordering::Relaxed));
        drop(assignment);
        if missing > 0 {
            self.pool.call(Arc::clone(&self.shared) as _, missing);
        }

        let result = fatal::abort_on_panic("a parallel phase", lead);

        shared.assignment.lock().help = None;
        if missing > 0 {
            self.pool.close(shared);
        }
        // Relaxed: the lock that follows orders the helpers' work before ours.
        let busy = || shared.busy.load(Ordering::Relaxed) > 0;
        (0..SPINS_BEFORE_SLEEP).take_while(|_| busy()).for_each(|_| spin_loop());
        let mut assignment = shared.assignment.lock();
        while busy() {
            assignment = shared.finished.wait(assignment);
        }
        result
    }

    /// Calls `work` once with each number below `count`, in parallel if there are several.
    pub fn for_each(&self, count: usize, work: impl Fn(usize) + Sync) {
        if count < 2 || self.size < 2 {
            return (0..count).for_each(work);
        }
        let next = AtomicUsize::new(0);
        // Relaxed: the counter only deals out distinct numbers.
        let deal = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&item| item < count);
        let share = |_| std::iter::from_fn(deal).for_each(&work);
        self.run(&share, || share(0));
    }

    /// Like [`for_each`](Self::for_each), but each worker that takes part adds to a `T` of its own: one of `earlier`,
    /// or else a new one. All are returned, in any order.
    pub fn gather<T: Default + Send>(
        &self,
        count: usize,
        earlier: Vec<T>,
        work: impl Fn(usize, &mut T) + Sync,
    ) -> Vec<T> {
        let (next, results) = (AtomicUsize::new(0), Mutex::new(earlier));
        // Relaxed: the counter only deals out distinct numbers.
        let deal = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&item| item < count);
        self.for_each(count.min(self.size), |_| {
            let mut own = results.lock().pop().unwrap_or_default();
            std::iter::from_fn(deal).for_each(|item| work(item, &mut own));
            results.lock().push(own);
        });
        std::mem::take(&mut results.lock())
    }
}

impl pool::Help for Shared {
    fn help(&self) {
        drop(self.help_if_wanted(self.assignment.lock(), &mut 0));
    }
}

impl Shared {
    /// Helps in the present round, if it still wants helpers and is not the one that was `seen` last.
    fn help_if_wanted<'a>(
        &'a self,
        mut assignment: MutexGuard<'a, Assignment>,
        seen: &mut u64,
    ) -> MutexGuard<'a, Assignment> {
        // Relaxed, here and below: the lock is held.
        let round = self.round.load(Ordering::Relaxed);
        let is_new = std::mem::replace(seen, round) != round;
        let Some(help) = assignment.help.filter(|_| is_new) else { return assignment };
        let Some(index) = assignment.free_indices.next() else { return assignment };
        self.busy.fetch_add(1, Ordering::Relaxed);
        drop(assignment);
        // A thread that stands by may be a mutator, whose floating-point state must be kept.
        os::with_default_floats(|| fatal::abort_on_panic("a parallel phase", || help(index)));
        crate::faults::delay_point();
        let assignment = self.assignment.lock();
        if self.busy.fetch_sub(1, Ordering::Relaxed) == 1 {
            self.finished.notify_one();
        }
        assignment
    }
}
