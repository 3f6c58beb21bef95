//! Asking the system what is at an address.

use std::io::{self, Write};

use windows_sys::Win32::System::Memory::{
    MEM_COMMIT, MEM_FREE, MEM_IMAGE, MEM_PRIVATE, MEMORY_BASIC_INFORMATION, PAGE_EXECUTE, PAGE_GUARD,
    PAGE_NOACCESS, VirtualQuery,
};

use super::SavedErrno;
use crate::units::{Addr, Bytes, Span};

const EVERYTHING: Span =
    Span { start: Addr::NULL, end: Addr::new(std::ptr::without_provenance_mut::<u8>(usize::MAX)) };

/// A stretch of pages that are all alike.
struct Region {
    span: Span,
    about: MEMORY_BASIC_INFORMATION,
}

impl Region {
    fn is_committed(&self) -> bool {
        self.about.State == MEM_COMMIT
    }

    /// Reading a guard page would keep its thread's stack from growing.
    fn is_readable(&self) -> bool {
        self.is_committed() && self.about.Protect & (PAGE_NOACCESS | PAGE_EXECUTE | PAGE_GUARD) == 0
    }
}

/// The regions that make up `span`, as far as it lies in the program's part of the address space.
fn regions(mut span: Span) -> impl Iterator<Item = Region> {
    std::iter::from_fn(move || {
        let (_errno, mut about) = (SavedErrno::new(), MEMORY_BASIC_INFORMATION::default());
        // SAFETY: the address is only looked up, and the place for the result has the size that is given.
        let mut ask = || unsafe { VirtualQuery(span.start.as_ptr(), &mut about, size_of_val(&about)) };
        if span.start >= span.end || ask() == 0 {
            return None;
        }
        let end = span.start.with_bits(about.BaseAddress.addr() + about.RegionSize).min(span.end);
        Some(Region { span: Span { start: std::mem::replace(&mut span.start, end), end }, about })
    })
}

fn region_at(address: Addr) -> Option<Region> {
    regions(Span { start: address, ..EVERYTHING }).next()
}

/// Whether all of `span` is committed, with any protection.
pub fn is_mapped(span: Span) -> bool {
    regions(span).take_while(Region::is_committed).last().map_or(span.start, |last| last.span.end) >= span.end
}

/// The longest committed part of `span` that reaches its end.
pub fn mapped_tail(span: Span) -> Span {
    let extend = |tail: Span, next: Region| match next.is_committed() {
        true => Span { end: next.span.end, ..tail },
        false => Span::new(next.span.end, Bytes::ZERO),
    };
    let tail = regions(span).fold(Span::new(span.start, Bytes::ZERO), extend);
    if tail.end == span.end { tail } else { Span::EMPTY }
}

/// Whether the page at `address` can be read.
pub fn is_readable(address: Addr) -> bool {
    region_at(address).is_some_and(|region| region.is_readable())
}

/// Calls `visit` with each readable part of `span`.
pub fn for_each_readable(span: Span, visit: impl FnMut(Span)) {
    regions(span).filter(Region::is_readable).map(|region| region.span).for_each(visit);
}

/// Whether a program or library is loaded at `address`.
pub(super) fn is_image(address: Addr) -> bool {
    region_at(address).is_some_and(|region| {
        region.is_readable()
            && region.about.Type == MEM_IMAGE
            && region.about.AllocationBase == address.as_ptr()
    })
}

/// The private memory that the process has committed. It is counted page by page, so it is slow, but right under Wine.
pub fn committed_memory() -> Bytes {
    let is_private = |region: &Region| region.is_committed() && region.about.Type == MEM_PRIVATE;
    regions(EVERYTHING).filter(is_private).map(|region| region.span.size()).sum()
}

/// A line for each stretch of addresses that is in use.
pub fn address_map() -> io::Result<Vec<u8>> {
    let (mut text, here) = (Vec::new(), crate::os::stack_pointer());
    for Region { span, about } in regions(EVERYTHING).filter(|region| region.about.State != MEM_FREE) {
        let state = if about.State == MEM_COMMIT { "committed" } else { "reserved" };
        let kind = match about.Type {
            _ if (span.start..span.end).contains(&here) => "[stack]",
            MEM_IMAGE => "image",
            MEM_PRIVATE => "private",
            _ => "mapped",
        };
        writeln!(text, "{:x}-{:x} {state} {:#x} {kind}", span.start.bits(), span.end.bits(), about.Protect)?;
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use windows_sys::Win32::System::Memory::{PAGE_READWRITE, VirtualProtect};

    use super::*;
    use crate::os::{Mapping, page_size};

    #[test]
    fn a_guard_page_splits_a_span() {
        let (page, mapping) = (page_size(), Mapping::new(page_size() * 4).unwrap());
        let hole = mapping.start() + page;
        // SAFETY: the page is in a mapping that nothing else uses.
        unsafe { VirtualProtect(hole.as_ptr(), page.get(), PAGE_READWRITE | PAGE_GUARD, &mut 0) };
        let span = Span::new(mapping.start() + Bytes::WORD, page * 3);
        let mut parts = Vec::new();
        for_each_readable(span, |part| parts.push(part));
        assert_eq!(parts, [Span { end: hole, ..span }, Span { start: hole + page, ..span }]);
        assert!(is_mapped(span) && mapped_tail(span) == span);
        let from_null = Span { start: Addr::NULL, ..span };
        assert!(!is_mapped(from_null) && mapped_tail(from_null).start > Addr::NULL);
    }
}
