//! What the precise heap needs on macOS and Windows, from the standard library where it can.
//!
//! The program is in Rust there, so it does not close others' files, cancel threads or die of `SIGPIPE`.
//! The guards against those have nothing to do.

use std::ffi::CStr;
use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;
use std::thread;

use super::STACK_BYTES;
use crate::fatal;
use crate::faults::{self, Call};
use crate::memory::{Addr, Bytes, Limit, Span};

#[cfg_attr(target_os = "macos", path = "macos.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod native;

#[cfg(unix)]
pub(super) use native::is_privileged;
pub use native::{machine_memory, own_stack, page_size};
#[cfg(windows)]
pub use native::{on_fork, variable};

pub(super) mod memory {
    use std::io;

    pub(crate) use super::native::discard;
    pub(in crate::os) use super::native::{commit_held, decommit_held, hold, map, unmap};
    use crate::memory::{Addr, Bytes, Span};
    use crate::os::Zone;

    /// Neither system counts held addresses against a limit, so every range is held.
    pub(in crate::os) fn choose(_: Zone, _: Bytes, _: Bytes) -> Option<Addr> {
        None
    }

    pub(in crate::os) fn map_at(_: Span, _: bool) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(in crate::os) fn is_occupied(_: Addr) -> bool {
        false
    }

    /// Neither system has transparent huge pages.
    pub fn huge_page_size() -> Option<Bytes> {
        None
    }

    pub(crate) fn use_huge_pages(_: Span, _: bool) {}

    /// Their allocators give free memory back by themselves.
    pub fn trim_malloc() {}

    /// And merge free blocks as they come.
    pub fn merge_free_blocks() {}

    /// None is known to be kept.
    pub fn free_in_malloc() -> Bytes {
        Bytes::ZERO
    }

    /// Nor is what it has handed out.
    pub fn used_in_malloc() -> Option<u32> {
        None
    }
}

/// Neither system kills for a limit without refusing memory first, so none is followed.
pub fn for_each_limit(_: &mut dyn FnMut(Limit)) -> bool {
    true
}

/// Neither system limits a process's addresses.
pub fn address_space_limit() -> Option<Bytes> {
    None
}

/// Their sandboxes refuse a call rather than kill for it.
pub fn is_newly_sandboxed() -> bool {
    false
}

/// Native frames could not be given names there, so profiles have only types and scripts' frames.
pub(crate) fn for_each_caller(_own: Addr, _stack: Span, _visit: &mut dyn FnMut(usize) -> bool) {}

pub(crate) fn code_version() -> u64 {
    0
}

pub(crate) fn code_segments() -> Vec<super::CodeSegment> {
    Vec::new()
}

/// Whether the stack pointer `top` is in `stack`, which came from [`own_stack`].
pub fn is_on_stack(top: Addr, stack: Span) -> bool {
    stack.start <= top && top <= stack.end
}

/// One of the collector's own threads.
#[derive(Debug)]
pub struct Spawned(thread::JoinHandle<()>);

impl Spawned {
    /// Whether it is the calling thread.
    pub fn is_current(&self) -> bool {
        self.0.thread().id() == thread::current().id()
    }

    /// Waits for it to end.
    pub fn join(self) {
        self.0.join().expect("a panic there aborts");
    }
}

/// Starts a thread.
pub fn spawn(name: &'static CStr, body: impl FnOnce() + Send + 'static) -> io::Result<Spawned> {
    if faults::is_refused(Call::Thread) {
        return Err(io::ErrorKind::WouldBlock.into());
    }
    let builder = thread::Builder::new().name(name.to_string_lossy().into()).stack_size(STACK_BYTES);
    builder.spawn(|| fatal::abort_on_panic("the work of a collector thread", body)).map(Spawned)
}

/// The kernel's id for the calling thread, and its name.
pub fn identify_thread() -> (u32, Arc<str>) {
    (native::thread_id(), thread::current().name().unwrap_or("unnamed").into())
}

/// Another thread's name is known only from [`identify_thread`].
pub fn thread_name(_id: u32) -> Option<String> {
    None
}

pub(super) fn write_to_stderr(bytes: &[u8]) {
    // There is nowhere left to report a failure.
    _ = io::stderr().write_all(bytes);
}

/// Has `handler` run when the process exits normally, before those that were registered earlier.
pub fn at_exit(handler: extern "C" fn()) {
    // SAFETY: it is a safe function.
    unsafe { libc::atexit(handler) };
}

/// A file of the collector's.
#[derive(Debug)]
pub struct GuardedFile(File);

impl GuardedFile {
    /// Takes `file`.
    pub fn new(file: File) -> io::Result<Self> {
        Ok(Self(file))
    }

    /// The file.
    pub fn get(&self) -> io::Result<&File> {
        Ok(&self.0)
    }
}

impl Write for GuardedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// Stands for the guards that spare a C program's `errno` and cancellation state.
#[derive(Default)]
pub struct NoGuard;

impl NoGuard {
    /// Guards nothing.
    pub fn new() -> Self {
        Self
    }
}

pub use {NoGuard as NoCancellation, NoGuard as SavedErrno};
