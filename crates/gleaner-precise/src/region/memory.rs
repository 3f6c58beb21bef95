//! The heap's address space and side tables.
//!
//! Two bitmaps have a bit for every word of an object. **Valid** holds the old objects: those that the
//! last finished marking found, and all placed in old space since. Its runs of zeros are the holes, and
//! its runs of ones can be parsed. **Marks** is the present cycle's, and takes its place at remark.
//!
//! Invariant: a free region has no valid bit and no dirty card.
//!
//! A free region may have no memory and no entries in those tables, and may even hold something of the
//! program's or another heap's. Only its attributes can always be read, so they are looked at first.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU16;

use gleaner_core::memory::{Addr, Arena, ArenaPlan, Bitmap, Bytes, CommitError, Span, Table, Zeroable};
use gleaner_core::options::Settings;
use gleaner_core::os::MapError;
use gleaner_core::sync::{Arc, AtomicBool, AtomicU8, AtomicU32, AtomicU64, Ordering::Relaxed};

use super::cards::Cards;
use super::{Attributes, Geometry, LeaseTable, RegionId, RegionMap};
use crate::object::Header;
use crate::{HeapError, Object, object};

/// The start of the range uses small pages, so that a small program does not pay for a huge one.
pub(super) const SMALL_PAGES: Bytes = Bytes::mib(2);
/// What `poison` writes. Read as a header or as a reference, it is invalid.
const POISON: u8 = 0xDB;

/// Relaxed throughout: each field changes in a pause or under the space lock, or is a counter that is
/// read in a later pause.
pub(crate) struct RegionData {
    /// How often the region was freed, so that identity hashes differ when an address is used again.
    reuses: AtomicU32,
    /// The words marked in this cycle. It means nothing in a large region.
    live_words: AtomicU32,
    /// A condemned young region's place in the collection set, or a candidate's group.
    pub(crate) index: AtomicU32,
    /// Whether this pause left an object in place here.
    pub(crate) has_kept: AtomicBool,
    /// The large objects that touch the region.
    pub(super) runs: AtomicU16,
}

// SAFETY: every field is an atomic integer or boolean, for which zero is a valid value.
unsafe impl Zeroable for RegionData {}

pub(crate) struct Memory {
    pub(crate) map: RegionMap,
    pub(crate) geometry: Geometry,
    pub(crate) cards: Cards,
    pub(crate) leases: LeaseTable,
    bitmaps: [Bitmap; 2],
    /// With the `verify` option, a third for its use.
    pub(crate) scratch: Option<Bitmap>,
    /// This and the next three change only in pauses, so Relaxed is enough.
    swapped: AtomicBool,
    marking: AtomicBool,
    clearing: AtomicBool,
    direct: AtomicBool,
    /// Counts the pauses that moved objects out of a region without freeing it. A later object at one of those
    /// addresses then gets another identity hash.
    pub(crate) hash_epoch: AtomicU64,
    poisons: bool,
    region_count: usize,
    /// Mapped with the first region, so that an empty heap costs next to nothing.
    regions: OnceLock<Table<RegionData>>,
    _attributes: Table<AtomicU8>,
    pub(crate) arena: Arc<Arena>,
}

impl Memory {
    /// Reserves the first of `choices` that the system allows.
    pub(crate) fn reserve(choices: &[Geometry], settings: &Settings) -> Result<Self, HeapError> {
        let mut attempts =
            choices.iter().flat_map(|&geometry| geometry.ranges().map(|size| (geometry, size)));
        attempts
            .find_map(|(geometry, size)| Self::in_range(geometry, size, settings).ok())
            .ok_or_else(|| choices[choices.len() - 1].refused())
    }

    fn in_range(geometry: Geometry, size: Bytes, settings: &Settings) -> Result<Self, MapError> {
        let (per_word, per_slot) = (8 * Bytes::WORD.get(), 8 * geometry.slot.get());
        let ratios = [per_word, per_word, per_slot, per_word];
        let arena = Arc::new(Arena::reserve(ArenaPlan {
            size,
            small_pages: SMALL_PAGES,
            table_ratios: &ratios[..if settings.verify { 4 } else { 3 }],
            has_huge_tables: true,
            is_watched: false,
        })?);
        let (span, region_count) = (Span::new(arena.span().start, size), size.get() / geometry.region.get());
        let attributes = Table::new(region_count.next_power_of_two())?;
        // SAFETY: entries are used only for regions that are in use, which have been committed.
        let bitmap = |index| unsafe { arena.bitmap(index) };
        Ok(Self {
            map: RegionMap::new(span, geometry.region, &attributes),
            geometry,
            cards: Cards::new(bitmap(2), span.start, geometry.slot),
            leases: LeaseTable::default(),
            bitmaps: [bitmap(0), bitmap(1)],
            scratch: settings.verify.then(|| bitmap(3)),
            swapped: AtomicBool::new(false),
            marking: AtomicBool::new(false),
            clearing: AtomicBool::new(false),
            direct: AtomicBool::new(false),
            hash_epoch: AtomicU64::new(0),
            poisons: settings.poison || settings.verify,
            region_count,
            regions: OnceLock::new(),
            _attributes: attributes,
            arena,
        })
    }

    /// Makes `span` and all that describes it usable. The caller has the space's lock.
    pub(super) fn commit(&self, span: Span) -> Result<(), CommitError> {
        if self.regions.get().is_none() {
            self.leases.map().map_err(CommitError::Refused)?;
            _ = self.regions.set(Table::new(self.region_count).map_err(CommitError::Refused)?);
        }
        self.arena.commit(self.offsets(span))
    }

    fn offsets(&self, span: Span) -> std::ops::Range<Bytes> {
        span.start - self.map.base()..span.end - self.map.base()
    }

    /// The regions in the range, which is more than the limit allows in use.
    pub(crate) fn region_count(&self) -> usize {
        self.region_count
    }

    #[inline(always)]
    pub(crate) fn region(&self, region: RegionId) -> &RegionData {
        &self.regions.get().expect("a region has been committed")[region.0]
    }

    /// Whether `address`, which is in the range, is in a region that is in use.
    #[inline(always)]
    pub(crate) fn is_in_use(&self, address: Addr) -> bool {
        self.map.at(address) != Attributes::FREE
    }

    #[inline(always)]
    pub(crate) fn valid(&self) -> &Bitmap {
        &self.bitmaps[usize::from(self.swapped.load(Relaxed))]
    }

    #[inline(always)]
    pub(crate) fn marks(&self) -> &Bitmap {
        &self.bitmaps[usize::from(!self.swapped.load(Relaxed))]
    }

    /// Makes the finished marks the valid objects. The new marks are dirty until `clear_marks`.
    pub(crate) fn swap_bitmaps(&self) {
        self.swapped.fetch_xor(true, Relaxed);
    }

    #[inline(always)]
    pub(crate) fn is_marking(&self) -> bool {
        self.marking.load(Relaxed)
    }

    pub(crate) fn set_marking(&self, marking: bool) {
        self.marking.store(marking, Relaxed);
    }

    /// Whether marking has found all that the program can reach, so that an old object with no mark is dead.
    #[inline]
    pub(crate) fn is_clearing(&self) -> bool {
        self.clearing.load(Relaxed)
    }

    pub(crate) fn set_clearing(&self, clearing: bool) {
        self.clearing.store(clearing, Relaxed);
    }

    /// Whether mutators allocate in old space. While they do, nothing is young or a candidate.
    pub(crate) fn is_direct(&self) -> bool {
        self.direct.load(Relaxed)
    }

    pub(crate) fn set_direct(&self, direct: bool) {
        self.direct.store(direct, Relaxed);
    }

    #[inline(always)]
    pub(crate) fn is_valid(&self, object: Addr) -> bool {
        self.valid().get(self.map.bit(object))
    }

    #[inline(always)]
    pub(crate) fn is_marked(&self, object: Addr) -> bool {
        self.marks().get(self.map.bit(object))
    }

    /// Whether the object at this address in the heap is old.
    #[inline(always)]
    pub(crate) fn is_old(&self, object: Addr) -> bool {
        let attributes = self.map.at(object);
        attributes.has(Attributes::OLD) || attributes.has(Attributes::LARGE) && self.is_valid(object)
    }

    /// Records that `span` holds old objects from now on. While marking they count as marked, and the
    /// caller adds them to their region's live bytes.
    #[inline]
    pub(crate) fn make_old(&self, span: Span) {
        if self.is_marking() {
            self.marks().set_range::<true>(self.map.bits(span));
        }
        self.valid().set_range::<true>(self.map.bits(span));
    }

    /// Undoes `make_old`, for a part that was never used.
    pub(crate) fn make_hole(&self, span: Span) {
        if self.is_marking() {
            self.marks().clear_range::<true>(self.map.bits(span));
        }
        self.valid().clear_range::<true>(self.map.bits(span));
    }

    pub(crate) fn live(&self, region: RegionId) -> Bytes {
        Bytes::WORD * self.region(region).live_words.load(Relaxed) as usize
    }

    pub(crate) fn add_live(&self, region: RegionId, size: Bytes) {
        self.region(region).live_words.fetch_add(size.words() as u32, Relaxed);
    }

    pub(crate) fn remove_live(&self, region: RegionId, size: Bytes) {
        self.region(region).live_words.fetch_sub(size.words() as u32, Relaxed);
    }

    pub(crate) fn clear_marks(&self, region: RegionId) {
        self.marks().clear_range::<false>(self.map.bits(self.map.span(region)));
        self.region(region).live_words.store(0, Relaxed);
    }

    /// The runs of set bits of `bitmap` in `within`.
    pub(crate) fn runs<'a>(&'a self, bitmap: &'a Bitmap, within: Span) -> impl Iterator<Item = Span> + 'a {
        let mut bits = self.map.bits(within);
        std::iter::from_fn(move || {
            let start = bitmap.first_set(bits.clone())?;
            bits.start = bitmap.first_clear(start..bits.end).unwrap_or(bits.end);
            Some(Span { start: self.map.address(start), end: self.map.address(bits.start) })
        })
    }

    /// The objects of a small region that `bitmap` holds.
    ///
    /// # Safety
    /// No thread may hold a buffer in the region, and those objects must not be forwarded.
    pub(crate) unsafe fn objects<'a>(
        &'a self,
        bitmap: &'a Bitmap,
        region: RegionId,
    ) -> impl Iterator<Item = (Object, object::Header, Bytes)> + 'a {
        // SAFETY: with no buffer open, a run of set bits is whole objects and fillers.
        self.runs(bitmap, self.map.span(region)).flat_map(|run| unsafe { object::objects_in(run) })
    }

    /// The identity hash of an object that has not moved since it was first asked for one.
    pub(crate) fn address_hash(&self, object: Addr, header: Header) -> u64 {
        // A large object's region may be freed only when it is, so its count is as stable as any other.
        let reuses = self.region(self.map.region_of(object)).reuses.load(Relaxed);
        let seed = self.map.bit(object) as u64 ^ u64::from(reuses) << 38 ^ header.hash_epoch();
        let product = u128::from(seed) * 0x9E37_79B9_7F4A_7C15;
        (product as u64 ^ (product >> 64) as u64).wrapping_mul(0xBF58_476D_1CE4_E5B9).rotate_left(32)
    }

    pub(super) fn mark_free(&self, region: RegionId) {
        self.map.set(region, Attributes::FREE);
        self.region(region).reuses.fetch_add(1, Relaxed);
    }

    /// Overwrites `dead` if the `poison` option is on.
    ///
    /// # Safety
    /// Nothing may use `dead` until it is allocated again.
    pub(crate) unsafe fn poison(&self, dead: Span) {
        if self.poisons {
            // SAFETY: the span is heap memory, and the caller guarantees that nothing uses it until it is allocated
            // again.
            unsafe { dead.start.as_ptr::<u8>().write_bytes(POISON, dead.size().get()) }
        }
    }

    /// Overwrites the holes of an old region if the `poison` option is on.
    ///
    /// # Safety
    /// Nothing may use an object that is not valid there.
    pub(crate) unsafe fn poison_holes(&self, region: RegionId) {
        if self.poisons {
            // SAFETY: a hole has no valid object, and the caller guarantees that no other object is in use.
            self.holes(region).for_each(|hole| unsafe { self.poison(hole) });
        }
    }

    /// The runs of a region that are not valid.
    pub(crate) fn holes(&self, region: RegionId) -> impl Iterator<Item = Span> + '_ {
        let mut rest = self.map.span(region);
        let runs = self.runs(self.valid(), rest).chain([Span::new(rest.end, Bytes::ZERO)]);
        runs.map(move |run| Span { start: std::mem::replace(&mut rest.start, run.end), end: run.start })
            .filter(|hole| !hole.is_empty())
    }

    /// Has the kernel back `span` with memory now, without changing what it holds.
    pub(crate) fn touch(&self, span: Span) {
        self.arena.populate(self.offsets(span));
    }

    /// Zeroes `span`. If it `is_lazy`, its whole pages are left untouched where the system allows.
    ///
    /// # Safety
    /// It must be committed, and the caller's alone.
    pub(crate) unsafe fn zero(&self, span: Span, is_lazy: bool) {
        let pages = super::pages_within(span);
        // SAFETY: these are all parts of `span`.
        unsafe {
            let rest = match is_lazy && self.arena.zero_lazily(pages) {
                true => [Span { end: pages.start, ..span }, Span { start: pages.end, ..span }],
                false => [span, Span::new(span.end, Bytes::ZERO)],
            };
            rest.iter().for_each(|part| part.start.as_ptr::<u8>().write_bytes(0, part.size().get()));
        }
    }

    /// Gives back the memory of some pages of a region in use, and says whether the system took it.
    ///
    /// # Safety
    /// Nothing may rely on what they hold.
    pub(super) unsafe fn discard(&self, pages: Span) -> bool {
        // SAFETY: the region is in use, so it is committed, and the caller needs nothing that the pages hold.
        unsafe { self.arena.discard(self.offsets(pages)) }
    }

    /// Gives `free` and its part of the side tables back to the system.
    ///
    /// # Safety
    /// `free` must be whole free regions, and be committed again before it is used.
    pub(super) unsafe fn release(&self, free: Span) {
        // SAFETY: free regions hold nothing, and zeros are what describes them.
        unsafe { self.arena.release(self.offsets(free)) };
    }
}
