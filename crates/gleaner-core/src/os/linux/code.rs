//! Where the code of the program and its libraries is, and which builds they are.

use std::ffi::{CStr, OsStr};
use std::ops::ControlFlow;
use std::os::unix::ffi::OsStrExt;
use std::sync::LazyLock;

use super::loader::for_each_object;
use crate::os::CodeSegment;
use crate::units::Addr;

const NT_GNU_BUILD_ID: usize = 3;

/// The executable segments that are loaded now, the program's first.
pub(crate) fn code_segments() -> Vec<CodeSegment> {
    let mut segments = Vec::new();
    for_each_object(&mut |object, headers| {
        let start = |header: &libc::Elf64_Phdr| object.dlpi_addr.wrapping_add(header.p_vaddr) as usize;
        // SAFETY: the loader's names are C strings, empty for the program itself.
        let name = OsStr::from_bytes(unsafe { CStr::from_ptr(object.dlpi_name) }.to_bytes());
        let file = if name.is_empty() { std::env::current_exe() } else { std::path::absolute(name) };
        let file = file.unwrap_or_else(|_| name.into());
        let loaded = || headers.iter().filter(|header| header.p_type == libc::PT_LOAD);
        let is_loaded = |notes: &libc::Elf64_Phdr| {
            loaded().any(|it| {
                it.p_vaddr <= notes.p_vaddr && notes.p_vaddr + notes.p_filesz <= it.p_vaddr + it.p_filesz
            })
        };
        let build_id =
            headers.iter().filter(|it| it.p_type == libc::PT_NOTE && is_loaded(it)).find_map(|notes| {
                // SAFETY: the notes lie in a loaded segment, and no library is unloaded during this walk.
                let bytes = unsafe {
                    std::slice::from_raw_parts(Addr::exposed(start(notes)).as_ptr(), notes.p_filesz as usize)
                };
                build_id_in(bytes, notes.p_align.max(4) as usize)
            });
        for code in loaded().filter(|header| header.p_flags & libc::PF_X != 0) {
            // As the kernel lists it, from the start of a page.
            let into_page = start(code) % super::page_size().get();
            segments.push(CodeSegment {
                addresses: start(code) - into_page..start(code) + code.p_memsz as usize,
                file_offset: code.p_offset.saturating_sub(into_page as u64),
                file: file.to_string_lossy().into_owned(),
                build_id: build_id.unwrap_or_default().iter().map(|byte| format!("{byte:02x}")).collect(),
            });
        }
        ControlFlow::Continue(())
    });
    segments
}

/// A number that changes whenever a library is loaded or unloaded.
pub(crate) fn code_version() -> u64 {
    let mut version = 0;
    for_each_object(&mut |object, _| {
        version = object.dlpi_adds + object.dlpi_subs;
        ControlFlow::Break(())
    });
    version
}

/// Whether `address` is in a shared library that has only Gleaner's code.
pub(super) fn is_in_our_library(address: usize) -> bool {
    static OURS: LazyLock<Option<CodeSegment>> = LazyLock::new(|| {
        let own =
            code_segments().into_iter().find(|it| it.addresses.contains(&(code_version as *const ()).addr()));
        own.filter(|own| ["/libgc.so", "/libgleaner.so"].iter().any(|name| own.file.contains(name)))
    });
    OURS.as_ref().is_some_and(|ours| ours.addresses.contains(&address))
}

/// A note is the sizes of its name and its contents, its type, and then those two, each aligned.
fn build_id_in(mut notes: &[u8], alignment: usize) -> Option<&[u8]> {
    loop {
        let word = |index: usize| Some(u32::from_ne_bytes(*notes.get(4 * index..)?.first_chunk()?) as usize);
        let (name_end, size, kind) = (12 + word(0)?, word(1)?, word(2)?);
        let start = name_end.next_multiple_of(alignment);
        if kind == NT_GNU_BUILD_ID && notes.get(12..name_end)? == b"GNU\0" {
            return notes.get(start..start + size);
        }
        notes = notes.get((start + size).next_multiple_of(alignment)..)?;
    }
}
