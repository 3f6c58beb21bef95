//! A side bitmap that several threads may change at once.
//!
//! Every access is `Relaxed`: a bit only records a fact, and whoever acts on it is ordered by
//! something stronger, such as a pause, a lock or a worklist hand-over.

use std::ops::Range;

use super::Table;
use crate::os::MapError;
use crate::sync::{AtomicU64, Ordering::Relaxed};

const BITS: usize = u64::BITS as usize;

/// The positions of the set bits of `word`, lowest first.
#[inline(always)]
pub fn ones(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        (word != 0).then(|| {
            let position = word.trailing_zeros() as usize;
            word &= word - 1;
            position
        })
    })
}

/// A fixed number of bits, all clear at first.
#[derive(Debug)]
pub struct Bitmap {
    words: Table<AtomicU64>,
}

impl Bitmap {
    /// A bitmap of at least `bits` bits.
    pub fn new(bits: usize) -> Result<Self, MapError> {
        Ok(Self { words: Table::new(bits.div_ceil(BITS))? })
    }

    pub(super) fn over(words: Table<AtomicU64>) -> Self {
        Self { words }
    }

    /// The words of 64 bits; bit `n` is bit `n % 64` of word `n / 64`.
    #[inline(always)]
    pub fn words(&self) -> &Table<AtomicU64> {
        &self.words
    }

    /// Whether `bit` is set.
    #[inline(always)]
    pub fn get(&self, bit: usize) -> bool {
        self.words[bit / BITS].load(Relaxed) >> (bit % BITS) & 1 != 0
    }

    /// Sets `bits`. Without `SHARED`, no other thread may be changing the words at either end.
    #[inline]
    pub fn set_range<const SHARED: bool>(&self, bits: Range<usize>) {
        self.for_each_word(bits, |word, mask| match mask {
            u64::MAX => word.store(mask, Relaxed),
            _ if SHARED => _ = word.fetch_or(mask, Relaxed),
            _ => word.store(word.load(Relaxed) | mask, Relaxed),
        });
    }

    /// Clears `bits`. Without `SHARED`, no other thread may be changing the words at either end.
    #[inline]
    pub fn clear_range<const SHARED: bool>(&self, bits: Range<usize>) {
        self.for_each_word(bits, |word, mask| {
            // Reading first leaves untouched pages of the table untouched.
            let old = word.load(Relaxed);
            match old & mask {
                0 => {}
                _ if SHARED && mask != u64::MAX => _ = word.fetch_and(!mask, Relaxed),
                _ => word.store(old & !mask, Relaxed),
            }
        });
    }

    /// Sets the non-empty range `bits`, and says whether this call was the one that set its first bit.
    #[inline(always)]
    pub fn claim_range<const SHARED: bool>(&self, bits: Range<usize>) -> bool {
        let shift = bits.start % BITS;
        let count = bits.end - bits.start;
        let mask = (u64::MAX >> (BITS - count.min(BITS))) << shift;
        let word = &self.words[bits.start / BITS];
        let first = 1 << shift;
        if SHARED {
            if word.fetch_or(mask, Relaxed) & first != 0 {
                return false;
            }
        } else {
            let old = word.load(Relaxed);
            if old & first != 0 {
                return false;
            }
            word.store(old | mask, Relaxed);
        }
        if shift + count > BITS {
            self.set_range::<SHARED>(bits.start - shift + BITS..bits.end);
        }
        true
    }

    /// The first set bit in `bits`.
    #[inline]
    pub fn first_set(&self, bits: Range<usize>) -> Option<usize> {
        self.first_unlike(bits, 0)
    }

    /// The first clear bit in `bits`.
    #[inline]
    pub fn first_clear(&self, bits: Range<usize>) -> Option<usize> {
        self.first_unlike(bits, u64::MAX)
    }

    /// The last set bit below `end`.
    pub fn last_set(&self, end: usize) -> Option<usize> {
        (0..end.div_ceil(BITS)).rev().find_map(|index| {
            let beyond = ((index + 1) * BITS).saturating_sub(end);
            let word = self.words[index].load(Relaxed) & (u64::MAX >> beyond);
            word.checked_ilog2().map(|bit| index * BITS + bit as usize)
        })
    }

    /// The number of set bits in `bits`.
    pub fn count(&self, bits: Range<usize>) -> usize {
        let mut count = 0;
        self.for_each_word(bits, |word, mask| count += (word.load(Relaxed) & mask).count_ones() as usize);
        count
    }

    #[inline(always)]
    fn first_unlike(&self, bits: Range<usize>, background: u64) -> Option<usize> {
        let mut at = bits.start;
        while at < bits.end {
            let rest = (self.words[at / BITS].load(Relaxed) ^ background) >> (at % BITS);
            if rest != 0 {
                let found = at + rest.trailing_zeros() as usize;
                return (found < bits.end).then_some(found);
            }
            at = (at | (BITS - 1)) + 1;
        }
        None
    }

    #[inline(always)]
    fn for_each_word(&self, bits: Range<usize>, mut visit: impl FnMut(&AtomicU64, u64)) {
        if bits.is_empty() {
            return;
        }
        let head = u64::MAX << (bits.start % BITS);
        let tail = u64::MAX >> (BITS - 1 - (bits.end - 1) % BITS);
        match &self.words[bits.start / BITS..=(bits.end - 1) / BITS] {
            [first, middle @ .., last] => {
                visit(first, head);
                middle.iter().for_each(|word| visit(word, u64::MAX));
                visit(last, tail);
            }
            only => visit(&only[0], head & tail),
        }
    }
}
