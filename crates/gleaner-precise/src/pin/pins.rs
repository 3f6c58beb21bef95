//! Explicit pins.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use gleaner_core::memory::{Addr, Arena, Bytes, Span};
use gleaner_core::sync::{Arc, Mutex};

use crate::Object;
use crate::region::Memory;

/// The number of pins on each object. The old are kept apart, so that a young pause does not visit them.
#[derive(Default)]
struct Counts {
    young: HashMap<Object, usize>,
    old: HashMap<Object, usize>,
    /// Once the heap has been dropped, where each object that is still pinned starts and ends. The rest of the heap's
    /// memory has been given back.
    orphans: BTreeMap<Addr, Addr>,
}

impl Counts {
    fn is_pinned(&self, object: Object) -> bool {
        self.young.contains_key(&object) || self.old.contains_key(&object)
    }
}

pub(crate) struct Pins {
    counts: Mutex<Counts>,
    /// A pin may outlive its heap, and its object must stay readable.
    arena: Arc<Arena>,
}

impl Pins {
    pub(crate) fn new(arena: &Arc<Arena>) -> Self {
        Self { counts: Mutex::default(), arena: Arc::clone(arena) }
    }

    pub(crate) fn pin(self: &Arc<Self>, memory: &Memory, object: Object) -> Pin {
        let counts = &mut *self.counts.lock();
        *if memory.is_old(object.addr()) { &mut counts.old } else { &mut counts.young }
            .entry(object)
            .or_default() += 1;
        Pin { pins: Arc::clone(self), object }
    }

    /// The young pinned objects, and the old ones too if asked. Only in a pause.
    pub(crate) fn objects(&self, memory: &Memory, with_old: bool) -> Vec<Object> {
        let Counts { young, old, .. } = &mut *self.counts.lock();
        for (object, count) in young.extract_if(|object, _| memory.is_old(object.addr())) {
            *old.entry(object).or_default() += count;
        }
        young.shrink_to(young.len() * 2);
        young.keys().chain(with_old.then(|| old.keys()).into_iter().flatten()).copied().collect()
    }

    /// Where each pinned object starts and ends.
    ///
    /// # Safety
    /// Their headers and types must be intact.
    pub(crate) unsafe fn extents(&self) -> BTreeMap<Addr, Addr> {
        let counts = self.counts.lock();
        // SAFETY: the caller vouches for each header and type.
        let extent =
            |&object: &Object| (object.addr(), object.addr() + unsafe { object.size(object.header()) });
        counts.young.keys().chain(counts.old.keys()).map(extent).collect()
    }

    /// Gives back all the heap's memory but the pages of those `extents` that are still pinned.
    ///
    /// # Safety
    /// Nothing else in the heap or its side tables may be used again.
    pub(crate) unsafe fn outlive_heap(&self, mut extents: BTreeMap<Addr, Addr>) {
        let counts = &mut *self.counts.lock();
        extents.retain(|&start, _| counts.is_pinned(Object::at(start)));
        counts.orphans = extents;
        let all = self.arena.span();
        // The kernel would otherwise fill in the rest of a huge page again.
        self.arena.use_huge_pages(self.offsets(all), false);
        // SAFETY: the caller gives up the tables, and no pinned object lies in a gap.
        unsafe {
            self.arena.drop_tables();
            for &start in counts.orphans.keys().chain([&all.end]) {
                self.release_gap_at(&counts.orphans, start);
            }
        }
    }

    /// Gives back the gap between `orphans` that holds `address` or ends there.
    ///
    /// # Safety
    /// Nothing may use any memory of the heap but the orphans'.
    unsafe fn release_gap_at(&self, orphans: &BTreeMap<Addr, Addr>, address: Addr) {
        let all = self.arena.span();
        let start = orphans.range(..address).next_back().map_or(all.start, |(_, &end)| end);
        let end = orphans.range(address..).next().map_or(all.end, |(&start, _)| start);
        // SAFETY: no orphan lies between those two.
        unsafe { self.arena.release(self.offsets(Span { start, end })) };
    }

    fn offsets(&self, span: Span) -> std::ops::Range<Bytes> {
        span.start - self.arena.span().start..span.end - self.arena.span().start
    }

    /// Runs `fork` while no other thread holds the lock.
    pub(crate) fn around_fork<T>(&self, fork: impl FnOnce() -> T) -> T {
        let _counts = self.counts.lock();
        fork()
    }
}

/// Keeps an object alive and in place, for I/O or a foreign call, until it is dropped.
///
/// It holds off no collection, and may be dropped on any thread at any time.
#[must_use = "the object is unpinned when this is dropped"]
pub struct Pin {
    pins: Arc<Pins>,
    object: Object,
}

impl Pin {
    /// The object, which is never stale while the pin and the heap last.
    pub fn object(&self) -> Object {
        self.object
    }

    pub(crate) fn is_in(&self, pins: &Arc<Pins>) -> bool {
        Arc::ptr_eq(&self.pins, pins)
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        let counts = &mut *self.pins.counts.lock();
        let list = if counts.young.contains_key(&self.object) { &mut counts.young } else { &mut counts.old };
        let count = list.get_mut(&self.object).expect("a pin is counted");
        *count -= 1;
        if *count == 0 {
            list.remove(&self.object);
        }
        if !counts.is_pinned(self.object) && counts.orphans.remove(&self.object.addr()).is_some() {
            // SAFETY: there are orphans only once the heap is gone, and this was its object's last pin.
            unsafe { self.pins.release_gap_at(&counts.orphans, self.object.addr()) };
        }
    }
}

impl fmt::Debug for Pin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pin").field(&self.object).finish()
    }
}
