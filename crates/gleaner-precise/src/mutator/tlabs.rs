//! A thread's allocation buffers (TLABs), and the choice among them.
//!
//! Objects of one type tend to be used together and to die together. So a thread has several TLABs, and an object's
//! type chooses one. A search through nodes then touches fewer cache lines, since their payloads lie elsewhere, and
//! short-lived objects leave longer holes. Wherever the type is known at compile time, so is the choice, and the fast
//! path is as short as with a single TLAB.

use std::cell::Cell;

use gleaner_core::memory::{Addr, Bytes};

use super::Mutator;
use crate::thread::{Local, TLABS};
use crate::{Runtime, TypeInfo};

/// The part of a TLAB that the fast path may use. While the thread runs, the TLAB's free space starts at `cursor`,
/// and the TLAB's own record of that is out of date.
#[derive(Default)]
#[repr(C)]
pub(super) struct BumpPointer {
    pub(super) cursor: Cell<Addr>,
    pub(super) limit: Cell<Addr>,
}

impl<R: Runtime> Mutator<R> {
    /// The indices of the TLABs that this runtime uses.
    #[inline(always)]
    pub(super) fn tlabs() -> std::ops::Range<usize> {
        0..if R::HAS_SEVERAL_TLABS { TLABS } else { 1 }
    }

    /// Arrays use the first TLAB. Other types are told apart by size, which is known when they are compiled.
    #[inline(always)]
    pub(super) fn tlab_for(info: &TypeInfo) -> usize {
        if R::HAS_SEVERAL_TLABS && !info.has_elements() {
            1 + info.fixed_size().words() % (TLABS - 1)
        } else {
            0
        }
    }

    #[inline(always)]
    pub(super) fn bump_pointer(&self, tlab: usize) -> &BumpPointer {
        if tlab == 0 { &self.first_bump_pointer } else { &self.other_bump_pointers[tlab - 1] }
    }

    /// Whether `size` can be allocated even if the heap has nothing to give. Any TLAB will do, since `borrow_room`
    /// tries them all.
    #[inline(always)]
    pub(super) fn fits_in_a_tlab(&self, size: Bytes) -> bool {
        Self::tlabs().map(|tlab| self.bump_pointer(tlab)).any(|it| size <= it.limit.get() - it.cursor.get())
    }

    /// Gives the fast path the TLAB's free space, up to the next allocation that is to be sampled. Under `stress` it
    /// gets nothing, so that every allocation is counted.
    #[inline(always)]
    pub(super) fn load_bump_pointer(&self, local: &Local, tlab: usize) {
        let free = local.buffers[tlab].free;
        let room = match &local.sampler {
            _ if self.shared().settings.stress.is_some() => Bytes::ZERO,
            Some(sampler) => sampler.countdowns[tlab].left().min(free.size()),
            None => free.size(),
        };
        self.bump_pointer(tlab).cursor.set(free.start);
        self.bump_pointer(tlab).limit.set(free.start + room);
    }

    /// Takes note of what the fast path has allocated since the bump pointer was loaded.
    #[inline(always)]
    pub(super) fn save_bump_pointer(&self, local: &mut Local, tlab: usize) {
        let cursor = self.bump_pointer(tlab).cursor.get();
        let opened_at = std::mem::replace(&mut local.buffers[tlab].free.start, cursor);
        if let Some(sampler) = &mut local.sampler {
            sampler.countdowns[tlab].skip(cursor - opened_at);
        }
    }

    /// Room in what is left of any TLAB, for when the heap has none to give.
    #[cold]
    pub(super) fn borrow_room(&self, local: &mut Local, size: Bytes) -> Option<Addr> {
        Self::tlabs().find_map(|tlab| {
            self.save_bump_pointer(local, tlab);
            let start = local.buffers[tlab].free.bump(size);
            self.load_bump_pointer(local, tlab);
            start
        })
    }
}
