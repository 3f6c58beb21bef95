//! Asking the kernel which pages of a private mapping have been touched. The others hold zeros.

use std::fs::File;
use std::os::unix::fs::FileExt;

use super::{NoCancellation, SavedErrno, is_newly_sandboxed, page_size};
use crate::memory::Span;

/// The bits of an entry of `/proc/self/pagemap` for a page that is in memory, or in swap space. `mincore` would
/// not tell the second from one that was never touched.
const PRESENT_OR_SWAPPED: u64 = 0b11 << 62;

/// The parts of `span` that may hold anything but zeros, in order, or `None` if the kernel will not say. The
/// first byte of `span` must have been written, which is how a kernel that makes up its answers is found out.
pub fn touched_parts(span: Span) -> Option<Vec<Span>> {
    let _undisturbed = (SavedErrno::new(), NoCancellation::new());
    if is_newly_sandboxed() {
        return None;
    }
    let (file, page) = (File::open("/proc/self/pagemap").ok()?, page_size().get());
    let pages = span.start.bits() / page..span.end.bits().div_ceil(page);
    let (mut parts, mut entries) = (Vec::<Span>::new(), [[0; 8]; 2048]);
    for first in pages.clone().step_by(entries.len()) {
        let count = entries.len().min(pages.end - first);
        file.read_exact_at(entries[..count].as_flattened_mut(), 8 * first as u64).ok()?;
        let touched = (first..).zip(&entries[..count]);
        for (number, _) in touched.filter(|(_, entry)| u64::from_ne_bytes(**entry) & PRESENT_OR_SWAPPED != 0)
        {
            let [start, end] = [number, number + 1].map(|number| span.start.with_bits(number * page));
            match parts.last_mut() {
                Some(last) if last.end == start => last.end = end.min(span.end),
                _ => parts.push(Span { start: start.max(span.start), end: end.min(span.end) }),
            }
        }
    }
    parts.first().is_some_and(|first| first.start == span.start).then_some(parts)
}
