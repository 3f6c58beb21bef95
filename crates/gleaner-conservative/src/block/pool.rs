//! The free blocks. The lowest that fit are taken first, so the heap stays dense and its top can go back.

use std::ops::Range;

use gleaner_core::memory::{Addr, Bitmap, Bytes};
use gleaner_core::os::{self, MapError};

use super::{BLOCK, Space};

/// Requests of up to this many blocks each remember where to start looking.
const HINTS: usize = 32;

pub(crate) struct Pool {
    taken: Bitmap,
    /// Free blocks that may be resident, and may not be zero.
    dirty: Bitmap,
    taken_count: usize,
    dirty_count: usize,
    /// No row of `n + 1` free blocks starts below `hints[n]`.
    hints: [usize; HINTS],
}

impl Pool {
    pub(crate) fn new(space: &Space) -> Result<Self, MapError> {
        let bitmap = || Bitmap::new(space.blocks.len());
        Ok(Self { taken: bitmap()?, dirty: bitmap()?, taken_count: 0, dirty_count: 0, hints: [1; HINTS] })
    }

    pub(crate) fn in_slabs(&self) -> Bytes {
        BLOCK * self.taken_count
    }

    /// The memory that is in slabs or was, and has not been returned.
    pub(crate) fn resident(&self) -> Bytes {
        BLOCK * (self.taken_count + self.dirty_count)
    }

    /// The lowest `count` free blocks that start at a multiple of `alignment`.
    pub(crate) fn find(&mut self, space: &Space, count: usize, alignment: Bytes) -> Option<Range<usize>> {
        let (base, total): (Addr, _) = (space.memory.start(), space.blocks.len());
        let mut start = self.hints[count.min(HINTS) - 1];
        loop {
            start = self.taken.first_clear(start..total)?;
            start = ((base + BLOCK * start).round_up(alignment) - base).get() / BLOCK.get();
            if start + count > total {
                return None;
            }
            match self.taken.first_set(start..start + count) {
                Some(obstacle) => start = obstacle,
                None => break,
            }
        }
        if count <= HINTS && alignment <= BLOCK {
            self.hints[count - 1] = start;
        }
        Some(start..start + count)
    }

    /// Takes free blocks.
    pub(crate) fn take(&mut self, blocks: Range<usize>) {
        self.taken_count += blocks.len();
        self.taken.set_range::<false>(blocks.clone());
        self.forget_dirt(blocks);
    }

    pub(crate) fn give_back(&mut self, blocks: Range<usize>) {
        self.taken_count -= blocks.len();
        self.dirty_count += blocks.len();
        for (shorter, hint) in self.hints.iter_mut().enumerate() {
            *hint = (*hint).min(blocks.start.saturating_sub(shorter).max(1));
        }
        self.taken.clear_range::<false>(blocks.clone());
        self.dirty.set_range::<false>(blocks);
    }

    /// Zeroes those of these free blocks that are not zero already.
    pub(crate) fn zero(&self, space: &Space, blocks: Range<usize>) {
        debug_assert_eq!(self.taken.first_set(blocks.clone()), None);
        let mut at = blocks.start;
        while let Some(start) = self.dirty.first_set(at..blocks.end) {
            at = self.dirty.first_clear(start..blocks.end).unwrap_or(blocks.end);
            let memory = space.memory.start() + BLOCK * start;
            // SAFETY: the blocks are in the reservation and free.
            unsafe { memory.as_ptr::<u8>().write_bytes(0, BLOCK.get() * (at - start)) };
        }
    }

    /// Returns these free blocks to the system, or as many as make whole pages.
    pub(crate) fn discard(&mut self, space: &Space, blocks: Range<usize>) {
        let per_page = os::page_size().get().div_ceil(BLOCK.get());
        let blocks = blocks.start.next_multiple_of(per_page)..blocks.end / per_page * per_page;
        if self.dirty.first_set(blocks.clone()).is_some() {
            assert_eq!(self.taken.first_set(blocks.clone()), None);
            // SAFETY: as just checked, the blocks are in no slab.
            unsafe { space.discard(blocks.clone()) };
            self.forget_dirt(blocks);
        }
    }

    /// Returns free blocks to the system, the highest first, until at most `most` is resident.
    pub(crate) fn trim(&mut self, space: &Space, most: Bytes) {
        let mut end = space.frontier();
        while self.resident() > most {
            let Some(last) = self.dirty.last_set(end) else { return };
            let excess = (self.resident() - most).get().div_ceil(BLOCK.get());
            let length = (0..=last).rev().take(excess).take_while(|&block| self.dirty.get(block)).count();
            end = last + 1 - length;
            self.discard(space, end..last + 1);
        }
    }

    fn forget_dirt(&mut self, blocks: Range<usize>) {
        self.dirty_count -= self.dirty.count(blocks.clone());
        self.dirty.clear_range::<false>(blocks);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_what_a_naive_first_fit_finds() {
        let space = Space::new(Bytes::mib(16)).unwrap();
        let (mut pool, mut random) = (Pool::new(&space).unwrap(), fastrand::Rng::with_seed(3));
        let (mut twin, mut held) = (vec![false; space.blocks.len()], Vec::<Range<usize>>::new());
        for _ in 0..20_000 {
            if random.u8(..20) < 9 && !held.is_empty() {
                let blocks = held.swap_remove(random.usize(..held.len()));
                twin[blocks.clone()].fill(false);
                pool.give_back(blocks);
                continue;
            }
            let (count, step) =
                (1 + (random.usize(..64) >> random.u8(..6)), 1 << random.u8(..8).saturating_sub(5));
            let fits =
                |&start: &usize| twin.get(start..start + count).is_some_and(|row| !row.contains(&true));
            let expected = (step..twin.len()).step_by(step).find(fits).map(|start| start..start + count);
            assert_eq!(pool.find(&space, count, BLOCK * step), expected);
            if let Some(blocks) = expected {
                twin[blocks.clone()].fill(true);
                pool.take(blocks.clone());
                held.push(blocks);
            }
        }
        assert_eq!(pool.in_slabs(), BLOCK * twin.iter().filter(|&&taken| taken).count());
    }
}
