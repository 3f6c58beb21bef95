//! From an address to its region's attributes, in one load.

use std::ops::{BitOr, Range};

use gleaner_core::memory::{Addr, Bytes, Span};
use gleaner_core::sync::{AtomicU8, Ordering::Relaxed};
use gleaner_core::trace::Filter;

use crate::runtime::{Tags, Word};
use crate::{Runtime, fast_path};

/// A region's number. Region 0 is never used, so that a compressed 0 can be null.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct RegionId(pub(crate) usize);

/// What a region is being used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Attributes(u8);

impl Attributes {
    pub(crate) const FREE: Self = Self(0);
    /// Eden or survivor space: stores into it need no barrier.
    pub(crate) const YOUNG: Self = Self(fast_path::YOUNG);
    /// References to it from old objects are remembered.
    pub(crate) const TRACKED: Self = Self(fast_path::TRACKED);
    /// In the collection set of this pause. A young region has this attribute alone, or together with `YOUNG` if it
    /// is to stay young around its pinned objects.
    pub(crate) const CONDEMNED: Self = Self(1 << 2);
    pub(crate) const OLD: Self = Self(1 << 3);
    /// Holds large objects, of which those without a valid bit are young.
    pub(crate) const LARGE: Self = Self(1 << 4);
    /// An old region that a mixed pause is to evacuate.
    pub(crate) const CANDIDATE: Self = Self(1 << 5);

    pub(crate) const fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// Whether any of `others` is set.
    #[inline(always)]
    pub(crate) fn has(self, others: Self) -> bool {
        self.0 & others.0 != 0
    }
}

impl BitOr for Attributes {
    type Output = Self;
    #[inline(always)]
    fn bitor(self, other: Self) -> Self {
        self.union(other)
    }
}

/// A view of the attribute table, copied into every mutator and worker to save an indirection.
///
/// Invariant: whoever holds one also keeps the `Memory` that made it alive.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct RegionMap {
    base: Addr,
    size: Bytes,
    attributes: Addr,
    /// The table's length, a power of two, less one.
    index_mask: usize,
    shift: u32,
    pub(crate) tags: Tags,
}

const _: () = {
    use std::mem::offset_of;
    assert!(fast_path::BASE + offset_of!(RegionMap, base) == fast_path::BASE);
    assert!(fast_path::BASE + offset_of!(RegionMap, size) == fast_path::SIZE);
    assert!(fast_path::BASE + offset_of!(RegionMap, attributes) == fast_path::ATTRIBUTES);
    assert!(fast_path::BASE + offset_of!(RegionMap, index_mask) == fast_path::INDEX_MASK);
    assert!(fast_path::BASE + offset_of!(RegionMap, shift) == fast_path::SHIFT);
};

impl RegionMap {
    pub(super) fn new(heap: Span, region: Bytes, attributes: &[AtomicU8]) -> Self {
        assert!(attributes.len().is_power_of_two() && region * attributes.len() >= heap.size());
        Self {
            base: heap.start,
            size: heap.size(),
            attributes: Addr::new(attributes.as_ptr().cast_mut()),
            index_mask: attributes.len() - 1,
            shift: region.get().ilog2(),
            tags: Tags::default(),
        }
    }

    /// A map of the same heap that answers "young" for every address. The write barrier stops at that answer, so a
    /// thread is given this map while there is nothing to record.
    pub(crate) fn without_barrier(self) -> Self {
        static ONLY_ENTRY: AtomicU8 = AtomicU8::new(Attributes::YOUNG.0);
        Self { attributes: Addr::new((&raw const ONLY_ENTRY).cast_mut()), index_mask: 0, ..self }
    }

    #[inline(always)]
    pub(crate) fn base(self) -> Addr {
        self.base
    }

    #[inline(always)]
    pub(crate) fn contains(self, address: Addr) -> bool {
        address.bits().wrapping_sub(self.base.bits()) < self.size.get()
    }

    #[inline(always)]
    pub(crate) fn addresses(self) -> Range<usize> {
        self.base.bits()..self.base.bits() + self.size.get()
    }

    /// Admits the addresses in regions with any of `wanted`.
    pub(crate) fn filter(self, wanted: Attributes) -> Filter {
        // SAFETY: this is the table that `new` was given. Filters are kept only where a map could be.
        unsafe {
            let table = std::slice::from_raw_parts(self.attributes.as_ptr(), self.index_mask + 1);
            Filter::new(self.addresses(), table, self.shift, wanted.0)
        }
    }

    /// The object that `word` refers to, if any.
    #[inline(always)]
    pub(crate) fn target<R: Runtime, W: Word>(self, word: W) -> Option<Addr> {
        let offset = word.offset::<R>(self.base, self.tags);
        let is_null = W::SIZE < Bytes::WORD && offset == 0;
        (offset < self.size.get() && !is_null).then(|| self.base + Bytes::new(offset))
    }

    /// The attributes at `address`. An address outside the heap gets those of an arbitrary region, which lets the
    /// barrier leave its range check to the slow path.
    #[inline(always)]
    pub(crate) fn at(self, address: Addr) -> Attributes {
        self.get(RegionId(address.bits().wrapping_sub(self.base.bits()) >> self.shift))
    }

    /// Relaxed: attributes change in a pause, or before any object in the region is published.
    #[inline(always)]
    pub(crate) fn get(self, region: RegionId) -> Attributes {
        Attributes(self.entry(region).load(Relaxed))
    }

    pub(crate) fn set(self, region: RegionId, attributes: Attributes) {
        self.entry(region).store(attributes.0, Relaxed);
    }

    #[inline(always)]
    fn entry(&self, region: RegionId) -> &AtomicU8 {
        // SAFETY: the mask keeps the index inside the table, which is static or alive by the invariant.
        unsafe { &*self.attributes.as_ptr::<AtomicU8>().add(region.0 & self.index_mask) }
    }

    #[inline(always)]
    pub(crate) fn region_of(self, address: Addr) -> RegionId {
        RegionId((address - self.base).get() >> self.shift)
    }

    /// The regions that the non-empty `span` touches.
    pub(crate) fn regions_of(self, span: Span) -> impl Iterator<Item = RegionId> + Clone {
        (self.region_of(span.start).0..=self.region_of(span.end - Bytes::new(1)).0).map(RegionId)
    }

    #[inline(always)]
    pub(crate) fn span(self, region: RegionId) -> Span {
        Span::new(self.base + Bytes::new(region.0 << self.shift), Bytes::new(1 << self.shift))
    }

    /// The bit for the word at `address`, in a bitmap with a bit a word.
    #[inline(always)]
    pub(crate) fn bit(self, address: Addr) -> usize {
        (address - self.base).words()
    }

    #[inline(always)]
    pub(crate) fn bits(self, span: Span) -> Range<usize> {
        self.bit(span.start)..self.bit(span.end)
    }

    /// The inverse of `bit`.
    #[inline(always)]
    pub(crate) fn address(self, bit: usize) -> Addr {
        self.base + Bytes::WORD * bit
    }
}
