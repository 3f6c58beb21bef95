//! A range of addresses, and which parts of it are committed: readable, writable and counted by the system.

use std::ops::Range;

use super::{Addr, Bitmap, Bytes, Span};
use crate::os::{self, AddressRange, MapError};

/// Each *stretch*, or contiguous piece, of committed memory is one mapping, and Linux allows a process 65,530 of those.
/// Once there are this many, no stretch is split: free memory inside one goes back to the system but stays mapped.
const MOST_STRETCHES: usize = 1024;

/// Why memory could not be committed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CommitError {
    /// Something else in the process is mapped among these offsets. Others may still be had.
    Occupied(Range<Bytes>),
    /// The system has no more to give.
    Refused(MapError),
}

/// A range of addresses that is committed in units of a fixed size, called *granules*.
#[derive(Debug)]
pub(super) struct Reservation {
    range: AddressRange,
    granule: Bytes,
    committed: Bitmap,
    count: usize,
    stretches: usize,
    pub(super) is_executable: bool,
}

impl Reservation {
    /// `granule` is a power of two, at least a page, and divides the range's size.
    pub(super) fn new(range: AddressRange, granule: Bytes) -> Result<Self, MapError> {
        let committed = Bitmap::new(range.span().size().get() / granule.get() + 1)?;
        Ok(Self { range, granule, committed, count: 0, stretches: 0, is_executable: false })
    }

    pub(super) fn span(&self) -> Span {
        self.range.span()
    }

    pub(super) fn committed(&self) -> Bytes {
        self.granule * self.count
    }

    /// Another view of the bits that say which granules are committed.
    ///
    /// # Safety
    /// It must not be used once the reservation is dropped.
    pub(super) unsafe fn view_of_committed(&self) -> Bitmap {
        // SAFETY: the bits stay mapped for as long as the reservation, and a bitmap gives only atomic access.
        Bitmap::over(unsafe { self.committed.words().view() })
    }

    /// The granules that `offsets` touch.
    fn around(&self, offsets: &Range<Bytes>) -> Range<usize> {
        let granule = self.granule.get();
        offsets.start.get() / granule..offsets.end.min(self.span().size()).get().div_ceil(granule)
    }

    fn pages_of(&self, granules: &Range<usize>) -> Span {
        Span::new(self.span().start + self.granule * granules.start, self.granule * granules.len())
    }

    pub(super) fn is_committed(&self, offsets: &Range<Bytes>) -> bool {
        self.committed.first_clear(self.around(offsets)).is_none()
    }

    /// The first stretch of the granules that `offsets` touch which is not committed.
    pub(super) fn first_missing(&self, offsets: &Range<Bytes>) -> Option<Range<Bytes>> {
        let granules = self.around(offsets);
        let start = self.committed.first_clear(granules.clone())?;
        let end = self.committed.first_set(start..granules.end).unwrap_or(granules.end);
        Some(self.granule * start..self.granule * end)
    }

    /// Whether `address`, which is in the range, belongs to something else in the process.
    pub(super) fn is_foreign(&self, address: Addr) -> bool {
        !self.committed.get((address - self.span().start).get() / self.granule.get())
            && self.range.is_occupied(address)
    }

    /// Commits the granules that `offsets` touch, and shows `added` each stretch that is new. After a
    /// failure, some of them may be committed.
    pub(super) fn commit(
        &mut self,
        offsets: &Range<Bytes>,
        added: &mut dyn FnMut(Span),
    ) -> Result<(), CommitError> {
        while let Some(missing) = self.first_missing(offsets) {
            self.commit_granules(self.around(&missing), added)?;
        }
        Ok(())
    }

    fn commit_granules(
        &mut self,
        granules: Range<usize>,
        added: &mut dyn FnMut(Span),
    ) -> Result<(), CommitError> {
        let pages = self.pages_of(&granules);
        match self.range.commit(pages, self.is_executable) {
            Ok(()) => {
                self.count += granules.len();
                self.stretches = self.stretches + 1 - self.committed_neighbours(&granules);
                self.committed.set_range::<false>(granules);
                added(pages);
                Ok(())
            }
            Err(error) if !error.is_occupied() => Err(CommitError::Refused(error)),
            Err(_) if granules.len() == 1 => {
                Err(CommitError::Occupied(self.granule * granules.start..self.granule * granules.end))
            }
            // Something else is mapped among the granules. Bisect, to find the first one that is occupied.
            Err(_) => {
                let middle = granules.start.midpoint(granules.end);
                self.commit_granules(granules.start..middle, added)?;
                self.commit_granules(middle..granules.end, added)
            }
        }
    }

    fn committed_neighbours(&self, granules: &Range<usize>) -> usize {
        usize::from(granules.start > 0 && self.committed.get(granules.start - 1))
            + usize::from(self.committed.get(granules.end))
    }

    /// Decommits the granules that lie wholly within `offsets`, as far as the system and
    /// `MOST_STRETCHES` allow.
    ///
    /// # Safety
    /// Nothing may use those bytes until they are committed again.
    pub(super) unsafe fn decommit(&mut self, offsets: &Range<Bytes>) {
        let mut rest =
            self.around(&(offsets.start.round_up(self.granule)..offsets.end.round_down(self.granule)));
        while let Some(start) = self.committed.first_set(rest.clone()) {
            rest.start = self.committed.first_clear(start..rest.end).unwrap_or(rest.end);
            let granules = start..rest.start;
            let stretches = self.stretches + self.committed_neighbours(&granules) - 1;
            let is_allowed = stretches <= self.stretches.max(MOST_STRETCHES);
            // SAFETY: the granules are committed, and the caller gives them up.
            if is_allowed && unsafe { self.range.decommit(self.pages_of(&granules)) }.is_ok() {
                (self.count, self.stretches) = (self.count - granules.len(), stretches);
                self.committed.clear_range::<false>(granules);
            }
        }
    }

    /// Visits each stretch of whole pages at `offsets` that is committed.
    pub(super) fn for_each_committed(&self, offsets: &Range<Bytes>, mut visit: impl FnMut(Span)) {
        let (base, page) = (self.span().start, os::page_size());
        let (first, end) = (base + offsets.start.round_up(page), base + offsets.end.round_down(page));
        let mut rest = self.around(offsets);
        while let Some(start) = self.committed.first_set(rest.clone()) {
            rest.start = self.committed.first_clear(start..rest.end).unwrap_or(rest.end);
            let stretch = self.pages_of(&(start..rest.start));
            let pages = Span { start: stretch.start.max(first), end: stretch.end.min(end) };
            if pages.start < pages.end {
                visit(pages);
            }
        }
    }

    /// Decommits everything, or at least gives its memory back.
    ///
    /// # Safety
    /// Nothing may use the range until it is committed again.
    pub(super) unsafe fn clear(&mut self) {
        let all = Bytes::ZERO..self.span().size();
        if self.count > 0 {
            let _errno = os::SavedErrno::new();
            // SAFETY: the caller gives up the whole range.
            unsafe {
                self.decommit(&all);
                self.for_each_committed(&all, |pages| _ = os::discard(pages));
            }
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // SAFETY: whoever uses the memory keeps the reservation alive.
        unsafe { self.clear() }
    }
}
