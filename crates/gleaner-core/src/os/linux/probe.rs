//! Asking the kernel whether memory can be read, since the fault signals belong to the program.

use super::page_size;
use crate::units::{Addr, Bytes, Span};

fn whole_pages(span: Span) -> Span {
    let page = page_size();
    let start = span.start.with_bits(Bytes::new(span.start.bits()).round_down(page).get());
    Span { start, end: span.end.round_up(page) }
}

/// Whether all of `span` is mapped, with any protection. It does not make a stack grow.
pub fn is_mapped(span: Span) -> bool {
    let pages = whole_pages(span);
    // SAFETY: with `MS_ASYNC` Linux only checks the range.
    unsafe { libc::msync(pages.start.as_ptr(), pages.size().get(), libc::MS_ASYNC) == 0 }
}

/// The longest mapped part of `span` that reaches its end.
pub fn mapped_tail(span: Span) -> Span {
    let (page, pages) = (page_size(), whole_pages(span));
    let tail = |count: usize| Span { start: (pages.end - page * count).max(span.start), end: span.end };
    let (mut mapped, mut too_many) = (0, pages.size().get() / page.get() + 1);
    while too_many - mapped > 1 {
        let count = mapped.midpoint(too_many);
        if is_mapped(tail(count)) { mapped = count } else { too_many = count }
    }
    if mapped == 0 { Span::EMPTY } else { tail(mapped) }
}

/// Whether the page at `address` can be read.
pub fn is_readable(address: Addr) -> bool {
    let word = address.bits() & !7;
    // SAFETY: the kernel reads the word as a signal set, and then refuses the operation, which is invalid.
    unsafe { libc::syscall(libc::SYS_rt_sigprocmask, -1, word, 0_usize, 8_usize) };
    word != 0 && std::io::Error::last_os_error().raw_os_error() != Some(libc::EFAULT)
}

/// Calls `visit` with each longest readable part of `span`.
pub fn for_each_readable(span: Span, mut visit: impl FnMut(Span)) {
    let (page, pages) = (page_size(), whole_pages(span));
    // SAFETY: this advice has the effect of reading the pages, but fails instead of faulting.
    if unsafe { libc::madvise(pages.start.as_ptr(), pages.size().get(), libc::MADV_POPULATE_READ) } == 0 {
        return visit(span);
    }
    let (mut start, mut at) = (span.start, pages.start);
    while at < span.end {
        if !is_readable(at) {
            if start < at {
                visit(Span { start, end: at });
            }
            start = at + page;
        }
        at = at + page;
    }
    if start < span.end {
        visit(Span { start, end: span.end });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::os::Mapping;

    #[test]
    fn a_protected_page_splits_a_span() {
        let (page, mapping) = (page_size(), Mapping::new(page_size() * 4).unwrap());
        let hole = mapping.start() + page;
        // SAFETY: the page is in a mapping that nothing else uses.
        unsafe { libc::mprotect(hole.as_ptr(), page.get(), libc::PROT_NONE) };
        let span = Span::new(mapping.start() + Bytes::WORD, page * 3);
        let mut parts = Vec::new();
        for_each_readable(span, |part| parts.push(part));
        assert_eq!(parts, [Span { end: hole, ..span }, Span { start: hole + page, ..span }]);
        assert_eq!(mapped_tail(span), span);
        assert!(mapped_tail(Span { start: Addr::NULL, ..span }).start > Addr::NULL);
    }
}
