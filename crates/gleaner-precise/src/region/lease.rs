//! Leases, which let a worker forward a run of neighbouring objects with plain stores.
//!
//! An atomic claim on each object's header takes two fifths of a parallel copy, yet workers are seldom in
//! the same place. So before it claims an object a worker *leases* the plot of the heap around it, or finds
//! the plot *open*. A plot is opened for the rest of the pause once its leases have been short or contested,
//! and there every worker claims atomically.
//!
//! Invariant: a worker holds at most one lease, and none while it waits for one or between batches of tasks.

use std::sync::OnceLock;

use gleaner_core::memory::{Addr, Bytes, Span, Table};
use gleaner_core::os::MapError;
use gleaner_core::sync::Ordering::{Acquire, Relaxed, Release};
use gleaner_core::sync::{self, AtomicU8, spin_loop, yield_now};

const PLOT: Bytes = Bytes::kib(16);
/// A plot's state is this, or else its strikes.
const HELD: u8 = u8::MAX;
/// The strikes that open a plot. A short lease is one, and a contested one is half of them.
const OPEN: u8 = if cfg!(loom) { 2 } else { 8 };
/// A lease for fewer objects than this cost more than it saved.
const SHORT: usize = 4;
const SPINS_BEFORE_YIELD: usize = sync::spins(200);

/// Plots that are this many apart share a state, and so a lease. That is a GiB, so it is rare.
const STATES: usize = 1 << 16;

/// The state of every plot.
#[derive(Default)]
pub(crate) struct Plots {
    states: OnceLock<Table<AtomicU8>>,
}

fn plot_of(address: Addr) -> usize {
    address.bits() / PLOT.get()
}

impl Plots {
    /// Makes the table, before the heap's first object.
    pub(super) fn map(&self) -> Result<(), MapError> {
        _ = self.states.set(Table::new(STATES)?);
        Ok(())
    }

    fn state(&self, plot: usize) -> &AtomicU8 {
        &self.states.get().expect("the heap has an object")[plot % STATES]
    }

    /// Forgets the strikes of the plots under `span`. No worker may be running, so Relaxed does.
    pub(crate) fn reset(&self, span: Span) {
        (plot_of(span.start)..=plot_of(span.end)).for_each(|plot| self.state(plot).store(0, Relaxed));
    }
}

/// The plot that a worker is in.
#[derive(Default)]
pub(crate) struct Lease {
    /// Zero, which is in no heap, for none.
    plot: usize,
    is_held: bool,
    strikes: u8,
    uses: usize,
}

impl Lease {
    #[inline(always)]
    pub(crate) fn covers(&self, object: Addr) -> bool {
        self.plot == plot_of(object)
    }

    /// Counts a claim in the plot, and says whether no other worker can be making one there.
    #[inline(always)]
    pub(crate) fn use_once(&mut self) -> bool {
        self.uses += 1;
        self.is_held
    }

    /// Leases the plot of `object`, unless it is open. Headers there must be read after this.
    #[inline(never)]
    pub(crate) fn move_to(&mut self, plots: &Plots, object: Addr) {
        self.strikes += u8::from(self.uses < SHORT);
        self.end(plots);
        let (plot, mut waits) = (plot_of(object), 0);
        let state = plots.state(plot);
        // Acquire, both, pair with the Release in `end`: earlier holders' forwarding addresses are seen.
        let strikes = loop {
            let seen = state.load(Acquire);
            if seen == HELD {
                waits += 1;
                if waits < SPINS_BEFORE_YIELD {
                    spin_loop()
                } else {
                    yield_now()
                }
                continue;
            }
            let strikes = seen + if waits > 0 { OPEN.div_ceil(2) } else { 0 };
            let next = if strikes < OPEN { HELD } else { OPEN };
            if seen == OPEN || state.compare_exchange(seen, next, Acquire, Relaxed).is_ok() {
                break strikes;
            }
        };
        *self = Self { plot, is_held: strikes < OPEN, strikes, uses: 0 };
    }

    #[inline]
    pub(crate) fn end(&mut self, plots: &Plots) {
        let Self { plot, is_held, strikes, .. } = std::mem::take(self);
        if is_held {
            plots.state(plot).store(strikes, Release);
        }
    }
}
