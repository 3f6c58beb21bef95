//! The free blocks. The lowest that fit are taken first, so the heap stays dense and its top can go back.

use std::ops::Range;

use gleaner_core::memory::{Bytes, CommitError, Footprint, LARGEST_STEP};
use gleaner_core::os::{self, MapError};

use super::{BLOCK, Space};

/// Requests of up to this many blocks each remember where to start looking.
const HINTS: usize = 32;

/// Its two bitmaps are in the [`Space`], since they grow with it. Beyond the frontier all is free and clean.
pub(crate) struct Pool {
    /// The blocks in slabs. `Space::taken` also has those where something else in the process is mapped.
    taken_count: usize,
    dirty_count: usize,
    /// No row of `n + 1` free blocks starts below `hints[n]`.
    hints: [usize; HINTS],
}

impl Pool {
    pub(crate) fn new() -> Self {
        Self { taken_count: 0, dirty_count: 0, hints: [1; HINTS] }
    }

    pub(crate) fn in_slabs(&self) -> Bytes {
        BLOCK * self.taken_count
    }

    /// The memory that is in slabs or was, and has not been returned.
    pub(crate) fn resident(&self) -> Bytes {
        BLOCK * (self.taken_count + self.dirty_count)
    }

    pub(crate) fn footprint(&self, space: &Space) -> Footprint {
        Footprint { resident: self.resident(), committed: space.memory.committed(), pledged: Bytes::ZERO }
    }

    /// The lowest `count` free blocks that start at a multiple of `alignment`, committed. `None` if the
    /// range has no such row.
    pub(crate) fn find(
        &mut self,
        space: &Space,
        count: usize,
        alignment: Bytes,
    ) -> Result<Option<Range<usize>>, MapError> {
        while let Some(blocks) = self.first_fit(space, count, alignment) {
            let is_dirty =
                blocks.end <= space.frontier() && space.dirty.first_clear(blocks.clone()).is_none();
            match if is_dirty { Ok(()) } else { space.commit(blocks.clone()) } {
                Ok(()) => return Ok(Some(blocks)),
                Err(CommitError::Occupied(offsets)) => {
                    let foreign = offsets.start.get() / BLOCK.get()..offsets.end.get() / BLOCK.get();
                    space.extend_to(foreign.end)?;
                    space.taken.set_range::<false>(foreign);
                }
                Err(CommitError::Refused(_)) if self.dirty_count > 0 && self.trim(space, Bytes::ZERO) => {}
                Err(CommitError::Refused(error)) => return Err(error),
            }
        }
        Ok(None)
    }

    fn first_fit(&mut self, space: &Space, count: usize, alignment: Bytes) -> Option<Range<usize>> {
        let (base, frontier) = (space.bounds().start, space.frontier());
        let mut start = self.hints[count.min(HINTS) - 1];
        loop {
            start = space.taken.first_clear(start..frontier).unwrap_or(start.max(frontier));
            start = ((base + BLOCK * start).round_up(alignment) - base).get() / BLOCK.get();
            if start + count > space.blocks.len() {
                return None;
            }
            match space.taken.first_set(start..frontier.min(start + count)) {
                Some(obstacle) => start = obstacle,
                None => break,
            }
        }
        if count <= HINTS && alignment <= BLOCK {
            self.hints[count - 1] = start;
        }
        Some(start..start + count)
    }

    /// Takes blocks that [`find`](Self::find) has just returned.
    pub(crate) fn take(&mut self, space: &Space, blocks: Range<usize>) {
        self.taken_count += blocks.len();
        space.taken.set_range::<false>(blocks.clone());
        self.forget_dirt(space, blocks);
    }

    pub(crate) fn give_back(&mut self, space: &Space, blocks: Range<usize>) {
        self.taken_count -= blocks.len();
        self.dirty_count += blocks.len();
        for (shorter, hint) in self.hints.iter_mut().enumerate() {
            *hint = (*hint).min(blocks.start.saturating_sub(shorter).max(1));
        }
        space.taken.clear_range::<false>(blocks.clone());
        space.dirty.set_range::<false>(blocks);
    }

    /// Zeroes those of these free blocks that are not zero already.
    pub(crate) fn zero(&self, space: &Space, blocks: Range<usize>) {
        debug_assert_eq!(space.taken.first_set(blocks.clone()), None);
        let mut at = blocks.start;
        while let Some(start) = space.dirty.first_set(at..blocks.end) {
            at = space.dirty.first_clear(start..blocks.end).unwrap_or(blocks.end);
            let memory = space.bounds().start + BLOCK * start;
            // SAFETY: the blocks are free, and dirty ones are committed.
            unsafe { memory.as_ptr::<u8>().write_bytes(0, BLOCK.get() * (at - start)) };
        }
    }

    /// Returns these free blocks to the system, or as many as make whole pages. They must be found again
    /// before they are taken.
    pub(crate) fn discard(&mut self, space: &Space, blocks: Range<usize>) {
        assert_eq!(space.taken.first_set(blocks.clone()), None);
        // Addresses go back only in whole chunks, so the clean free blocks on either side go along.
        let is_idle =
            |&block: &usize| block >= space.frontier() || !space.taken.get(block) && !space.dirty.get(block);
        let reach = LARGEST_STEP.get() / BLOCK.get();
        let below = (0..blocks.start).rev().take(reach).take_while(is_idle).count();
        let above = (blocks.end..space.blocks.len()).take(reach).take_while(is_idle).count();
        let per_page = os::page_size().get().div_ceil(BLOCK.get());
        let free =
            (blocks.start - below).next_multiple_of(per_page)..(blocks.end + above) / per_page * per_page;
        let blocks = blocks.start.max(free.start)..blocks.end.min(free.end);
        if space.dirty.first_set(blocks.clone()).is_some() {
            self.forget_dirt(space, blocks);
            // SAFETY: the blocks are in no slab, and zeros are what describes a free and clean one.
            unsafe { space.memory.release(BLOCK * free.start..BLOCK * free.end) };
        }
    }

    /// Returns free blocks to the system, the highest first, until at most `most` is resident. Says whether
    /// any went.
    pub(crate) fn trim(&mut self, space: &Space, most: Bytes) -> bool {
        let (mut end, before) = (space.frontier(), self.dirty_count);
        while self.resident() > most {
            let Some(last) = space.dirty.last_set(end) else { break };
            let excess = (self.resident() - most).get().div_ceil(BLOCK.get());
            let length = (0..=last).rev().take(excess).take_while(|&block| space.dirty.get(block)).count();
            end = last + 1 - length;
            self.discard(space, end..last + 1);
        }
        self.dirty_count < before
    }

    fn forget_dirt(&mut self, space: &Space, blocks: Range<usize>) {
        self.dirty_count -= space.dirty.count(blocks.clone());
        space.dirty.clear_range::<false>(blocks);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_what_a_naive_first_fit_finds() {
        let space = Space::new(Bytes::mib(16)).unwrap();
        let (mut pool, mut random) = (Pool::new(), fastrand::Rng::with_seed(3));
        let (mut twin, mut held) = (vec![false; space.blocks.len()], Vec::<Range<usize>>::new());
        for _ in 0..20_000 {
            if random.u8(..20) < 9 && !held.is_empty() {
                let blocks = held.swap_remove(random.usize(..held.len()));
                twin[blocks.clone()].fill(false);
                pool.give_back(&space, blocks);
                continue;
            }
            let (count, step) =
                (1 + (random.usize(..64) >> random.u8(..6)), 1 << random.u8(..8).saturating_sub(5));
            let fits =
                |&start: &usize| twin.get(start..start + count).is_some_and(|row| !row.contains(&true));
            let expected = (step..twin.len()).step_by(step).find(fits).map(|start| start..start + count);
            assert_eq!(pool.find(&space, count, BLOCK * step), Ok(expected.clone()));
            if let Some(blocks) = expected {
                twin[blocks.clone()].fill(true);
                pool.take(&space, blocks.clone());
                held.push(blocks);
            }
        }
        assert_eq!(pool.in_slabs(), BLOCK * twin.iter().filter(|&&taken| taken).count());
    }
}
