//! The concurrent work that follows a remark, in tasks of about a region each.

use std::ops::Range;

use gleaner_core::memory::Bytes;
use gleaner_core::os::prefetch;
use gleaner_core::sync::Mutex;
use gleaner_core::trace::BatchStorage;

use crate::object::{Header, objects_in};
use crate::region::{Attributes, Memory, RegionId};
use crate::remember::{Candidates, Referrers, Watched};
use crate::scan::{Edge, for_each_edge};
use crate::{Object, Runtime, Visit};

/// Each object's size depends on its header, so the processor cannot run ahead by itself.
const READ_AHEAD: Bytes = Bytes::kib(2);

pub(crate) enum CleanupTask {
    /// Clears a region's part of the bitmap that the next marking will use.
    ClearMarks(RegionId),
    /// Finds what refers to candidates from an old region, or from part of a large object.
    SearchRegion(RegionId, Bytes),
    SearchLarge(Object, Range<usize>),
    /// Hands each candidate group those of these watched objects that lie in it.
    FileWatched(Watched),
}

/// Splits a large object's elements into parts of about a region, or none if it has no slots.
///
/// # Safety
/// `object` must be valid.
pub(crate) unsafe fn parts_of(memory: &Memory, object: Object) -> impl Iterator<Item = Range<usize>> + use<> {
    // SAFETY: a valid object's header names its type, and it has a length if that type has elements.
    let (info, length) = unsafe { (object.type_info(), object.element_count(object.type_info())) };
    let step = match memory.geometry.region.get().checked_div(info.element_size().get()) {
        Some(step) if !info.is_logged() && !info.is_simple() => step.max(1),
        _ => length.max(1),
    };
    let end = if info.is_simple() && info.references() == 0 { 0 } else { length.max(1) };
    (0..end).step_by(step).map(move |start| start..length.min(start.saturating_add(step)))
}

impl CleanupTask {
    /// How long it takes, as bytes of marking.
    pub(crate) fn weight(&self, memory: &Memory) -> Bytes {
        match self {
            Self::ClearMarks(_) => memory.geometry.region / 128,
            Self::SearchRegion(_, live) => *live,
            Self::SearchLarge(..) => memory.geometry.region,
            Self::FileWatched(_) => Bytes::kib(32),
        }
    }

    /// # Safety
    /// The caller must count as running, or have stopped the world. For a search, the candidates that it
    /// was made for must still stand: then no old object dies or moves, and no mutator has an old buffer.
    pub(crate) unsafe fn run<R: Runtime>(self, memory: &Memory, candidates: &Mutex<Candidates>) {
        let found = &mut Referrers::default();
        // SAFETY: while the candidates stand, no old object dies or moves and no old buffer is open. So each run of
        // valid bits can be parsed, and each large object is still valid.
        unsafe {
            match self {
                Self::ClearMarks(region) => memory.clear_marks(region),
                Self::FileWatched(watched) => candidates.lock().file_watched(memory, watched),
                Self::SearchLarge(object, part) => {
                    search::<R>(memory, object, part, &mut BatchStorage::default(), found)
                }
                Self::SearchRegion(region, _) => {
                    let batch = &mut BatchStorage::default();
                    for run in memory.runs(memory.valid(), memory.map.span(region)) {
                        for (object, header, _) in objects_in(run) {
                            prefetch(object.addr() + READ_AHEAD);
                            let elements = 0..object.element_count(header.type_info());
                            search::<R>(memory, object, elements, batch, found);
                        }
                    }
                }
            }
        }
        candidates.lock().file(found);
    }
}

/// Notes the references from part of `object` into candidates. The barrier remembers those that mutators store
/// meanwhile.
///
/// # Safety
/// `object` must be valid, and `elements` within it.
#[inline(always)]
unsafe fn search<R: Runtime>(
    memory: &Memory,
    object: Object,
    elements: Range<usize>,
    batch: &mut BatchStorage,
    found: &mut Referrers,
) {
    let (map, part) = (memory.map, Visit { elements, in_pause: false });
    // SAFETY: the object is valid, and `elements` lies within it. An object of a logged type is traced only while
    // this thread holds its busy bit and it is not in the log, so no writer is past the barrier. If it is in the log,
    // the next pause scans it.
    unsafe {
        let info = object.type_info();
        let candidate =
            |edge: Edge| edge.target::<R>(map).filter(|&target| map.at(target).has(Attributes::CANDIDATE));
        if !info.is_logged() {
            return for_each_edge::<R>(
                object,
                info,
                part,
                batch,
                #[inline(always)]
                |edge| {
                    if let Some(target) = candidate(edge) {
                        found.add_slot(memory, edge.address(), target);
                    }
                },
            );
        }
        let mut groups = 0;
        object.exclusively(|header| {
            if !header.has(Header::LOGGED) {
                for_each_edge::<R>(object, info, part, batch, |edge| {
                    groups |= candidate(edge).map_or(0, |target| Referrers::group_set(memory, target));
                });
            }
        });
        found.add_owner(memory, object, groups);
    }
}
