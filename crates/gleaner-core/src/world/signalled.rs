//! Stopping a thread by signal, between any two instructions.
//!
//! ```text
//! stopper                          thread, in its signal handler
//! RUNNING -> REQUESTED, signal
//!                                  records its stack; REQUESTED -> PARKED; sleeps
//! reads the stack and the heap
//! PARKED -> RUNNING, wake
//!                                  returns from the handler
//! ```
//!
//! There is one stopper at a time, which the caller ensures with a lock. If the next request comes
//! before the thread has woken, it leaves the handler and takes the pending signal at once.

use std::ffi::c_int;
use std::time::{Duration, Instant};

use crate::memory::Addr;
use crate::observe::StoppedThread;
use crate::os::{self, Lifeline};
use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{AtomicU32, AtomicU64, AtomicUsize, spin_loop};

const RUNNING: u32 = 0;
const REQUESTED: u32 = 1;
const PARKED: u32 = 2;

/// A thread that is on a core answers within microseconds, sooner than a sleeper would wake.
const SPINS: usize = 500;
/// An exiting thread blocks signals and never answers, so the stopper looks this often for its death.
const POLL: Duration = Duration::from_micros(500);
const PATIENCE: Duration = Duration::from_secs(10);

/// Where a thread's live frames begin.
#[derive(Clone, Copy, Debug)]
pub struct StackTop {
    /// Its registers and frames are at and above this address.
    pub pointer: Addr,
    /// The cold end of the alternate signal stack, if that is where `pointer` is.
    pub signal_stack_end: Option<Addr>,
}

impl StackTop {
    /// The calling thread's, given an address in its newest frame.
    pub fn at(pointer: Addr) -> Self {
        Self { pointer, signal_stack_end: os::signal_stack_end() }
    }
}

/// One thread's side of the protocol. All zeros is valid, and belongs to no thread.
pub struct Stoppable {
    state: AtomicU32,
    /// Relaxed, both: `state` or the stopper's lock publishes them.
    pointer: AtomicUsize,
    signal_stack_end: AtomicUsize,
    /// When it last stopped, in nanoseconds of [`os::monotonic_time`]. Relaxed, for the same reason.
    stopped_at: AtomicU64,
    lifeline: Lifeline,
}

impl Stoppable {
    /// Makes this the calling thread's.
    ///
    /// # Safety
    /// It must belong to no live thread of this process, and the caller must exclude stoppers.
    pub unsafe fn claim(&'static self) {
        self.state.store(RUNNING, Relaxed);
        // SAFETY: by the caller's promise nobody else holds or uses the lifeline.
        unsafe { self.lifeline.hold() }
    }

    /// Gives it up, on the thread that claimed it.
    pub fn give_up(&self) {
        self.lifeline.let_go();
    }

    /// Whether its thread has ended.
    pub fn has_ended(&'static self) -> bool {
        self.lifeline.is_cut()
    }

    /// Asks the thread to stop, unless it is stopped.
    pub fn request(&self, signal: c_int) {
        // Release pairs with the Acquire in `obey`, for a thread that slept through the last restart.
        if self.state.compare_exchange(RUNNING, REQUESTED, Release, Relaxed).is_ok() {
            self.lifeline.signal(signal);
        }
    }

    /// Waits after a [`request`](Self::request). Returns false if the thread ended instead of stopping.
    pub fn wait_until_stopped(&'static self, signal: c_int) -> bool {
        // Acquire pairs with the Release in `obey`: we see all that the thread wrote before it stopped.
        let stopped = || self.state.load(Acquire) == PARKED;
        (0..SPINS).take_while(|_| !stopped()).for_each(|_| spin_loop());
        let mut since = Some(Instant::now());
        while !stopped() {
            if self.has_ended() || !self.lifeline.signal(0) {
                return false;
            }
            if since.take_if(|since| since.elapsed() > PATIENCE).is_some() {
                os::write_line(format_args!(
                    "gleaner: still waiting for thread {} to stop. A thread that uses the heap must not block \
                     signal {signal} or replace its handler.",
                    self.lifeline.kernel_id()
                ));
            }
            os::sleep_while(&self.state, REQUESTED, Some(POLL));
        }
        true
    }

    /// The kernel's id for its thread.
    pub fn kernel_id(&self) -> u32 {
        self.lifeline.kernel_id()
    }

    /// Describes a thread that has stopped, and was asked to at this [`os::monotonic_time`].
    pub fn describe(&self, asked_at: Duration) -> StoppedThread {
        let time = Duration::from_nanos(self.stopped_at.load(Relaxed)).saturating_sub(asked_at);
        StoppedThread::new(self.lifeline.kernel_id(), None, time)
    }

    /// Lets the thread go on, and says whether it was stopped.
    pub fn resume(&self) -> bool {
        // Release pairs with the Acquire in `obey`: the thread sees all that the stopper wrote.
        let was_stopped = self.state.swap(RUNNING, Release) == PARKED;
        if was_stopped {
            os::wake_all(&self.state);
        }
        was_stopped
    }

    /// The body of the signal handler. A signal that nobody asked for is ignored.
    pub fn obey(&self) {
        if self.state.load(Acquire) != REQUESTED {
            return;
        }
        let _errno = os::SavedErrno::new();
        // The kernel saved the registers above this frame, and below the red zone.
        self.set_top(StackTop::at(os::stack_pointer()));
        self.stopped_at.store(os::monotonic_time().as_nanos() as u64, Relaxed);
        crate::faults::delay_point();
        self.state.store(PARKED, Release);
        os::wake_all(&self.state);
        while self.state.load(Acquire) == PARKED {
            os::sleep_while(&self.state, PARKED, None);
            crate::faults::delay_point();
        }
    }

    /// Records the top of the stack, for a thread that will be scanned without being signalled.
    pub fn set_top(&self, top: StackTop) {
        self.pointer.store(top.pointer.as_ptr::<u8>().expose_provenance(), Relaxed);
        self.signal_stack_end.store(top.signal_stack_end.map_or(0, Addr::bits), Relaxed);
    }

    /// The top of the stack as last recorded.
    pub fn top(&self) -> StackTop {
        let pointer = Addr::exposed(self.pointer.load(Relaxed));
        let end = self.signal_stack_end.load(Relaxed);
        StackTop { pointer, signal_stack_end: (end != 0).then(|| pointer.with_bits(end)) }
    }
}
