//! What the heap keeps for each attached thread, which a pause may use while that thread is stopped.

use std::cell::UnsafeCell;
use std::time::Instant;

use gleaner_core::memory::{Addr, Bytes, Span};
use gleaner_core::observe::profile::Countdown;

use crate::alloc::{Buffer, Reservation, Space};
use crate::external::OwnedChange;
use crate::mark::Cycle;
use crate::policy::Lag;
use crate::region::Memory;
use crate::remember::Queues;
use crate::{Object, Runtime, TypeInfo};

/// The number of allocation buffers (TLABs) that a thread has.
pub(crate) const TLABS: usize = 4;

/// What the heap keeps for an attached thread.
///
/// Invariant: only that thread uses it while it is running, and only a pause's leader while it is not.
pub(crate) struct ThreadState<R: Runtime> {
    local: UnsafeCell<Local>,
    roots: UnsafeCell<R::ThreadRoots>,
}

// SAFETY: by the invariant one thread at a time uses it, and the world's lock orders their turns.
unsafe impl<R: Runtime> Sync for ThreadState<R> {}

impl<R: Runtime> ThreadState<R> {
    pub(crate) fn new(roots: R::ThreadRoots) -> Self {
        Self { local: UnsafeCell::new(Local::new()), roots: UnsafeCell::new(roots) }
    }

    /// Where the thread's roots are, for the thread itself to read.
    #[inline(always)]
    pub(crate) fn roots_ptr(&self) -> *const R::ThreadRoots {
        self.roots.get()
    }
}

#[expect(clippy::mut_from_ref, reason = "the invariant makes the access exclusive")]
impl<R: Runtime> ThreadState<R> {
    /// # Safety
    /// The caller must be this thread while it is running, or a pause's leader while it is not. No other result of
    /// this call may be in use.
    #[inline(always)]
    pub(crate) unsafe fn local(&self) -> &mut Local {
        // SAFETY: only the caller may use this thread's data now, and it holds no other reference to it.
        unsafe { &mut *self.local.get() }
    }

    /// # Safety
    /// The caller must be this thread while it is running, or a pause's leader while it is not. No other reference to
    /// the roots may be in use.
    pub(crate) unsafe fn roots(&self) -> &mut R::ThreadRoots {
        // SAFETY: only the caller may use this thread's roots now, and it holds no other reference to them.
        unsafe { &mut *self.roots.get() }
    }
}

/// The part of a thread's data that does not depend on the runtime.
pub(crate) struct Local {
    pub(crate) buffers: [Buffer; TLABS],
    pub(crate) reservation: Reservation,
    /// The memory for a huge object, while the thread zeroes it.
    pub(crate) zeroing: Option<Span>,
    pub(crate) queues: Queues,
    /// The references that the barrier saved for the marker.
    pub(crate) saved: Vec<Addr>,
    /// How many saved references it has greyed since it last checked that they are being marked.
    pub(crate) greyed: usize,
    /// External bytes not yet charged to the budget.
    pub(crate) external: Bytes,
    /// Changes in what objects own, of which the heap has not been told.
    pub(crate) owned: OwnedChange,
    /// What it has taken of its headroom since a safepoint last found the whole headroom free.
    pub(crate) headroom_used: Bytes,
    /// Its share of the calls that are holding destructors off.
    pub(crate) destructor_holds: usize,
    /// How many opaque resources the thread may make before it tells the heap.
    pub(crate) resources_batch: usize,
    /// The allocations since the last collection for `stress`.
    pub(crate) allocations: usize,
    pub(crate) debt: Debt,
    /// `None` unless the heap takes samples.
    pub(crate) sampler: Option<Sampler>,
    /// The native stack, if it is scanned. While the thread is parked, it starts at the last frame in use.
    pub(crate) stack: Option<Span>,
}

/// What a thread keeps while its heap takes samples.
pub(crate) struct Sampler {
    /// One for each TLAB. A byte has the same chance of being sampled whichever countdown counts it.
    pub(crate) countdowns: [Countdown; TLABS],
    pub(crate) defers_stacks: bool,
    /// The stack that the thread was born with, once a sample has needed it.
    pub(crate) own_stack: Option<Span>,
    /// The samples that have no stack yet. It is empty whenever a pause could move their objects.
    pub(crate) waiting: Vec<(Object, &'static TypeInfo, Bytes)>,
}

/// What a thread owes to concurrent work, and to watching the process's limits.
pub(crate) struct Debt {
    pub(crate) lag: Lag,
    /// What it has allocated while the work was behind, since it last helped.
    pub(crate) allocated: Bytes,
    pub(crate) last_paid: Instant,
    /// When to ask the system again how large the heap may be, if it has a limit.
    pub(crate) measure_at: Option<Instant>,
    /// It checks that time once in this many objects with destructors. A power of two.
    pub(crate) owners_per_check: usize,
    /// The objects with destructors that it has made, and how many of them its last slice of destructors
    /// made up for.
    pub(crate) owners: usize,
    pub(crate) owners_paid: usize,
    /// When it may run the next slice, unless it is making such objects.
    pub(crate) destroy_at: Instant,
}

impl Local {
    fn new() -> Self {
        let now = Instant::now();
        Self {
            buffers: Default::default(),
            reservation: Reservation::default(),
            zeroing: None,
            queues: Queues::default(),
            saved: Vec::new(),
            greyed: 0,
            external: Bytes::ZERO,
            owned: OwnedChange::default(),
            destructor_holds: 0,
            resources_batch: 1,
            headroom_used: Bytes::ZERO,
            allocations: 0,
            sampler: None,
            stack: None,
            debt: Debt {
                lag: Lag::None,
                allocated: Bytes::ZERO,
                last_paid: now,
                measure_at: None,
                owners_per_check: 1,
                owners: 0,
                owners_paid: 0,
                destroy_at: now,
            },
        }
    }

    /// Counts an allocation that the fast path did not make, and says whether to sample it.
    #[inline(always)]
    pub(crate) fn is_sampled(&mut self, size: Bytes, tlab: usize) -> bool {
        self.sampler.as_mut().is_some_and(|sampler| sampler.countdowns[tlab].advance(size))
    }

    /// Retires the buffers and hands over the queues, for a pause.
    pub(crate) fn hand_over<R: Runtime>(
        &mut self,
        memory: &Memory,
        cycle: &Cycle<R>,
        queues: &mut Queues,
        space: &mut Space,
    ) {
        // A pause may end the work that was behind. The next refill judges afresh.
        self.debt.lag = Lag::None;
        self.buffers.iter_mut().for_each(|buffer| buffer.retire(memory, space));
        queues.append(&mut self.queues);
        cycle.add_saved(&mut self.saved);
    }

    /// Hands over everything, its reservation included, for a thread that is not coming back.
    pub(crate) fn leave<R: Runtime>(
        &mut self,
        memory: &Memory,
        cycle: &Cycle<R>,
        queues: &mut Queues,
        space: &mut Space,
    ) {
        self.hand_over(memory, cycle, queues, space);
        space.cancel(&mut self.reservation);
        if let Some(run) = self.zeroing.take() {
            // SAFETY: the run is in no list, and its thread was lost in a fork before it became an object.
            unsafe { space.free_large(run) };
        }
    }
}
