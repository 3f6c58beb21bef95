//! Where compaction puts each object.
//!
//! The objects that start in one block of 64 words move together. An object's new address is its block's
//! origin plus a word for each marked word before it in the block, and one for each object before it that
//! gains a hash word. The tables cost nothing: origins borrow the clean cards, and the objects that grow
//! are noted in the valid bitmap, which the marks are about to replace.

use gleaner_core::memory::{Addr, Bitmap, Bytes, Span};
use gleaner_core::sync::Ordering::Relaxed;

use crate::region::{Attributes, Memory, RegionId, RegionMap};

const BLOCK_WORDS: usize = 64;

pub(super) struct Forwarding<'a> {
    memory: &'a Memory,
    map: RegionMap,
    marks: &'a Bitmap,
    growing: &'a Bitmap,
}

/// An object's place, and whether moving adds a word to it.
type Member = (Span, bool);

impl<'a> Forwarding<'a> {
    pub(super) fn new(memory: &'a Memory) -> Self {
        Self { memory, map: memory.map, marks: memory.marks(), growing: memory.valid() }
    }

    /// The new address of the marked object at `object`, once every chain is planned.
    #[inline(always)]
    pub(super) fn place_of(&self, object: Addr) -> Addr {
        if !self.map.at(object).has(Attributes::CONDEMNED) {
            return object;
        }
        // Relaxed, throughout: the crew orders planning before moving.
        let origin = self.memory.cards.word_at(self.block_of(object)).load(Relaxed) as usize;
        object.with_bits(origin)
            + self.before_in_block(self.marks, object)
            + self.before_in_block(self.growing, object)
    }

    /// Plans the moves of one chain, and sets each region's live bytes to what it will hold.
    ///
    /// # Safety
    /// The marks must be complete, and no other thread may be using these regions.
    pub(super) unsafe fn plan(&self, chain: &[RegionId]) {
        let mut destinations = chain.iter().map(|&region| self.map.span(region));
        let mut room = Span::EMPTY;
        let mut block: Vec<Member> = Vec::new();
        for &region in chain {
            self.growing.clear_range::<false>(self.map.bits(self.map.span(region)));
            self.memory.remove_live(region, self.memory.live(region));
            // SAFETY: the caller's promise.
            let mut objects = unsafe { self.memory.objects(self.marks, region) }.peekable();
            while let Some((object, header, size)) = objects.next() {
                block.push((Span::new(object.addr(), size), header.grows_when_moved()));
                if objects
                    .peek()
                    .is_some_and(|(next, ..)| self.block_of(next.addr()) == self.block_of(object.addr()))
                {
                    continue;
                }
                // A block always fits in its own region, where no object moves up.
                while end_of(&block, room.start, |_| {}) > room.end {
                    self.close(room);
                    room = destinations.next().expect("a chain fits in itself");
                }
                let first = block[0].0.start;
                let origin = room.start - self.before_in_block(self.marks, first);
                self.memory.cards.word_at(self.block_of(first)).store(origin.bits() as u64, Relaxed);
                room.start = end_of(&block, room.start, |grows| {
                    self.growing.set_range::<false>(self.map.bit(grows)..self.map.bit(grows) + 1);
                });
                block.clear();
            }
        }
        self.close(room);
    }

    /// Records how full a destination is, given the `room` left at its end.
    fn close(&self, room: Span) {
        if room != Span::EMPTY {
            let region = self.map.region_of(room.end - Bytes::WORD);
            self.memory.add_live(region, self.memory.geometry.region - room.size());
        }
    }

    #[inline(always)]
    fn block_of(&self, address: Addr) -> Addr {
        self.map.address(self.map.bit(address) / BLOCK_WORDS * BLOCK_WORDS)
    }

    /// A word for each bit of `bitmap` before `address` in its block.
    #[inline(always)]
    fn before_in_block(&self, bitmap: &Bitmap, address: Addr) -> Bytes {
        let bit = self.map.bit(address);
        let before = bitmap.words()[bit / BLOCK_WORDS].load(Relaxed) & ((1 << (bit % BLOCK_WORDS)) - 1);
        Bytes::WORD * before.count_ones() as usize
    }
}

/// Where `block` ends if it is placed at `start`. Calls `grows` with each object that then gains a word.
fn end_of(block: &[Member], start: Addr, mut grows: impl FnMut(Addr)) -> Addr {
    block.iter().fold(start, |place, &(object, grows_when_moved)| {
        let gains_word = grows_when_moved && place != object.start;
        if gains_word {
            grows(object.start);
        }
        place + object.size() + Bytes::WORD * usize::from(gains_word)
    })
}
