//! Windows.

use std::ffi::OsString;
use std::{io, mem, ptr};

use windows_sys::Win32::System::Memory::{
    MEM_COMMIT, MEM_DECOMMIT, MEM_RELEASE, MEM_RESERVE, PAGE_EXECUTE_READWRITE, PAGE_NOACCESS,
    PAGE_READWRITE, VirtualAlloc, VirtualFree, VirtualUnlock,
};
use windows_sys::Win32::System::SystemInformation::{GlobalMemoryStatusEx, MEMORYSTATUSEX};
use windows_sys::Win32::System::Threading::{GetCurrentThreadId, GetCurrentThreadStackLimits};

use crate::memory::{Addr, Bytes, Span};

/// The size of an ordinary page, which is the same on x86-64 and AArch64.
pub fn page_size() -> Bytes {
    Bytes::kib(4)
}

/// The machine's memory.
pub fn machine_memory() -> Bytes {
    // SAFETY: the struct is all integers, and its length is set as the call asks.
    let status = unsafe {
        let mut status = MEMORYSTATUSEX { dwLength: size_of::<MEMORYSTATUSEX>() as u32, ..mem::zeroed() };
        GlobalMemoryStatusEx(&mut status);
        status
    };
    Bytes::new(status.ullTotalPhys as usize)
}

/// An environment variable. No program here has more privileges than the one that gave it its environment.
pub fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name)
}

/// Windows has no `fork`, so the handlers are never due.
pub fn on_fork(_: extern "C" fn(), _: extern "C" fn(), _: extern "C" fn()) {}

/// # Safety
/// `at` must be null, or the pages must be among those from `hold`.
unsafe fn allocate(at: Addr, size: Bytes, steps: u32, protection: u32) -> io::Result<Addr> {
    // SAFETY: the system picks an unused address, or commits pages that are the caller's.
    let start = unsafe { VirtualAlloc(at.as_ptr(), size.get(), steps, protection) };
    if start.is_null() { Err(io::Error::last_os_error()) } else { Ok(Addr::new(start)) }
}

/// # Safety
/// The pages must be the caller's, and not be used again.
unsafe fn free(start: Addr, size: Bytes, how: u32) -> io::Result<()> {
    // SAFETY: the caller owns the pages and gives them up.
    if unsafe { VirtualFree(start.as_ptr(), size.get(), how) } == 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(())
    }
}

pub(in crate::os) fn map(size: Bytes) -> io::Result<Addr> {
    // SAFETY: the address is null.
    unsafe { allocate(Addr::NULL, size, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE) }
}

pub(in crate::os) fn hold(size: Bytes) -> io::Result<Addr> {
    // SAFETY: the address is null.
    unsafe { allocate(Addr::NULL, size, MEM_RESERVE, PAGE_NOACCESS) }
}

/// # Safety
/// The pages must be among those from `hold`.
pub(in crate::os) unsafe fn commit_held(pages: Span, is_executable: bool) -> io::Result<()> {
    let protection = if is_executable { PAGE_EXECUTE_READWRITE } else { PAGE_READWRITE };
    // SAFETY: the pages are held.
    unsafe { allocate(pages.start, pages.size(), MEM_COMMIT, protection) }.map(drop)
}

/// # Safety
/// The pages must be among those from `hold`, and not be used until they are committed again.
pub(in crate::os) unsafe fn decommit_held(pages: Span) -> io::Result<()> {
    // SAFETY: the caller gives them up.
    unsafe { free(pages.start, pages.size(), MEM_DECOMMIT) }
}

/// # Safety
/// The pages must be all of those from one `map` or `hold`, and not be used again.
pub(in crate::os) unsafe fn unmap(pages: Span) -> io::Result<()> {
    // SAFETY: the caller gives them up. A release takes no size.
    unsafe { free(pages.start, Bytes::ZERO, MEM_RELEASE) }
}

/// # Safety
/// The pages must be committed, and nothing may rely on what they hold.
pub(crate) unsafe fn discard(pages: Span) -> io::Result<()> {
    let start = pages.start.as_ptr::<u8>();
    // SAFETY: the caller gives up the contents. Decommitting would make a thread that is reading the pages
    // fault. Unlocking pages that are not locked takes them out of the working set.
    unsafe {
        start.write_bytes(0, pages.size().get());
        VirtualUnlock(start.cast(), pages.size().get());
    }
    Ok(())
}

/// The stack that the calling thread was born with.
pub fn own_stack() -> Option<Span> {
    let (mut start, mut end) = (0, 0);
    // SAFETY: both are valid places for the results.
    unsafe { GetCurrentThreadStackLimits(&mut start, &mut end) };
    Some(Span::new(Addr::new(ptr::with_exposed_provenance_mut::<u8>(start)), Bytes::new(end - start)))
}

pub(super) fn thread_id() -> u32 {
    // SAFETY: it has no preconditions.
    unsafe { GetCurrentThreadId() }
}
