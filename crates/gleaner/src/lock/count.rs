//! Keeping count of what the contents of a lock own, as they change.
//!
//! The contents are measured after a write. That takes constant time unless they have many items that own
//! something themselves, such as a `Vec<String>`. Such contents are measured after every write while the thread has
//! credit, and otherwise after one in so many. So a write costs about the same at any size.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use gleaner_precise::{Bytes, Owned};

use crate::runtime::SafeRuntime;
use crate::{Meter, Trace};

pub(super) type RawMutator = gleaner_precise::Mutator<SafeRuntime>;

/// The items that are looked at after any write.
const FEW_ITEMS: usize = 2;
const RESOURCE_BITS: u32 = 23;
const MOST_RESOURCES: usize = (1 << RESOURCE_BITS) - 1;
const MOST_BYTES: usize = (1 << (63 - RESOURCE_BITS)) - 1;
const IS_COUNTED: u64 = 1 << 63;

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
        decode(self.0.load(Relaxed))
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
        let measured = Meter::within(contents, FEW_ITEMS).map(|(owned, _)| owned);
        if let Some(owned) = measured.or_else(|| sample(contents))
            && encode(owned) != self.0.load(Relaxed)
        {
            self.report(m, owned);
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

#[inline(always)]
fn decode(word: u64) -> Owned {
    let word = (word & !IS_COUNTED) as usize;
    Owned { size: Bytes::new(word >> RESOURCE_BITS), resources: word & MOST_RESOURCES }
}

/// Decides how many items a thread may look at after a write.
#[derive(Clone, Copy)]
struct Allowance {
    credit: usize,
    phase: u64,
}

thread_local! {
    /// It is the thread's and not the attachment's, so that attaching for each small job earns nothing.
    static ALLOWANCE: Cell<Allowance> = const { Cell::new(Allowance { credit: 1 << 16, phase: 0 }) };
}

/// What `contents` own, unless this write is to be passed over.
#[inline(never)]
fn sample<'m, T: Trace<'m>>(contents: &T) -> Option<Owned> {
    let Allowance { credit, phase } = ALLOWANCE.get();
    // Multiples of the golden ratio are spread evenly, even among every second or third write. They give a
    // budget of at least `n` about three times in `n` writes.
    let phase = phase.wrapping_add(0x9E37_79B9_7F4A_7C15);
    let drawn = 4 << phase.leading_zeros().min(48);
    let (credit, budget) = (credit + 1, credit.max(drawn));
    let measured = Meter::within(contents, budget);
    // A failure may have looked at any share of its budget.
    let spent = measured.map_or(budget / 2, |(_, left)| budget - left);
    ALLOWANCE.set(Allowance { credit: credit.saturating_sub(spent), phase });
    Some(measured?.0)
}
