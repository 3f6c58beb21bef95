//! Static roots: the data of every loaded library and the ranges that the program adds, less those that
//! it excludes.

use std::collections::BTreeMap;

use gleaner_core::memory::{Addr, Span};
use gleaner_core::os;
use gleaner_core::trace::Worklist;

use crate::Locked;

/// Ranges are kept as a map from start to end.
#[derive(Default)]
pub(crate) struct Roots {
    /// These may overlap, because each is removed as it was added.
    added: BTreeMap<Addr, Addr>,
    /// These neither overlap nor touch.
    excluded: BTreeMap<Addr, Addr>,
    /// As of the last collection.
    segments: Worklist<Span>,
}

impl Roots {
    fn exclude(&mut self, mut span: Span) {
        while let Some((&start, &end)) =
            self.excluded.range(..=span.end).next_back().filter(|&(_, &end)| end >= span.start)
        {
            self.excluded.remove(&start);
            span = Span { start: span.start.min(start), end: span.end.max(end) };
        }
        self.excluded.insert(span.start, span.end);
    }

    fn for_each_included(&self, span: Span, mut visit: impl FnMut(Span)) {
        let mut at =
            self.excluded.range(..span.start).next_back().map_or(span.start, |(_, &end)| end.max(span.start));
        for (&start, &end) in self.excluded.range(span.start..span.end) {
            if at < start {
                visit(Span { start: at, end: start });
            }
            at = end;
        }
        if at < span.end {
            visit(Span { start: at, end: span.end });
        }
    }

    /// The end of the added range that starts nearest below `address`, if it holds it.
    pub(super) fn end_of_added(&self, address: Addr) -> Option<Addr> {
        self.added.range(..=address).next_back().map(|(_, &end)| end).filter(|&end| address < end)
    }

    pub(crate) fn added(&self) -> impl Iterator<Item = Span> {
        self.added.iter().map(|(&start, &end)| Span { start, end })
    }

    pub(crate) fn segments(&self) -> &[Span] {
        self.segments.as_slice()
    }
}

impl Locked {
    /// Makes `span` a root.
    ///
    /// # Safety
    /// It must stay readable until it is removed.
    pub unsafe fn add_roots(&self, span: Span) {
        if span.start < span.end {
            let added = &mut self.roots.borrow_mut().added;
            added.entry(span.start).and_modify(|end| *end = span.end.max(*end)).or_insert(span.end);
        }
    }

    /// Removes the added ranges that lie wholly in `span`.
    pub fn remove_roots(&self, span: Span) {
        if span.start < span.end {
            self.roots
                .borrow_mut()
                .added
                .extract_if(span.start..span.end, |_, end| *end <= span.end)
                .for_each(drop);
        }
    }

    /// Removes every added range.
    pub fn clear_roots(&self) {
        self.roots.borrow_mut().added.clear();
    }

    /// Leaves `span` out of static data and added ranges.
    pub fn exclude_roots(&self, span: Span) {
        if span.start < span.end {
            self.roots.borrow_mut().exclude(span);
        }
    }

    /// Undoes every exclusion.
    pub fn clear_exclusions(&self) {
        self.roots.borrow_mut().excluded.clear();
    }

    /// Whether `address` was in a library's data at the last collection.
    pub fn is_library_data(&self, address: Addr) -> bool {
        self.roots.borrow().segments().iter().any(|segment| (segment.start..segment.end).contains(&address))
    }

    /// Lists the libraries' data afresh. They must then stay loaded until marking ends.
    pub(crate) fn list_segments(&self, wanted: bool) {
        self.roots.borrow_mut().segments.clear();
        if wanted {
            os::for_each_data_segment(|library, segment| {
                if self.heap.host.wants_segment(library, segment) {
                    self.roots.borrow_mut().segments.push(segment);
                }
            });
        }
    }

    pub(crate) fn push_static_roots(&self) {
        let (roots, mut markers) = (self.roots.borrow(), self.markers.borrow_mut());
        // SAFETY: whoever added a range vouched for it. Segments stay loaded, are probed just below, and
        // keep their protection while the world is stopped.
        let mut push = |span| unsafe { markers.push_later(span) };
        roots.added().for_each(|range| roots.for_each_included(range, &mut push));
        for &segment in roots.segments() {
            roots.for_each_included(segment, |part| os::for_each_readable(part, &mut push));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_exclusions_agree_with_a_vector_of_booleans() {
        let mut random = fastrand::Rng::with_seed(4);
        let mut span = |longest: usize| {
            let start = random.usize(..200);
            Span { start: Addr::exposed(start), end: Addr::exposed(start + random.usize(1..longest)) }
        };
        for _ in 0..200 {
            let (mut roots, mut excluded) = (Roots::default(), [false; 400]);
            for _ in 0..20 {
                let (exclusion, query, mut seen) = (span(20), span(200), Vec::new());
                roots.exclude(exclusion);
                excluded[exclusion.start.bits()..exclusion.end.bits()].fill(true);
                roots.for_each_included(query, |part| seen.extend(part.start.bits()..part.end.bits()));
                assert_eq!(
                    seen,
                    (query.start.bits()..query.end.bits()).filter(|&at| !excluded[at]).collect::<Vec<_>>()
                );
            }
        }
    }
}
