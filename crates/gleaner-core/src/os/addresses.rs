//! A range of addresses that a heap or its tables may grow into.
//!
//! The usual way to set addresses aside is to map them without access rights, which we call *holding* them.
//! That counts against `ulimit -v`, and ten thousand heaps would not fit in a process. So where the system
//! allows it, a range is only chosen, far from where the kernel puts anything, and its pages are mapped one
//! piece at a time. Something else may then get there first, and committing says so.

use std::io;

use super::mapping::{count_mapped, count_unmapped};
use super::system::memory;
use super::{MapError, page_size};
use crate::units::{Addr, Bytes, Span};

/// The two parts of the address space in which ranges are chosen. Objects and tables are kept apart because one byte of
/// a table describes many bytes of objects. If one heap's objects were mapped among another's tables, that heap would
/// lose a far larger part of its own range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Zone {
    Objects,
    /// Among the objects, in a range whose written pages may be asked for.
    WatchedObjects,
    Tables,
}

#[derive(Debug)]
pub(crate) struct AddressRange {
    span: Span,
    /// All that is held, padding included.
    held: Option<Span>,
}

impl AddressRange {
    /// A range of `size` at a multiple of `alignment`. Both are multiples of the page size.
    pub(crate) fn new(zone: Zone, size: Bytes, alignment: Bytes) -> Result<Self, MapError> {
        let range = MapError::check(size, || match memory::choose(zone, size, alignment) {
            Some(start) => Ok(Self { span: Span::new(start, size), held: None }),
            None => Self::held(zone, size, alignment),
        })?;
        // Runtimes keep references as plain integers, and turn them back into pointers.
        range.span.start.as_ptr::<u8>().expose_provenance();
        Ok(range)
    }

    pub(crate) fn held(zone: Zone, size: Bytes, alignment: Bytes) -> io::Result<Self> {
        let padded = size + alignment - page_size();
        let start: Addr = memory::hold(zone, padded)?;
        Ok(Self { span: Span::new(start.round_up(alignment), size), held: Some(Span::new(start, padded)) })
    }

    pub(crate) fn span(&self) -> Span {
        self.span
    }

    /// Makes whole pages of the range, none of them committed, readable and writable zeros.
    pub(crate) fn commit(&self, pages: Span, is_executable: bool) -> Result<(), MapError> {
        assert!(self.span.start <= pages.start && pages.end <= self.span.end);
        MapError::check(pages.size(), || match self.held {
            // SAFETY: as just checked, the pages are among those held.
            Some(_) => unsafe { memory::commit_held(pages, is_executable) },
            None => memory::map_at(pages, is_executable),
        })
        .map(|()| count_mapped(pages.size()))
    }

    /// Undoes [`commit`](Self::commit). After a failure the pages are still committed.
    ///
    /// # Safety
    /// The pages must be committed, and not be used until they are committed again.
    pub(crate) unsafe fn decommit(&self, pages: Span) -> io::Result<()> {
        // SAFETY: committed pages are ours in either case, and the caller gives them up.
        unsafe { if self.held.is_some() { memory::decommit_held(pages) } else { memory::unmap(pages) } }
            .map(|()| count_unmapped(pages.size()))
    }

    /// Whether anything is mapped at `address`, which is in the range and not committed.
    pub(crate) fn is_occupied(&self, address: Addr) -> bool {
        self.held.is_none() && memory::is_occupied(address)
    }
}

impl Drop for AddressRange {
    fn drop(&mut self) {
        if let Some(held) = self.held {
            // SAFETY: it is all of one call of `hold`, and its owner is gone. A failure only leaks addresses.
            _ = unsafe { memory::unmap(held) };
        }
    }
}
