//! An object that can be checked on its own. It holds its serial number, size and slot count, then its slots, and
//! then filler words that are computed from the serial number.

use std::io::{Read, Write};
use std::ptr::NonNull;

use super::api::GC_end_stubborn_change;

pub const HEADER_WORDS: usize = 3;

/// Invariant: the memory was allocated and then stamped, and its users keep it reachable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block(NonNull<usize>);

impl Block {
    /// # Safety
    /// `memory` must have `words` words that nothing else uses, and those must cover the header and the slots.
    pub unsafe fn stamp(memory: NonNull<usize>, serial: usize, words: usize, slots: usize) -> Self {
        // With the top bit set, neither it nor the filling looks like an address.
        let (block, serial) = (Self(memory), serial | 1 << 63);
        [serial, words, slots].into_iter().enumerate().for_each(|(index, word)| block.write(index, word));
        (0..slots).for_each(|index| block.set_slot(index, 0));
        block.filling().for_each(|index| block.write(index, serial ^ index));
        block
    }

    /// # Safety
    /// `memory` must have been stamped, and be reachable.
    pub unsafe fn at(memory: NonNull<usize>) -> Self {
        Self(memory)
    }

    pub fn start(self) -> *mut usize {
        self.0.as_ptr()
    }

    pub fn serial(self) -> usize {
        self.read(0)
    }

    pub fn words(self) -> usize {
        self.read(1)
    }

    pub fn slots(self) -> usize {
        self.read(2)
    }

    pub fn slot(self, index: usize) -> usize {
        self.read(HEADER_WORDS + index)
    }

    pub fn set_slot(self, index: usize, word: usize) {
        self.write(HEADER_WORDS + index, word);
        self.report(word);
    }

    /// Has the kernel do the store, as `read(2)` into the slot.
    pub fn read_into_slot(self, index: usize, word: usize) {
        let (mut reader, mut writer) = std::io::pipe().expect("the system has a pipe to spare");
        // SAFETY: the block is reachable, `index` is below its slot count, and only this thread uses the slot.
        let slot = unsafe { self.0.add(HEADER_WORDS + index).cast::<[u8; size_of::<usize>()]>().as_mut() };
        writer
            .write_all(&word.to_ne_bytes())
            .and_then(|()| reader.read_exact(slot))
            .expect("a word fits in a pipe");
        self.report(word);
    }

    /// Tells the collector of a store, for seeds in which the program reports its own writes. `word` is kept in a
    /// register or on the stack until then, so that its target stays alive.
    fn report(self, word: usize) {
        GC_end_stubborn_change(self.start());
        std::hint::black_box(word);
    }

    pub fn check(self, serial: usize) {
        assert_eq!(self.serial(), serial, "the block at {:p} was overwritten", self.0);
        let damage = self.filling().find(|&index| self.read(index) != serial ^ index);
        assert_eq!(damage, None, "a word of the block at {:p} was overwritten", self.0);
    }

    /// The indices of the filler words that are written and checked: ever sparser ones, and the last.
    fn filling(self) -> impl Iterator<Item = usize> {
        let (first, end) = (HEADER_WORDS + self.slots(), self.words());
        let sample = std::iter::successors(Some(first), |index| Some(index + 1 + index / 16));
        sample.take_while(move |&index| index < end).chain((first < end).then_some(end - 1))
    }

    // Volatile: a collection may come between any two instructions, so stores must keep their order.
    fn read(self, index: usize) -> usize {
        // SAFETY: the block is allocated and reachable, and callers index within the size that was stamped.
        unsafe { self.0.add(index).read_volatile() }
    }

    fn write(self, index: usize, word: usize) {
        // SAFETY: `index` is within the block's size, and only the thread that holds a block writes to it.
        unsafe { self.0.add(index).write_volatile(word) }
    }
}
