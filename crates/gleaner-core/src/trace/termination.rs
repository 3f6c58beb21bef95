//! Deciding that a parallel trace is over.
//!
//! A worker that has run out of tasks cannot just leave, since another may be about to share some. So workers are
//! counted. One is *active* from when it enters until it has no task and can steal none. It is then *idle*, and must
//! become active again before it steals.
//!
//! Invariant: every task is with an active worker, in its worklist or its steal queue. So the trace is over when no
//! worker is active.
//!
//! One idle worker spins, to pick up new work at once. The rest sleep, and leave their cores to those that have work.

use std::time::Duration;

use crate::sync::{self, AtomicBool, AtomicUsize, Condvar, Mutex, Ordering::Relaxed, spin_loop, yield_now};

/// About 200 µs of spinning, a few times the cost of a wake-up.
const SPIN_ROUNDS: usize = sync::spins(200);
/// An idle worker wakes at least this often, because the leader must go on asking its `stop` callback.
const LONGEST_SLEEP: Duration = Duration::from_millis(1);

struct State {
    active: usize,
    has_spinner: bool,
}

pub(super) struct Termination {
    state: Mutex<State>,
    changed: Condvar,
    /// This and `over` are written under the lock. Relaxed: outside it they are hints.
    idle: AtomicUsize,
    over: AtomicBool,
}

impl Termination {
    /// The leader is active from the start.
    pub(super) fn new() -> Self {
        Self {
            state: Mutex::new(State { active: 1, has_spinner: false }),
            changed: Condvar::default(),
            idle: AtomicUsize::new(0),
            over: AtomicBool::new(false),
        }
    }

    /// Makes a helper active, unless it has come too late.
    pub(super) fn enter(&self) -> bool {
        crate::faults::delay_point();
        let mut state = self.state.lock();
        state.active += 1;
        !self.is_over()
    }

    pub(super) fn is_over(&self) -> bool {
        self.over.load(Relaxed)
    }

    pub(super) fn anyone_idle(&self) -> bool {
        self.idle.load(Relaxed) > 0
    }

    /// Ends the trace although work remains.
    pub(super) fn abandon(&self) {
        let _state = self.state.lock();
        self.over.store(true, Relaxed);
        self.changed.notify_all();
    }

    /// Tells idle workers that there is something to steal.
    pub(super) fn announce_work(&self) {
        if !self.state.lock().has_spinner {
            self.changed.notify_one();
        }
    }

    /// Idles until `worth_waking` says so, and returns true with the worker active again; or until
    /// the trace is over, and returns false.
    pub(super) fn idle_until(&self, mut worth_waking: impl FnMut() -> bool) -> bool {
        let mut state = self.state.lock();
        state.active -= 1;
        let asleep = self.idle.fetch_add(1, Relaxed);
        if state.active == 0 {
            self.over.store(true, Relaxed);
            if asleep > usize::from(state.has_spinner) {
                self.changed.notify_all();
            }
        }
        let mut may_spin = true;
        while !self.is_over() {
            let spins = may_spin && !state.has_spinner;
            state.has_spinner |= spins;
            drop(state);
            let wake = if spins { self.spin(&mut worth_waking) } else { worth_waking() };
            crate::faults::delay_point();
            state = self.state.lock();
            state.has_spinner &= !spins;
            if self.is_over() {
                break;
            }
            if wake {
                state.active += 1;
                if self.idle.fetch_sub(1, Relaxed) > 1 {
                    self.changed.notify_one();
                }
                return true;
            }
            state = self.changed.wait_for(state, LONGEST_SLEEP);
            may_spin = !spins;
        }
        false
    }

    fn spin(&self, worth_waking: &mut impl FnMut() -> bool) -> bool {
        for _ in 0..SPIN_ROUNDS {
            if self.is_over() || worth_waking() {
                return true;
            }
            (0..sync::spins(16)).for_each(|_| spin_loop());
            // With more workers than cores, the one with the work may be waiting for this core.
            yield_now();
        }
        false
    }
}
