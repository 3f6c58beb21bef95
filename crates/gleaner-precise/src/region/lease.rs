//! Leases, which let a worker forward a run of neighbouring objects with plain stores.
//!
//! An atomic claim on each object's header is a large part of the cost of a parallel copy, yet workers are seldom in
//! the same place. So the heap is divided into *stripes*, each with a small lock. Before a worker claims an object,
//! it *leases* the object's stripe by taking that lock, and keeps the lease until it moves to another stripe.
//!
//! A lease that is short or contested costs more than it saves, and adds to the stripe's *penalty*. Once that is high
//! enough, the stripe is *open* for the rest of the pause: nobody leases it, and every claim there is atomic.
//!
//! Invariant: a worker holds at most one lease, and none while it waits for one or between batches of tasks.

use std::sync::OnceLock;

use gleaner_core::memory::{Addr, Bytes, Span, Table};
use gleaner_core::os::MapError;
use gleaner_core::sync::Ordering::{Acquire, Relaxed, Release};
use gleaner_core::sync::{self, AtomicU8, spin_loop, yield_now};

const STRIPE: Bytes = Bytes::kib(16);
/// The state of a stripe that is leased. Any other state is the stripe's penalty.
const HELD: u8 = u8::MAX;
/// The penalty that opens a stripe. A short lease adds one, and a contested lease adds half of this.
const OPEN: u8 = if cfg!(loom) { 2 } else { 8 };
/// A lease for fewer objects than this cost more than it saved.
const SHORT: usize = 4;
const SPINS_BEFORE_YIELD: usize = sync::spins(200);

/// LeaseTable that are this many apart share a state, and so a lease. That is a GiB, so it is rare.
const STATES: usize = 1 << 16;

/// The state of every stripe.
#[derive(Default)]
pub(crate) struct LeaseTable {
    states: OnceLock<Table<AtomicU8>>,
}

fn stripe_of(address: Addr) -> usize {
    address.bits() / STRIPE.get()
}

impl LeaseTable {
    /// Makes the table, before the heap's first object.
    pub(super) fn map(&self) -> Result<(), MapError> {
        _ = self.states.set(Table::new(STATES)?);
        Ok(())
    }

    fn state(&self, stripe: usize) -> &AtomicU8 {
        &self.states.get().expect("the heap has an object")[stripe % STATES]
    }

    /// Forgets the penalties of the stripes under `span`. No worker may be running, so Relaxed is enough.
    pub(crate) fn reset(&self, span: Span) {
        (stripe_of(span.start)..=stripe_of(span.end)).for_each(|stripe| self.state(stripe).store(0, Relaxed));
    }
}

/// The stripe that a worker is in.
#[derive(Default)]
pub(crate) struct Lease {
    /// Zero if there is none: no heap lies in that stripe.
    stripe: usize,
    is_held: bool,
    penalty: u8,
    uses: usize,
}

impl Lease {
    #[inline(always)]
    pub(crate) fn covers(&self, object: Addr) -> bool {
        self.stripe == stripe_of(object)
    }

    /// Counts a claim in the stripe, and says whether no other worker can be making one there.
    #[inline(always)]
    pub(crate) fn use_once(&mut self) -> bool {
        self.uses += 1;
        self.is_held
    }

    /// Leases the stripe of `object`, unless it is open. Headers there must be read after this.
    #[inline(never)]
    pub(crate) fn move_to(&mut self, leases: &LeaseTable, object: Addr) {
        self.penalty += u8::from(self.uses < SHORT);
        self.end(leases);
        let (stripe, mut waits) = (stripe_of(object), 0);
        let state = leases.state(stripe);
        // Both Acquires pair with the Release in `end`, so that we see earlier holders' forwarding addresses.
        let penalty = loop {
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
            let penalty = seen + if waits > 0 { OPEN.div_ceil(2) } else { 0 };
            let next = if penalty < OPEN { HELD } else { OPEN };
            if seen == OPEN || state.compare_exchange(seen, next, Acquire, Relaxed).is_ok() {
                break penalty;
            }
        };
        *self = Self { stripe, is_held: penalty < OPEN, penalty, uses: 0 };
    }

    #[inline]
    pub(crate) fn end(&mut self, leases: &LeaseTable) {
        let Self { stripe, is_held, penalty, .. } = std::mem::take(self);
        if is_held {
            leases.state(stripe).store(penalty, Release);
        }
    }
}
