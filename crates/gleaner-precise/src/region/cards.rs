//! The card table: a bit for every slot, and a card for every 64.
//!
//! Invariant: a card with a bit set is in some dirty card queue, put there by the thread that found it
//! clean. A pause therefore visits exactly the written slots, and never parses an object to find them.

use gleaner_core::memory::{Addr, Bitmap, Bytes, Span, ones};
use gleaner_core::os::prefetch;
use gleaner_core::sync::{AtomicU64, Ordering};

const SLOTS: usize = 64;

pub(crate) struct Cards {
    bits: Bitmap,
    base: Addr,
    slot_shift: u32,
}

impl Cards {
    /// `bits` has a bit for each `slot` from `base` on.
    pub(crate) fn new(bits: Bitmap, base: Addr, slot: Bytes) -> Self {
        Self { bits, base, slot_shift: slot.get().ilog2() }
    }

    #[inline(always)]
    fn bit(&self, slot: Addr) -> usize {
        (slot - self.base).get() >> self.slot_shift
    }

    pub(crate) fn card_of(&self, slot: Addr) -> usize {
        self.bit(slot) / SLOTS
    }

    #[inline(always)]
    pub(crate) fn is_dirty(&self, slot: Addr) -> bool {
        self.bits.get(self.bit(slot))
    }

    /// Remembers `slot`, and adds its card to `queue` if the card was clean.
    #[inline(always)]
    pub(crate) fn dirty(&self, slot: Addr, queue: &mut Vec<usize>) {
        let bit = self.bit(slot);
        // Release pairs with the Acquire in `take`: a worker may clean this card in the very pause in
        // which another dirties it, and must then see the slot's new value.
        if self.bits.words()[bit / SLOTS].fetch_or(1 << (bit % SLOTS), Ordering::Release) == 0 {
            queue.push(bit / SLOTS);
        }
    }

    /// Cleans `card`, and returns the slots that it remembered.
    #[inline]
    pub(crate) fn take(&self, card: usize) -> impl Iterator<Item = Addr> + use<> {
        let (first, shift) = (self.start_of(card), self.slot_shift);
        ones(self.bits.words()[card].swap(0, Ordering::Acquire))
            .map(move |index| first + Bytes::new(index << shift))
    }

    #[inline]
    pub(crate) fn prefetch(&self, card: usize) {
        prefetch(Addr::new(self.bits.words()[card].as_ptr()));
    }

    #[inline]
    pub(crate) fn prefetch_first_slot(&self, card: usize) {
        let first = self.bits.words()[card].load(Ordering::Relaxed).trailing_zeros() as usize;
        prefetch(self.start_of(card) + Bytes::new(first << self.slot_shift));
    }

    /// Forgets the slots of `card` that `keep` rejects, and says whether any are left. Only in a pause.
    pub(crate) fn retain(&self, card: usize, keep: impl Fn(Addr) -> bool) -> bool {
        let kept = self
            .take(card)
            .filter(|&slot| keep(slot))
            .fold(0, |word, slot| word | 1 << (self.bit(slot) % SLOTS));
        self.bits.words()[card].store(kept, Ordering::Relaxed);
        kept != 0
    }

    /// Forgets every slot in `span`, which is whole cards. Only in a pause.
    pub(crate) fn clean(&self, span: Span) {
        self.bits.clear_range::<false>(self.bit(span.start)..self.bit(span.end));
    }

    /// The word of the card at `address`. With every card clean, compaction borrows these words.
    #[inline(always)]
    pub(crate) fn word_at(&self, address: Addr) -> &AtomicU64 {
        &self.bits.words()[self.card_of(address)]
    }

    #[inline(always)]
    pub(crate) fn start_of(&self, card: usize) -> Addr {
        self.base + Bytes::new((card * SLOTS) << self.slot_shift)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    const CARDS: usize = 4;

    proptest! {
        #[test]
        fn cards_agree_with_a_set_of_slots(
            width in prop_oneof![Just(4), Just(8)].prop_map(Bytes::new),
            changes in vec((0..10, 0..CARDS * SLOTS), 1..60),
        ) {
            let base = Addr::exposed(1 << 20);
            let cards = Cards::new(Bitmap::new(CARDS * SLOTS).unwrap(), base, width);
            let mut twin = BTreeSet::new();
            for (change, index) in changes {
                let (slot, card) = (base + width * index, index / SLOTS);
                let span = Span::new(cards.start_of(card), width * SLOTS);
                let before: Vec<Addr> = twin.range(span.start..span.end).copied().collect();
                let keeps_below = match change {
                    0 => {
                        prop_assert_eq!(&Vec::from_iter(cards.take(card)), &before);
                        span.start
                    }
                    1 => {
                        cards.clean(span);
                        span.start
                    }
                    2 => {
                        let is_kept = |other: Addr| other < slot;
                        prop_assert_eq!(cards.retain(card, is_kept), before.into_iter().any(is_kept));
                        slot
                    }
                    _ => {
                        let mut queue = Vec::new();
                        cards.dirty(slot, &mut queue);
                        prop_assert_eq!(queue, Vec::from_iter(before.is_empty().then_some(card)));
                        twin.insert(slot);
                        span.end
                    }
                };
                twin.retain(|other| !(keeps_below..span.end).contains(other));
                let dirty = (0..CARDS * SLOTS).map(|index| base + width * index).filter(|&slot| cards.is_dirty(slot));
                prop_assert!(dirty.eq(twin.iter().copied()));
            }
        }
    }
}
