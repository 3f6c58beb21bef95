//! Having the system note which pages are written.
//!
//! It does that for all of a range that was reserved with `MEM_WRITE_WATCH`, and for writes by system calls too. No
//! exception reaches the program.

use std::{io, ptr};

use windows_sys::Win32::System::Memory::{GetWriteWatch, ResetWriteWatch};
use windows_sys::Win32::System::SystemServices::WRITE_WATCH_FLAG_RESET;

use super::page_size;
use crate::os::{AddressRange, Zone};
use crate::units::{Addr, Span};

/// One call asks about no more pages than its answer has room for, so it cannot reset a page that it does not report.
const PAGES_PER_CALL: usize = 256;

/// The system's record of written pages. Only opening it calls `malloc`.
#[derive(Debug)]
pub struct WrittenPages(());

/// Both calls return zero for success.
fn checked(status: u32) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

impl WrittenPages {
    /// Proves with a test write that it works. The error says why it does not.
    pub fn open() -> io::Result<Self> {
        let failed = |error| {
            io::Error::other(format!("a test of the system's record of written pages failed: {error}"))
        };
        Self(()).try_out().map_err(failed)
    }

    /// Of three pages, the second is written.
    fn try_out(self) -> io::Result<Self> {
        let scratch = AddressRange::held(Zone::WatchedObjects, page_size() * 3, page_size())?;
        let (all, mut seen) = (scratch.span(), [Vec::new(), Vec::new()]);
        let second = Span::new(all.start + page_size(), page_size());
        scratch.commit(all, false).map_err(io::Error::other)?;
        let outcome = self.watch(all).and_then(|()| {
            // SAFETY: the page is committed, and is this function's.
            unsafe { second.start.as_ptr::<u8>().write_volatile(1) };
            seen.iter_mut().try_for_each(|seen| self.take(all, true, &mut |pages| seen.push(pages)))
        });
        // SAFETY: the pages are committed, and are not used again.
        outcome.and(unsafe { scratch.decommit(all) })?;
        (seen == [vec![second], vec![]])
            .then_some(self)
            .ok_or_else(|| io::Error::other("it named the wrong pages"))
    }

    /// Does nothing, since pages can be watched only if their range was reserved for that.
    pub fn register(&self, _pages: Span) -> io::Result<()> {
        Ok(())
    }

    /// Has `pages` count as unwritten from now on.
    pub fn watch(&self, pages: Span) -> io::Result<()> {
        // SAFETY: it does not change what the pages hold.
        checked(unsafe { ResetWriteWatch(pages.start.as_ptr(), pages.size().get()) })
    }

    /// Does nothing, since the system cannot be told to stop, and a first write costs little.
    pub fn unwatch(&self, _pages: Span) -> io::Result<()> {
        Ok(())
    }

    /// Visits the written parts of `pages`, in order. With `again` they count as unwritten from then on.
    pub fn take(&self, mut pages: Span, again: bool, visit: &mut dyn FnMut(Span)) -> io::Result<()> {
        let (flags, mut found) =
            (if again { WRITE_WATCH_FLAG_RESET } else { 0 }, [ptr::null_mut(); PAGES_PER_CALL]);
        while !pages.is_empty() {
            let (part, mut count) = (pages.take_up_to(page_size() * PAGES_PER_CALL), found.len());
            // SAFETY: `found` has room for `count` addresses, and what the pages hold does not change.
            checked(unsafe {
                GetWriteWatch(
                    flags,
                    part.start.as_ptr(),
                    part.size().get(),
                    found.as_mut_ptr(),
                    &mut count,
                    &mut 0,
                )
            })?;
            let written = &mut found[..count];
            written.sort_unstable();
            for row in written.chunk_by(|page, next| page.addr() + page_size().get() == next.addr()) {
                visit(Span::new(Addr::exposed(row[0].addr()), page_size() * row.len()));
            }
            // On the stack of a thread of the program, these addresses would keep objects alive.
            written.fill(ptr::null_mut());
            std::hint::black_box(written);
        }
        Ok(())
    }
}
