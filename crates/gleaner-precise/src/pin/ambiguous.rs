//! From words that may be references to the objects that they point into.
//!
//! Any object that can be parsed will do, even a dead one: its references are still good, because nothing
//! that it refers to is freed before it is.

use std::marker::PhantomData;

use gleaner_core::memory::{Addr, Bytes, Span};
use gleaner_core::os::prefetch;
use gleaner_core::trace::WorkGang;

use crate::alloc::Space;
use crate::object::objects_in;
use crate::region::{Attributes, Memory, RegionMap};
use crate::runtime::{ScanWords, Word};
use crate::{Object, Runtime};

/// Workers share a range in parts of this many words, and those that point into the heap in groups of at least
/// this many.
const PART: usize = 32 << 10;
const GROUP: usize = 1024;

/// Gathers the addresses that ambiguous words may stand for.
pub(crate) struct Scanner<'a, R> {
    map: RegionMap,
    /// Words that point into other regions are dropped at once, so a deep stack costs little.
    wanted: Attributes,
    gang: &'a WorkGang,
    hits: &'a mut Vec<Addr>,
    scanned: usize,
    runtime: PhantomData<fn(R)>,
}

/// Adds every wanted address that a word of `words` may stand for.
///
/// # Safety
/// `words` must be aligned and readable.
unsafe fn read<R: Runtime>(map: RegionMap, wanted: Attributes, words: Span, hits: &mut Vec<Addr>) {
    let mut add = |address: Option<Addr>| {
        if let Some(hit) = address.filter(|&hit| map.at(hit).has(wanted) && hits.last() != Some(&hit)) {
            hits.push(hit);
        }
    };
    for index in 0..words.size().words() {
        // SAFETY: the word lies in `words`, which is aligned and readable. Volatile, since it may be uninitialised.
        let word = unsafe { words.start.as_ptr::<u64>().add(index).read_volatile() };
        add(Some(map.base().with_bits(word as usize)).filter(|&address| map.contains(address)));
        add(map.target::<R, u64>(word));
        if R::Slot::SIZE < Bytes::WORD {
            add(map.target::<R, u32>(word as u32));
            add(map.target::<R, u32>((word >> 32) as u32));
        }
    }
}

impl<'a, R> Scanner<'a, R> {
    /// Gathers the words that point at young or large objects, or into regions with any of `old`.
    pub(crate) fn new(map: RegionMap, old: Attributes, gang: &'a WorkGang, hits: &'a mut Vec<Addr>) -> Self {
        Self {
            map,
            wanted: Attributes::YOUNG | Attributes::LARGE | old,
            gang,
            hits,
            scanned: 0,
            runtime: PhantomData,
        }
    }

    /// How many words were reported.
    pub(crate) fn scanned(&self) -> usize {
        self.scanned
    }
}

impl<R: Runtime> ScanWords for Scanner<'_, R> {
    fn word(&mut self, mut word: usize) {
        self.scanned += 1;
        // SAFETY: the span is that of a local word.
        unsafe {
            read::<R>(self.map, self.wanted, Span::new(Addr::new(&raw mut word), Bytes::WORD), self.hits)
        }
    }

    unsafe fn range(&mut self, start: *const u8, end: *const u8) {
        let (start, end) = (Addr::new(start.cast_mut()).round_up(Bytes::WORD), Addr::new(end.cast_mut()));
        let Self { map, wanted, gang, .. } = *self;
        let (size, each) = (end.max(start) - start, Bytes::WORD * gang.part_size(PART));
        self.scanned += size.words();
        let read_part = |index: usize, hits: &mut Vec<Addr>| {
            let part = Span { start: start + each * index, end: start + size.min(each * (index + 1)) };
            // SAFETY: the part is aligned, and lies in what the caller says is readable.
            unsafe { read::<R>(map, wanted, part, hits) }
        };
        match size.get().div_ceil(each.get()) {
            0 | 1 => read_part(0, self.hits),
            parts => {
                gang.gather(parts, Vec::new(), read_part).into_iter().for_each(|hits| self.hits.extend(hits))
            }
        }
    }
}

/// The young objects that `hits` point into, and the old ones in regions with any of `wanted`.
///
/// # Safety
/// The world must be stopped, with no buffer open and nothing forwarded.
pub(crate) unsafe fn objects_at(
    mut hits: Vec<Addr>,
    memory: &Memory,
    gang: &WorkGang,
    space: &mut Space,
    wanted: Attributes,
) -> Vec<Object> {
    let map = memory.map;
    if hits.is_empty() {
        return Vec::new();
    }
    // The stable sort is faster here: frames refer to objects in long ascending runs, which it merges.
    hits.sort();
    hits.dedup();

    let old_large = wanted.has(Attributes::LARGE).then_some(&space.old_large.runs);
    let large = space.young_large.runs.iter().chain(old_large.into_iter().flatten());
    // A large run is padded after its one object, so only its first word is parsed.
    let mut others: Vec<_> = large.map(|&run| (run, Span::new(run.start, Bytes::WORD))).collect();
    others.extend(space.young_buffer_spans().into_iter().map(|span| (span, span)));
    others.sort_unstable_by_key(|(span, _)| (span.start, span.end));

    let resolve_group = |group: &[Addr], objects: &mut Vec<Object>| {
        for hits in group.chunk_by(|&one, &other| map.region_of(one) == map.region_of(other)) {
            let region = map.region_of(hits[0]);
            if map.get(region).has(Attributes::OLD) {
                // The headers are far apart, and this lets their cache misses overlap.
                hits.iter().for_each(|&hit| prefetch(hit));
                let runs = memory.runs(memory.valid(), map.span(region)).map(|run| (run, run));
                // SAFETY: with no buffer open, a run of valid bits is whole objects and fillers.
                unsafe { find_objects(runs, hits, objects) };
            }
        }
        let nearby = &others[others.partition_point(|(span, _)| span.end <= group[0])..];
        // SAFETY: with no buffer open and nothing forwarded, each of these can be parsed from its start.
        unsafe { find_objects(nearby.iter().copied(), group, objects) };
    };
    let groups: Vec<&[Addr]> =
        hits.chunks(gang.part_size(GROUP).max(hits.len() / (4 * gang.size()))).collect();
    gang.gather(groups.len(), Vec::new(), |index, objects| resolve_group(groups[index], objects)).concat()
}

/// Adds the objects that `hits` point into. Each span comes with the part of it in which objects start.
/// Both lists ascend, so one pass over them does.
///
/// # Safety
/// The second span of each pair must be fit for `objects_in`.
unsafe fn find_objects(spans: impl Iterator<Item = (Span, Span)>, hits: &[Addr], objects: &mut Vec<Object>) {
    let mut hits = hits.iter().copied().peekable();
    for (span, starts) in spans {
        while hits.next_if(|&hit| hit < span.start).is_some() {}
        if hits.peek().is_none() {
            return;
        }
        // SAFETY: the caller guarantees that `starts` holds only fillers and objects that are not forwarded.
        let mut parsed = unsafe { objects_in(starts) };
        while hits.peek().is_some_and(|&hit| hit < span.end)
            && let Some((object, _, size)) = parsed.next()
        {
            let last = std::iter::from_fn(|| hits.next_if(|&hit| hit < object.addr() + size)).last();
            objects.extend(last.filter(|&hit| hit >= object.addr()).map(|_| object));
        }
    }
}
