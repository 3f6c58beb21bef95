//! Picking the cells that a profile samples, with no help from the fast path.
//!
//! Each thread counts down the bytes until its next sample, and a whole run is subtracted when it is renewed. If the
//! sample falls inside the run, the run is cut to end with that cell. The fast path never hands out a last cell, so the
//! slow path sees it. It would be simpler to sample whichever allocation renews a run, but allocation sites that take
//! turns would fall into step with the runs, and the profile would be biased.
//!
//! We do not see who takes the cells of a list, except for its first. So a list ends with the cell that was picked,
//! and the first cell of the next list is sampled in its place.

use std::cell::Cell;

use gleaner_core::memory::{Bytes, Span};
use gleaner_core::observe::profile::Countdown;
use gleaner_core::sync::Ordering::Relaxed;

use super::{Class, Run, Space};

/// The flags of a run: its last cell is to be sampled, and the first cell of its next list is.
const LAST_CELL: u8 = 1;
const NEXT_LIST: u8 = 2;

/// What one thread keeps for sampling, and alone uses. It must be started before the thread allocates.
pub(crate) struct Sampler {
    countdown: Cell<Countdown>,
    /// Whether the object that the thread has just been given is to be sampled.
    has_picked: Cell<bool>,
}

impl Sampler {
    pub(crate) fn start(&self, countdown: Countdown) {
        self.countdown.set(countdown);
    }

    /// Whether `size` can be taken from `run` with no sample.
    #[inline(always)]
    pub(super) fn is_far(&self, run: &Run, size: Bytes) -> bool {
        size <= self.countdown.get().left() && run.sample.load(Relaxed) == 0
    }

    #[inline(always)]
    pub(super) fn skip(&self, size: Bytes) {
        let mut countdown = self.countdown.get();
        countdown.skip(size);
        self.countdown.set(countdown);
    }

    /// Whether to sample the object that was last given to the thread. It says so once.
    #[inline(always)]
    pub(crate) fn take_pick(&self) -> bool {
        self.has_picked.replace(false)
    }

    /// Counts an object that comes from no run.
    #[inline(always)]
    pub(crate) fn count_object(&self, size: Bytes) {
        self.has_picked.set(self.advance(size));
    }

    #[inline(always)]
    fn advance(&self, size: Bytes) -> bool {
        let mut countdown = self.countdown.get();
        let is_sampled = countdown.advance(size);
        self.countdown.set(countdown);
        is_sampled
    }

    /// [`Run::renew`], for a run that is empty or whose last cell is being handed out.
    #[inline(never)]
    pub(super) fn renew(&self, run: &Run, space: &Space, class: Class, most: usize) -> Option<Span> {
        if run.ends_at_sample() {
            run.drop_sample();
            self.has_picked.set(true);
        }
        let left = self.countdown.get().left();
        let cells = run.renew(
            space,
            class,
            if left < class.cell() * most { class.cells_in(left) + 1 } else { most },
        )?;
        if self.advance(cells.size()) {
            run.sample.store(run.sample.load(Relaxed) | LAST_CELL, Relaxed);
        }
        Some(cells)
    }

    /// To be called when a list has been made from `run`.
    pub(super) fn count_list(&self, run: &Run) {
        self.has_picked.set(run.sample.load(Relaxed) & NEXT_LIST != 0);
        run.sample.store(if run.ends_at_sample() { NEXT_LIST } else { 0 }, Relaxed);
    }
}

impl Run {
    #[inline(always)]
    pub(super) fn ends_at_sample(&self) -> bool {
        self.sample.load(Relaxed) & LAST_CELL != 0
    }

    /// A run that is given up loses its sample with its other cells, which keeps each object's chance the same.
    #[inline(always)]
    pub(super) fn drop_sample(&self) {
        self.sample.store(self.sample.load(Relaxed) & !LAST_CELL, Relaxed);
    }
}
