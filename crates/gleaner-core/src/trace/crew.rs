//! The threads that help with a pause.
//!
//! The leader never waits for a helper to turn up, only for those that did to finish. So a crew whose
//! threads are slow to wake, or could not be started at all, is slower but still correct.

use std::io;

use crate::sync::{Arc, AtomicBool, AtomicUsize, Condvar, Mutex, Ordering, spin_loop, spins};
use crate::{fatal, os};

/// Helpers usually finish within microseconds of the leader: sleeping for them would cost more.
const SPINS_BEFORE_SLEEP: usize = spins(2000);

type Help<'a> = &'a (dyn Fn(usize) + Sync);

#[derive(Default)]
struct Board {
    /// Its lifetime is a lie, which `Crew::run` makes good by outlasting every use.
    help: Option<Help<'static>>,
    round: u64,
    dismissed: bool,
}

#[derive(Default)]
struct Shared {
    board: Mutex<Board>,
    posted: Condvar,
    finished: Condvar,
    /// Helpers inside `help`. Changed under the lock.
    busy: AtomicUsize,
}

/// A leader and `size - 1` helper threads, started when first needed and joined when dropped.
pub struct Crew {
    size: usize,
    /// Relaxed: it changes between traces.
    is_eager: AtomicBool,
    shared: Arc<Shared>,
    /// Held throughout `run`, so there is one leader at a time.
    threads: Mutex<Vec<os::Spawned>>,
}

impl Crew {
    /// A crew of `size` workers, the leader included. No thread starts yet.
    pub fn new(size: usize) -> Self {
        assert!(size > 0, "a crew has a leader");
        Self { size, is_eager: AtomicBool::new(false), shared: Arc::default(), threads: Mutex::default() }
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

    /// Starts the helpers now, and says whether all of them started. If so, `run` never calls `malloc`.
    pub fn start(&self) -> bool {
        let mut threads = self.threads.lock();
        self.hire(&mut threads);
        threads.len() + 1 == self.size
    }

    /// Runs `fork` while no helper holds the lock. The child starts with no helper.
    pub fn around_fork(&self, fork: impl FnOnce() -> io::Result<u32>) -> io::Result<u32> {
        let (mut threads, _board) = (self.threads.lock(), self.shared.board.lock());
        let child = fork();
        if matches!(child, Ok(0)) {
            std::mem::forget(std::mem::take(&mut *threads));
        }
        child
    }

    /// Runs `lead` here, and `help(index)` on each helper that wakes in time. Indices start at 1.
    pub fn run<T>(&self, help: Help<'_>, lead: impl FnOnce() -> T) -> T {
        let mut threads = self.threads.lock();
        self.hire(&mut threads);
        let shared = &*self.shared;
        let mut board = shared.board.lock();
        // SAFETY: helpers take `help` only while it is on the board, counting themselves busy under the
        // same lock. Below it is taken down and the count awaited, and a panic in between aborts.
        board.help = Some(unsafe { std::mem::transmute::<Help<'_>, Help<'static>>(help) });
        board.round += 1;
        drop(board);
        shared.posted.notify_all();

        let result = fatal::abort_on_panic("a parallel phase", lead);

        shared.board.lock().help = None;
        // Relaxed: the lock that follows orders the helpers' work before ours.
        let busy = || shared.busy.load(Ordering::Relaxed) > 0;
        (0..SPINS_BEFORE_SLEEP).take_while(|_| busy()).for_each(|_| spin_loop());
        let mut board = shared.board.lock();
        while busy() {
            board = shared.finished.wait(board);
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

    fn hire(&self, threads: &mut Vec<os::Spawned>) {
        for index in threads.len() + 1..self.size {
            let shared = Arc::clone(&self.shared);
            match os::spawn(c"gleaner-worker", move || shared.serve(index)) {
                Ok(thread) => threads.push(thread),
                Err(_) => break,
            }
        }
    }
}

impl Shared {
    fn serve(&self, index: usize) {
        let mut served = 0;
        let mut board = self.board.lock();
        while !board.dismissed {
            let Some(help) = board.help.filter(|_| board.round != served) else {
                board = self.posted.wait(board);
                continue;
            };
            served = board.round;
            // Relaxed, here and below: the lock is held.
            self.busy.fetch_add(1, Ordering::Relaxed);
            drop(board);
            fatal::abort_on_panic("a parallel phase", || help(index));
            crate::faults::delay_point();
            board = self.board.lock();
            if self.busy.fetch_sub(1, Ordering::Relaxed) == 1 {
                self.finished.notify_one();
            }
        }
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.shared.board.lock().dismissed = true;
        self.shared.posted.notify_all();
        self.threads.get_mut().drain(..).for_each(os::Spawned::join);
    }
}
