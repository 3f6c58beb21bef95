//! A thread's allocation buffers (TLABs), and the choice among them.
//!
//! Objects of one type tend to be used together and to die together. So a thread has a few buffers, called *lanes*,
//! and an object's layout chooses one. A search through nodes then touches fewer cache lines, since their payloads
//! lie elsewhere, and short-lived objects leave longer holes. The choice folds to a constant wherever the type is
//! one, so the fast path is no longer for it.

use std::cell::Cell;

use gleaner_core::memory::{Addr, Bytes};

use super::Mutator;
use crate::thread::{LANES, Local};
use crate::{Runtime, TypeInfo};

/// The part of a buffer that the fast path may use. While the thread runs, `cursor` is the truth about where the
/// buffer's free space starts.
#[derive(Default)]
#[repr(C)]
pub(super) struct Window {
    pub(super) cursor: Cell<Addr>,
    pub(super) limit: Cell<Addr>,
}

impl<R: Runtime> Mutator<R> {
    /// The lanes that this runtime uses.
    #[inline(always)]
    pub(super) fn lanes() -> std::ops::Range<usize> {
        0..if R::HAS_LANES { LANES } else { 1 }
    }

    /// Arrays have the first lane. Other types are told apart by size, which is known when they are compiled.
    #[inline(always)]
    pub(super) fn lane_for(info: &TypeInfo) -> usize {
        if R::HAS_LANES && !info.has_elements() { 1 + info.fixed_size().words() % (LANES - 1) } else { 0 }
    }

    #[inline(always)]
    pub(super) fn window(&self, lane: usize) -> &Window {
        if lane == 0 { &self.first_window } else { &self.other_windows[lane - 1] }
    }

    /// Whether `size` can be allocated without asking the heap. If it has nothing to give, any lane serves.
    #[inline(always)]
    pub(super) fn has_in_hand(&self, size: Bytes) -> bool {
        Self::lanes().map(|lane| self.window(lane)).any(|it| size <= it.limit.get() - it.cursor.get())
    }

    /// The fast path stops short of the next sample. Under `stress` it gets nothing, so that every allocation is
    /// counted.
    #[inline(always)]
    pub(super) fn open_window(&self, local: &Local, lane: usize) {
        let free = local.buffers[lane].free;
        let room = match &local.sampler {
            _ if self.shared().settings.stress.is_some() => Bytes::ZERO,
            Some(sampler) => sampler.countdowns[lane].left().min(free.size()),
            None => free.size(),
        };
        self.window(lane).cursor.set(free.start);
        self.window(lane).limit.set(free.start + room);
    }

    /// Takes note of what the fast path has allocated since the window was opened.
    #[inline(always)]
    pub(super) fn close_window(&self, local: &mut Local, lane: usize) {
        let cursor = self.window(lane).cursor.get();
        let opened_at = std::mem::replace(&mut local.buffers[lane].free.start, cursor);
        if let Some(sampler) = &mut local.sampler {
            sampler.countdowns[lane].skip(cursor - opened_at);
        }
    }

    /// Room in what is left of any buffer, for when the heap has none to give.
    #[cold]
    pub(super) fn borrow_room(&self, local: &mut Local, size: Bytes) -> Option<Addr> {
        Self::lanes().find_map(|lane| {
            self.close_window(local, lane);
            let start = local.buffers[lane].free.bump(size);
            self.open_window(local, lane);
            start
        })
    }
}
