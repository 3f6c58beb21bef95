//! Counting what objects own outside the heap, so that collections come as often as if it were inside.

use std::ops::AddAssign;

use gleaner_core::memory::Bytes;
use gleaner_core::sync::{Arc, AtomicUsize, Ordering::Relaxed};

/// What an opaque resource counts as in deciding when to collect.
const RESOURCE_WEIGHT: Bytes = Bytes::kib(1);

/// What an object owns outside the heap. See [`Mutator::count_owned`](crate::Mutator::count_owned).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Owned {
    /// Memory whose size is known.
    pub size: Bytes,
    /// The number of opaque resources: things with a destructor and no known size, such as files.
    pub resources: usize,
}

impl AddAssign for Owned {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        self.size += other.size;
        self.resources += other.resources;
    }
}

/// A change in what objects own, which a thread gathers before it tells the heap.
#[derive(Clone, Copy, Default)]
pub(crate) struct OwnedChange {
    bytes: isize,
    resources: isize,
}

impl OwnedChange {
    /// A thread reports its changes in batches of this size, so that it seldom takes the space's lock.
    const BYTES_BATCH: usize = 64 << 10;

    #[inline(always)]
    pub(crate) fn add(&mut self, before: Owned, after: Owned) {
        self.bytes += after.size.get().wrapping_sub(before.size.get()).cast_signed();
        self.resources += after.resources.wrapping_sub(before.resources).cast_signed();
    }

    #[inline(always)]
    pub(crate) fn is_full_batch(self, resources: usize) -> bool {
        self.bytes.unsigned_abs() >= Self::BYTES_BATCH || self.resources.unsigned_abs() >= resources
    }

    /// How many more resources there are.
    pub(crate) fn new_resources(self) -> usize {
        self.resources.max(0).cast_unsigned()
    }

    /// What it adds to the allocation since the last pause.
    pub(crate) fn growth(self) -> Bytes {
        Bytes::new(self.bytes.max(0).cast_unsigned()) + RESOURCE_WEIGHT * self.new_resources()
    }
}

/// A sum that threads add to and take from in any order, so that it may be below zero for a while.
#[derive(Debug, Default)]
struct Tally(AtomicUsize);

impl Tally {
    fn get(&self) -> usize {
        self.0.load(Relaxed).cast_signed().max(0).cast_unsigned()
    }

    fn add(&self, change: isize) {
        if change != 0 {
            self.0.fetch_add(change.cast_unsigned(), Relaxed);
        }
    }
}

/// All that one heap's objects own. Relaxed: it publishes nothing.
#[derive(Debug, Default)]
pub(crate) struct ExternalTotal {
    bytes: Tally,
    resources: Tally,
    /// The memory that the resources are thought to hold.
    in_resources: AtomicUsize,
    /// The total that was owned by all the objects destroyed so far.
    released: Tally,
}

impl ExternalTotal {
    /// The weight of it all, in deciding when to collect.
    pub(crate) fn get(&self) -> Bytes {
        self.known() + RESOURCE_WEIGHT * self.resources.get() + Bytes::new(self.in_resources.load(Relaxed))
    }

    /// The memory whose size is known.
    pub(crate) fn known(&self) -> Bytes {
        Bytes::new(self.bytes.get())
    }

    pub(crate) fn apply(&self, change: OwnedChange) {
        self.bytes.add(change.bytes);
        self.resources.add(change.resources);
    }

    /// Stops counting what destroyed objects owned.
    pub(crate) fn release(&self, change: OwnedChange) {
        self.apply(change);
        self.released.add(-change.bytes);
    }

    pub(crate) fn released(&self) -> Bytes {
        Bytes::new(self.released.get())
    }

    /// Changes the estimate of the memory in resources. One thread at a time calls it.
    pub(crate) fn estimate(&self, change: isize) {
        self.in_resources.store(self.in_resources.load(Relaxed).saturating_add_signed(change), Relaxed);
    }
}

/// Counts memory outside the heap until it is dropped, so that collections come as often as if that
/// memory were inside. Keep it beside the memory, in an object with a destructor.
///
/// It counts against a [memory limit](crate::Heap::set_memory_limit), but not against the `heap` option.
#[derive(Debug)]
#[must_use = "the memory stops counting when this is dropped"]
pub struct External {
    total: Arc<ExternalTotal>,
    size: Bytes,
}

impl External {
    /// No machine has more, and the total of very many such sizes still fits in a word.
    const LARGEST: Bytes = Bytes::gib(1024);

    pub(crate) fn new(total: &Arc<ExternalTotal>) -> Self {
        Self { total: Arc::clone(total), size: Bytes::ZERO }
    }

    /// The size that is being counted, which is at most 1 TiB.
    pub fn size(&self) -> Bytes {
        self.size
    }

    /// Returns how much it grew.
    pub(crate) fn resize(&mut self, size: Bytes) -> Bytes {
        let old = std::mem::replace(&mut self.size, size.min(Self::LARGEST));
        self.total.bytes.add(self.size.get().wrapping_sub(old.get()).cast_signed());
        self.size.saturating_sub(old)
    }
}

impl Drop for External {
    fn drop(&mut self) {
        self.resize(Bytes::ZERO);
    }
}
