//! Keeping count of what the contents of a lock own, as they change.
//!
//! The contents are measured after a write. That takes constant time unless they have items that own something
//! themselves, as a `Vec<String>` does. Looking at those after every write would make a loop quadratic, so a thread
//! has credit for it, which writes earn, and growth earns more. Without credit, or if the last few writes have
//! changed nothing, contents of `n` items are measured after one write in about `n`.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use gleaner_precise::{Bytes, Owned};

use crate::runtime::SafeRuntime;
use crate::{Meter, Trace};

pub(super) type RawMutator = gleaner_precise::Mutator<SafeRuntime>;

const RESOURCE_BITS: u32 = 22;
const SIZE_BITS: u32 = 38;
const MOST_RESOURCES: usize = (1 << RESOURCE_BITS) - 1;
const MOST_BYTES: usize = (1 << SIZE_BITS) - 1;
const IS_COUNTED: u64 = 1 << (RESOURCE_BITS + SIZE_BITS);
/// The top three bits count the measurements in a row that found no change.
const UNCHANGED: u64 = IS_COUNTED << 1;
const STEADY: u64 = 7 * UNCHANGED;

/// The items that a thread may look at for each write, and the bytes of growth that earn it one more.
const ITEMS_PER_WRITE: usize = 4;
const BYTES_PER_ITEM: usize = 16;
/// Growth earns no more credit than this, beyond what it took to find.
const MOST_EARNED: usize = 1 << 20;
/// Steady contents with fewer items than this are measured as seldom as if they had so many.
const FEWEST_SAMPLED: usize = 32;

// These are the thread's and not the attachment's, so that attaching for each small job earns nothing.
thread_local! {
    /// How many items the thread may look at.
    static CREDIT: Cell<usize> = const { Cell::new(1 << 16) };
    static PHASE: Cell<u64> = const { Cell::new(0) };
}

/// What the heap was last told that the contents own. Zero for a lock that is not counted by itself: one in a
/// [`Leaf`](crate::Leaf), or in another lock. Relaxed: only the lock's writer uses it.
#[derive(Default)]
pub(super) struct Count(AtomicU64);

impl Count {
    pub(super) const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    #[inline(always)]
    pub(super) fn get(&self) -> Owned {
        let word = self.0.load(Relaxed) as usize;
        Owned { size: Bytes::new(word >> RESOURCE_BITS & MOST_BYTES), resources: word & MOST_RESOURCES }
    }

    /// Returns as much of `owned` as fits.
    #[inline(always)]
    pub(super) fn set(&self, owned: Owned) -> Owned {
        self.0.store(encode(owned), Relaxed);
        self.get()
    }

    pub(super) fn forget(&self) {
        self.0.store(0, Relaxed);
    }

    /// Tells the heap what `contents` own after a write.
    #[inline(always)]
    pub(super) fn update<'m, T: Trace<'m>>(&self, m: &RawMutator, contents: &T) {
        let word = self.0.load(Relaxed);
        match Meter::within(contents, 0) {
            Some((owned, _)) if encode(owned) == word => {}
            Some((owned, _)) => self.report(m, owned),
            None => {
                let sample = next_sample();
                if word < STEADY || sample >= FEWEST_SAMPLED {
                    self.update_items(m, contents, sample);
                }
            }
        }
    }

    #[inline(never)]
    fn update_items<'m, T: Trace<'m>>(&self, m: &RawMutator, contents: &T, sample: usize) {
        let (word, credit) = (self.0.load(Relaxed), CREDIT.get() + ITEMS_PER_WRITE);
        let budget = if word < STEADY { credit.max(sample) } else { sample };
        let Some((owned, left)) = Meter::within(contents, budget) else {
            // It may have looked at any share of its budget.
            return CREDIT.set(credit.saturating_sub(budget / 2));
        };
        let (spent, growth) = (budget - left, owned.size.saturating_sub(self.get().size));
        CREDIT.set(credit.saturating_sub(spent) + (growth.get() / BYTES_PER_ITEM).min(MOST_EARNED + spent));
        // A script that is under a limit must not be able to hide growth behind idle writes.
        if encode(owned) != word % UNCHANGED || m.heap().memory_limit().is_some() {
            self.report(m, owned);
        } else if word < STEADY {
            self.0.store(word + UNCHANGED, Relaxed);
        }
    }

    #[inline(never)]
    fn report(&self, m: &RawMutator, owned: Owned) {
        if self.0.load(Relaxed) != 0 {
            m.count_owned(self.get(), self.set(owned));
        }
    }
}

#[inline(always)]
fn encode(Owned { size, resources }: Owned) -> u64 {
    IS_COUNTED | (size.get().min(MOST_BYTES) << RESOURCE_BITS | resources.min(MOST_RESOURCES)) as u64
}

/// A number of items, which is at least `n` in about one call out of `n`. Multiples of the golden ratio spread
/// those calls evenly, even over every second or third one.
#[inline(always)]
fn next_sample() -> usize {
    PHASE.set(PHASE.get().wrapping_add(0x9E37_79B9_7F4A_7C15));
    1 << (PHASE.get() | 1 << 16).leading_zeros()
}
