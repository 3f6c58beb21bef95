//! Moving one object: take room, claim the original's header, and give the room back if another worker won.
//!
//! Invariant: while workers run, only the winner reads the copy that a forwarding address points to. The fast path
//! claims before it copies, and the claim is Relaxed, so the other workers may use only the address itself and its
//! region's attributes. They get the copy's slots through a worklist or a card, which order the accesses. On the slow
//! path a loser may copy a kept object while its slots are being redirected, but that copy is never read.

use std::mem::MaybeUninit;

use gleaner_core::memory::{Addr, Bytes, Span};
use gleaner_core::observe::Destination;
use gleaner_core::os::prefetch;
use gleaner_core::sync::Ordering::{Relaxed, Release};
use gleaner_core::sync::fence;

use super::{Evacuator, Findings};
use crate::alloc::{Buffer, Space, Want, place_old};
use crate::object::Header;
use crate::region::{Attributes, Lease, Memory, RegionMap};
use crate::weak::Discovered;
use crate::{Object, Runtime, TypeInfo};

/// Objects that were allocated together are mostly reached together, but in an order too irregular for the processor
/// to predict. So each copy prefetches the memory this far beyond its original.
const READ_AHEAD: Bytes = Bytes::kib(4);
const WRITE_AHEAD: Bytes = Bytes::kib(1);

const UNUSUAL: u64 = Header::FORWARDED | Header::KEPT | Header::HASHED | Header::AWAITED;
const NOT_YOUNG: Attributes = Attributes::OLD.union(Attributes::LARGE);

/// Where an object now is and, if this worker put it there and so must scan it, its type.
type Outcome = (Addr, Option<&'static TypeInfo>);

/// One worker's copy buffers and counts.
pub(super) struct Copier {
    pub(super) map: RegionMap,
    /// The survivor buffer and the old one, indexed by "is old".
    buffers: [Buffer; 2],
    /// The age at which objects are promoted. It drops to zero when survivor space is full.
    threshold: u8,
    /// Header bits that keep an object off the fast path. All do if listeners or `fail_every` must see each copy.
    unusual: u64,
    copies_until_failure: usize,
    pub(super) lease: Lease,
    pub(super) discovered: Discovered,
    pub(super) findings: Findings,
}

impl Copier {
    pub(super) fn new<R: Runtime>(job: &Evacuator<R>) -> Self {
        let watched = job.fail_every.is_some() || job.observers.wants_object_events();
        Self {
            map: job.memory.map,
            buffers: [Buffer::new(false), Buffer::new(true)],
            threshold: job.settings.threshold,
            unusual: if watched { u64::MAX } else { UNUSUAL },
            copies_until_failure: job.fail_every.map_or(0, |period| job.evacuations % period),
            lease: Lease::default(),
            discovered: Discovered::default(),
            findings: Findings {
                surviving_words: vec![0; job.settings.young_regions],
                ..Findings::default()
            },
        }
    }

    pub(super) fn finish(mut self, memory: &Memory, space: &mut Space) -> Findings {
        for buffer in &mut self.buffers {
            buffer.retire(memory, space);
            self.findings.report.waste += buffer.waste;
        }
        self.findings
    }

    /// # Safety
    /// `object` must be an object in a condemned region with these `attributes`.
    #[inline(always)]
    pub(super) unsafe fn evacuate<R: Runtime, const SHARED: bool>(
        &mut self,
        job: &Evacuator<R>,
        object: Object,
        attributes: Attributes,
    ) -> Outcome {
        // SAFETY: a condemned object is intact until the trace ends, and the copy's room is this worker's own. One
        // reading of the header serves for the type and the claim, and is used as a type only if it is not a
        // forwarding address. The claim is a plain store only with no other worker, or under a lease.
        unsafe {
            if SHARED && !self.lease.covers(object.addr()) {
                if let Some(place) = object.header().destination(object.addr()) {
                    return (place, None);
                }
                self.lease.move_to(&job.memory.leases, object.addr());
            }
            let header = object.header();
            if !header.has(self.unusual) && !attributes.has(NOT_YOUNG) {
                let info = header.type_info();
                let size = object.plain_size(info);
                let is_old = header.age() >= self.threshold;
                if let Some(copy) = self.buffers[usize::from(is_old)].free.bump(size) {
                    prefetch(object.addr() + READ_AHEAD);
                    prefetch(copy + WRITE_AHEAD);
                    let is_contested = SHARED && !self.lease.use_once();
                    if let Err(winner) = claim(object, header, Header::forwarding(copy), is_contested) {
                        self.lose_race(is_old, Span::new(copy, size));
                        return (winner, None);
                    }
                    copy_body(object.addr(), copy, size);
                    Object::at(copy).set_header(if is_old { header } else { header.older() });
                    self.count_young(&job.memory, object, header, size);
                    self.count_copy(is_old, size);
                    return (copy, Some(info));
                }
            } else if let Some(place) = header.destination(object.addr()) {
                return (place, None);
            }
            self.evacuate_slowly::<R, SHARED>(job, object, header, attributes)
        }
    }

    /// # Safety
    /// `object` must be condemned, in a region with these `attributes`, and `header` its own from before any claim.
    #[inline(never)]
    unsafe fn evacuate_slowly<R: Runtime, const SHARED: bool>(
        &mut self,
        job: &Evacuator<R>,
        object: Object,
        header: Header,
        attributes: Attributes,
    ) -> Outcome {
        let memory = &*job.memory;
        // SAFETY: the header is the object's own.
        let (info, size) = unsafe { (header.type_info(), object.size(header)) };
        let place = if attributes.has(Attributes::LARGE) {
            promote_large(memory, Span::new(object.addr(), size))
                .then_some(object.addr())
                .ok_or(object.addr())
        } else {
            // SAFETY: the object is condemned and not large, and `header` and `size` are its own.
            unsafe { self.copy_or_keep::<R, SHARED>(job, object, header, size, !attributes.has(NOT_YOUNG)) }
        };
        match place {
            Ok(place) if header.has(Header::AWAITED) => {
                // SAFETY: this worker has just put the object there.
                unsafe { Object::at(place).header_word() }.fetch_and(!Header::AWAITED, Relaxed);
                self.discovered.woken.push(object);
                (place, Some(info))
            }
            Ok(place) => (place, Some(info)),
            Err(place) => (place, None),
        }
    }

    /// Returns where this worker put the small object, or as an error where another did.
    ///
    /// # Safety
    /// `object` must be condemned and small, and `header` and `size` its own from before any claim.
    unsafe fn copy_or_keep<R: Runtime, const SHARED: bool>(
        &mut self,
        job: &Evacuator<R>,
        object: Object,
        header: Header,
        size: Bytes,
        was_young: bool,
    ) -> Result<Addr, Addr> {
        let new_size = size + Bytes::WORD * usize::from(header.grows_when_moved());
        let mut room = self.allocate(job, new_size, was_young && header.age() < self.threshold);
        if let Some((copy, is_old)) = room.take_if(|_| self.should_fail(job.fail_every)) {
            self.undo(is_old, Span::new(copy, new_size));
        }
        let Some((copy, is_old)) = room else {
            // SAFETY: the object is condemned and small, and `header` is the unclaimed one that was read from it.
            unsafe { self.keep::<SHARED>(&job.memory, object, header) }?;
            self.findings.report.failed += size;
            job.observers.evacuation_failed(size);
            return Ok(object.addr());
        };
        // SAFETY: the copy has room for the object and the hash word that it may gain.
        unsafe {
            copy_body(object.addr(), copy, size);
            let mut new_header = if is_old { header } else { header.older() };
            if header.grows_when_moved() {
                (copy + size).as_ptr::<u64>().write(job.memory.address_hash(object.addr(), header));
                new_header = new_header.with(Header::CARRIES_HASH);
            }
            Object::at(copy).set_header(new_header);
            claim(object, header, Header::forwarding(copy), SHARED)
                .inspect_err(|_| self.lose_race(is_old, Span::new(copy, new_size)))?;
        }
        if was_young {
            self.count_young(&job.memory, object, header, size);
        }
        self.count_copy(is_old, new_size);
        job.observers.promoted(
            new_size,
            header.age(),
            if is_old { Destination::Old } else { Destination::Survivor },
        );
        Ok(copy)
    }

    /// Forwards a small object to itself, or returns where another worker has put it. Its valid bits record it for
    /// the end of the pause, even if its region is to stay young.
    ///
    /// # Safety
    /// `object` must be condemned and small, and `header` its own from before any claim.
    pub(super) unsafe fn keep<const SHARED: bool>(
        &mut self,
        memory: &Memory,
        object: Object,
        header: Header,
    ) -> Result<(), Addr> {
        let attributes = self.map.at(object.addr());
        let stays_young = attributes.has(Attributes::YOUNG);
        let aged = if stays_young && header.age() < Header::OLDEST { header.older() } else { header };
        // SAFETY: the object is condemned, so it is intact, and the claim is atomic if other workers are running.
        let size = unsafe {
            claim(object, header, aged.with(Header::KEPT), SHARED)?;
            object.size(header)
        };
        let place = Span::new(object.addr(), size);
        if stays_young {
            memory.valid().set_range::<true>(self.map.bits(place));
        } else {
            place_old(memory, place);
        }
        memory.region(self.map.region_of(object.addr())).has_kept.store(true, Relaxed);
        if !attributes.has(NOT_YOUNG) {
            self.count_young(memory, object, header, size);
        }
        Ok(())
    }

    /// Room in survivor space if the object `stays_young` and that is not full, or else in old space.
    /// The second result says whether it is old.
    fn allocate<R: Runtime>(
        &mut self,
        job: &Evacuator<R>,
        size: Bytes,
        stays_young: bool,
    ) -> Option<(Addr, bool)> {
        let refills = &mut self.findings.report.refills;
        let mut take = |want: Want| {
            *refills += 1;
            let mut space = job.space.lock();
            let is_full =
                matches!(want, Want::Young { .. }) && space.young_size() >= job.settings.survivor_limit;
            let taken = if is_full { None } else { space.take(want).map(|(span, _)| span) };
            // A worker that reads a forwarding address looks up that address's region next.
            fence(Release);
            taken
        };
        let [survivor, old] = &mut self.buffers;
        if stays_young {
            match survivor
                .free
                .bump(size)
                .or_else(|| survivor.refill_and_allocate(&job.memory, size, &mut take))
            {
                Some(copy) => return Some((copy, false)),
                None => self.threshold = 0,
            }
        }
        let copy = old.free.bump(size).or_else(|| {
            let worth_asking = size.get() < job.refused.load(Relaxed);
            worth_asking.then(|| old.refill_and_allocate(&job.memory, size, &mut take)).flatten()
        });
        if copy.is_none() {
            job.refused.fetch_min(size.get(), Relaxed);
        }
        copy.map(|copy| (copy, true))
    }

    fn should_fail(&mut self, period: Option<usize>) -> bool {
        let Some(period) = period else { return false };
        self.copies_until_failure = self.copies_until_failure.checked_sub(1).unwrap_or(period - 1);
        self.copies_until_failure == period - 1
    }

    #[cold]
    fn lose_race(&mut self, is_old: bool, copy: Span) {
        self.findings.report.lost_races += 1;
        self.undo(is_old, copy);
    }

    #[cold]
    fn undo(&mut self, is_old: bool, copy: Span) {
        if !self.buffers[usize::from(is_old)].undo(copy) {
            self.findings.report.undo_waste += copy.size();
        }
    }

    #[inline(always)]
    fn count_young(&mut self, memory: &Memory, original: Object, header: Header, size: Bytes) {
        let index = memory.region(self.map.region_of(original.addr())).index.load(Relaxed);
        self.findings.surviving_words[index as usize] += size.words();
        self.findings.ages[usize::from(header.age())] += size;
    }

    #[inline(always)]
    fn count_copy(&mut self, is_old: bool, size: Bytes) {
        let report = &mut self.findings.report;
        *(if is_old { &mut report.promoted } else { &mut report.survived }) += size;
    }
}

/// Makes a young large object old in place, and says whether this call did.
fn promote_large(memory: &Memory, object: Span) -> bool {
    let bits = memory.map.bits(object);
    let won = !memory.is_valid(object.start) && memory.valid().claim_range::<true>(bits.clone());
    if won && memory.is_marking() {
        memory.marks().set_range::<true>(bits);
    }
    won
}

/// Replaces the header `seen`, or returns where the worker that got there first has put the object.
///
/// # Safety
/// `object` must be condemned, and unless `is_contested` no other worker may be able to claim it.
#[inline(always)]
unsafe fn claim(object: Object, seen: Header, new: Header, is_contested: bool) -> Result<(), Addr> {
    // SAFETY: condemned memory is intact until the trace ends.
    let word = unsafe { object.header_word() };
    if !is_contested {
        word.store(new.0, Relaxed);
        return Ok(());
    }
    word.compare_exchange(seen.0, new.0, Relaxed, Relaxed).map(drop).map_err(|winner| {
        Header(winner).destination(object.addr()).expect("only a claim changes an unclaimed header")
    })
}

/// Copies all but the header. Small bodies take two overlapping moves and no call.
///
/// # Safety
/// Both ranges of `size` must be valid, word-aligned and apart.
#[inline(always)]
unsafe fn copy_body(from: Addr, to: Addr, size: Bytes) {
    #[inline(always)]
    unsafe fn both_ends<const WORDS: usize>(from: Addr, to: Addr, size: Bytes) {
        for offset in [Bytes::WORD, size - Bytes::WORD * WORDS] {
            // SAFETY: the body is at least `WORDS` long, so both blocks are inside it.
            unsafe {
                (to + offset)
                    .as_ptr::<MaybeUninit<[u64; WORDS]>>()
                    .copy_from_nonoverlapping((from + offset).as_ptr(), 1)
            }
        }
    }
    // SAFETY: both ranges are valid and apart, and each arm's sizes give a body of at least the words that it moves.
    unsafe {
        match size.get() {
            24..=40 => both_ends::<2>(from, to, size),
            16 => both_ends::<1>(from, to, size),
            41..=72 => both_ends::<4>(from, to, size),
            bytes => (to + Bytes::WORD)
                .as_ptr::<u8>()
                .copy_from_nonoverlapping((from + Bytes::WORD).as_ptr(), bytes - 8),
        }
    }
}
