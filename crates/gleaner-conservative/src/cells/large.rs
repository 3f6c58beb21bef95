//! Objects that have a slab to themselves.

use std::ops::Range;

use gleaner_core::memory::{Addr, Bytes, Span};
use gleaner_core::sync::Ordering::{Relaxed, Release};
use gleaner_core::sync::fence;

use super::pages::may_be_sparse;
use super::{BLOCK, Caller, Cells, Interior, Object, Row, Slabs, Status, Supply};
use crate::kind::Kind;

/// A large object that is wanted.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Large {
    pub(crate) kind: Kind,
    /// Whole granules.
    pub(crate) size: Bytes,
    /// Whole blocks, which it may grow to fill.
    pub(crate) room: Bytes,
    pub(crate) alignment: Bytes,
    pub(crate) interior: Interior,
}

/// Blocks that have been taken for a large object, and are in no slab yet.
pub(crate) struct Reserved {
    blocks: Range<usize>,
    dirty: Span,
}

impl Slabs<'_> {
    /// Takes the blocks for a large object, unless that would exceed the capacity.
    pub(crate) fn reserve(&self, large: &Large) -> Option<Reserved> {
        let (space, is_cleared) = (&self.cells.space, self.cells.kinds.get(large.kind).is_cleared());
        let row = Row {
            size: large.room,
            alignment: large.alignment.max(BLOCK),
            is_costly: large.interior == Interior::Anywhere && !large.kind.is_uncollectable(),
            is_sparse: may_be_sparse(large.room, is_cleared),
        };
        let mut blocks = self.find_blocks(row)?;
        self.note_request(large.size);
        if is_cleared && space.dirty.first_set(blocks.clone()).is_some() && self.returns(large.size) {
            self.supply().pool.discard(space, blocks);
            blocks = self.find_blocks(row)?;
        }
        let dirty = self.take_blocks(blocks.clone(), row);
        self.cells.counters.allocated.fetch_add(large.size.get(), Relaxed);
        Some(Reserved { blocks, dirty: if is_cleared { dirty } else { Span::EMPTY } })
    }

    fn note_request(&self, size: Bytes) {
        let Supply { pool, sizing, .. } = &mut *self.supply();
        pool.pages.request(size);
        sizing.note_request(size);
    }

    /// The blocks that would give a large object `room`, if they are free and no false pointer leads there.
    pub(crate) fn blocks_after(&self, object: Object, room: Bytes) -> Option<Range<usize>> {
        let (space, slab) = (&self.cells.space, self.cells.space.slab(object.slab));
        let blocks = object.slab.index() + slab.blocks()..object.slab.index() + room.get() / BLOCK.get();
        let known = blocks.start..blocks.end.min(space.frontier());
        let is_free =
            space.taken.first_set(known.clone()).or_else(|| space.blacklisted.first_set(known)).is_none();
        // An object that only its first page keeps must move to grow, and so become an ordinary one.
        let is_ordinary = space.blocks[object.slab.index()].reciprocal.load(Relaxed) == 0;
        (slab.is(Status::Large) && is_ordinary && blocks.end <= space.blocks.len() && is_free)
            .then_some(blocks)
    }

    /// Gives a large object `room` where it is, if that is possible. `None` if it would exceed the capacity.
    pub(crate) fn extend(&self, object: Object, room: Bytes) -> Option<bool> {
        let (space, is_cleared) = (&self.cells.space, self.cells.kinds.get(object.kind).is_cleared());
        let Some(blocks) = self.blocks_after(object, room) else { return Some(false) };
        let size = BLOCK * blocks.len();
        if self.in_slabs() + size > self.sizing().capacity() {
            return None;
        }
        if space.commit(blocks.clone()).is_err() {
            return Some(false);
        }
        self.note_request(room);
        let row = Row { size, alignment: BLOCK, is_costly: true, is_sparse: may_be_sparse(room, is_cleared) };
        let dirty = self.take_blocks(blocks.clone(), row);
        if is_cleared {
            // SAFETY: the blocks are committed, and have just been taken.
            unsafe { zero(dirty) };
        }
        space.extend_slab(object.slab, blocks);
        self.cells.counters.allocated.fetch_add(size.get(), Relaxed);
        Some(true)
    }

    fn returns(&self, size: Bytes) -> bool {
        let may_return = self.sizing().returns_memory() && !self.cells.space.is_marking();
        may_return && self.supply().pool.pages.returns(size)
    }

    /// Whether concurrent marking may yet read a large object, or `verify` a word that led to it.
    fn may_be_queued(&self, object: Object) -> bool {
        let is_reached =
            self.cells.space.helped.get(object.bit) || self.cells.kinds.get(object.kind).keeps_referents();
        is_reached && !self.is_leaf(object.slab) || self.cells.checks.verify
    }

    /// Frees a large object, and says whether that lowered the capacity.
    pub(super) fn free_large(&self, object: Object) -> bool {
        let space = &self.cells.space;
        space.allocated.clear_range::<true>(object.bits());
        self.cells.counters.freed.fetch_add(object.size.get(), Relaxed);
        let _markers = space.is_marking().then(|| space.markers.whole(Caller::Program));
        if space.is_marking() && self.may_be_queued(object) {
            // The sweep releases it.
            return false;
        }
        space.helped.clear_range::<false>(object.bits());
        let (blocks, returns) = (self.release(object.slab), self.returns(object.size));
        if returns {
            self.resize(|sizing, in_slabs| sizing.shrink_by(BLOCK * blocks.len(), in_slabs));
            self.supply().pool.discard(space, blocks);
        }
        returns
    }
}

impl Cells {
    /// Makes the object for which blocks were reserved. It is cleared without the lock, so others need not wait.
    pub(crate) fn add_large(&self, large: &Large, Reserved { blocks, dirty }: Reserved) -> Addr {
        // SAFETY: the blocks are committed, and belong to nothing else since they were taken.
        unsafe { zero(dirty) };
        let (_slabs, space) = (self.slabs(), &self.space);
        let descriptor = self.kinds.get(large.kind).descriptor(large.size);
        let id = space.add_slab(blocks, large.kind, None, large.interior, descriptor);
        space.slab(id).large_size.store(large.size.get(), Relaxed);
        // Both for a concurrent marker: the size comes before the bit, and that before any pointer to the object.
        fence(Release);
        space.allocated.set_range::<true>(space.bits_of(id));
        fence(Release);
        // Once the lock is free a collection may come, which must find the object's address on this thread.
        std::hint::black_box(space.start_of(id))
    }
}

/// # Safety
/// `span` must be empty, or writable and in no object.
unsafe fn zero(span: Span) {
    if !span.is_empty() {
        // SAFETY: nothing else uses the bytes.
        unsafe { span.start.as_ptr::<u8>().write_bytes(0, span.size().get()) };
    }
}
