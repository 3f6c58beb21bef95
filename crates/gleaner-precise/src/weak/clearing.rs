//! Reading a weak slot while the heap is clearing: `mark::references` explains that state.

use std::cell::RefCell;
use std::sync::Weak;

use gleaner_core::memory::Addr;
use gleaner_core::sync::{Arc, Ordering::Acquire, fence};

use crate::Runtime;
use crate::region::Memory;
use crate::runtime::Word;

thread_local! {
    /// The heaps in which this thread has run while they were clearing.
    static CLEARING: RefCell<Vec<Weak<Memory>>> = const { RefCell::new(Vec::new()) };
}

/// Gives zero for a target that marking did not reach, whether or not the slot has been cleared.
///
/// # Safety
/// `slot` must be a weak slot of an object that is not stale, and `word` what it held a moment ago.
#[inline(never)]
pub(crate) unsafe fn read_while_clearing<R: Runtime>(
    memory: &Memory,
    slot: Addr,
    mut word: R::Slot,
) -> R::Slot {
    loop {
        let Some(target) = memory.map.target::<R, _>(word).filter(|&it| memory.is_old(it)) else {
            return word;
        };
        if !memory.is_marked(target) {
            return R::Slot::default();
        }
        // The mark may be that of a dead object which is being kept for its finalizer. Those are set only
        // after the slot is cleared, so a second look tells. Pairs with the Release fence in `rebalance`.
        fence(Acquire);
        // SAFETY: the slot is valid until this thread's next safepoint.
        let seen = std::mem::replace(&mut word, unsafe { R::Slot::load(slot, Acquire) });
        if word == seen {
            return word;
        }
    }
}

/// Lets `is_weak_cleared` find a heap that is clearing, on this thread.
#[cold]
pub(crate) fn note_clearing(memory: &Arc<Memory>) {
    // A thread that is ending has no list, and sees slots as they are.
    _ = CLEARING.try_with(|list| {
        let list = &mut *list.borrow_mut();
        list.retain(|each| each.as_ptr() != Arc::as_ptr(memory) && each.strong_count() > 0);
        list.push(Arc::downgrade(memory));
    });
}

/// Whether `load_weak` would give zero, for code that has no mutator at hand. It keeps nothing alive.
///
/// # Safety
/// `slot` must be a weak slot of an object that is not stale, in a heap of `R` in which this thread is running.
#[doc(hidden)]
pub unsafe fn is_weak_cleared<R: Runtime>(slot: *mut R::Slot) -> bool {
    let slot = Addr::new(slot);
    // SAFETY: it is a slot of an object that is not stale, so it is valid and aligned.
    let word = unsafe { R::Slot::load(slot, Acquire) };
    let holds_slot = |memory: &Arc<Memory>| memory.map.contains(slot) && memory.is_in_use(slot);
    let own = CLEARING.try_with(|list| list.borrow().iter().filter_map(Weak::upgrade).find(holds_slot));
    let word = match own.ok().flatten().filter(|memory| memory.is_clearing()) {
        // SAFETY: `word` was just read from this weak slot. `memory` is the slot's own heap, since only one heap can
        // be using its address.
        Some(memory) => unsafe { read_while_clearing::<R>(&memory, slot, word) },
        None => word,
    };
    word == R::Slot::default()
}
