//! Windows. It does not overcommit: a mapping's pages take memory only once touched, but all of them
//! count against the system's commit limit from the start.

use std::{io, mem, ptr};

use windows_sys::Win32::System::Memory::{
    MEM_COMMIT, MEM_RELEASE, MEM_RESERVE, MEMORY_BASIC_INFORMATION, PAGE_READWRITE, VirtualAlloc,
    VirtualFree, VirtualQuery, VirtualUnlock,
};
use windows_sys::Win32::System::SystemInformation::{GlobalMemoryStatusEx, MEMORYSTATUSEX};
use windows_sys::Win32::System::Threading::{GetCurrentThreadId, GetCurrentThreadStackLimits};

use crate::memory::{Addr, Bytes, Span};

/// The size of an ordinary page, which is the same on x86-64 and AArch64.
pub fn page_size() -> Bytes {
    Bytes::kib(4)
}

fn memory_status() -> MEMORYSTATUSEX {
    // SAFETY: the struct is all integers, and its length is set as the call asks.
    unsafe {
        let mut status = MEMORYSTATUSEX { dwLength: size_of::<MEMORYSTATUSEX>() as u32, ..mem::zeroed() };
        GlobalMemoryStatusEx(&mut status);
        status
    }
}

/// The machine's memory.
pub fn memory_limit() -> Bytes {
    Bytes::new(memory_status().ullTotalPhys as usize)
}

/// What this process can still commit.
pub fn address_space_limit() -> Option<Bytes> {
    Some(Bytes::new(memory_status().ullAvailPageFile as usize))
}

/// Maps whole pages at a multiple of `alignment`. A reservation cannot be trimmed, so the padding stays.
pub(in crate::os) fn map(size: Bytes, alignment: Bytes) -> io::Result<Addr> {
    let padded = size + alignment - page_size();
    // SAFETY: the system picks an unused address, so no existing memory changes.
    let first = unsafe { VirtualAlloc(ptr::null(), padded.get(), MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE) };
    if first.is_null() { Err(io::Error::last_os_error()) } else { Ok(Addr::new(first).round_up(alignment)) }
}

/// # Safety
/// The pages must be all of those from one `map`, and not be used again.
pub(in crate::os) unsafe fn unmap(pages: Span) {
    // SAFETY: the caller's promise, and zeros are a valid value for the result.
    unsafe {
        let mut found: MEMORY_BASIC_INFORMATION = mem::zeroed();
        VirtualQuery(pages.start.as_ptr::<u8>().cast(), &mut found, size_of_val(&found));
        VirtualFree(found.AllocationBase, 0, MEM_RELEASE);
    }
}

/// # Safety
/// The pages must come from `map`, and nothing may rely on what they hold.
pub(in crate::os) unsafe fn discard(pages: Span) {
    let start = pages.start.as_ptr::<u8>();
    // SAFETY: the caller's promise. Decommitting would make a thread that is touching the pages fault.
    // Unlocking pages that are not locked takes them out of the working set.
    unsafe {
        start.write_bytes(0, pages.size().get());
        VirtualUnlock(start.cast(), pages.size().get());
    }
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
