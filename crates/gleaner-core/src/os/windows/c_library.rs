//! Living in a C program: its error codes, environment, paths and file descriptors.

use std::ffi::{CStr, OsString};
use std::io;
use std::marker::PhantomData;
use std::path::Path;

use windows_sys::Win32::Foundation::{GetLastError, SetLastError};

/// Puts the thread's last error code back when dropped. Nothing that the collector calls changes `errno`.
pub struct SavedErrno(u32, PhantomData<*const ()>);

impl SavedErrno {
    /// Saves the calling thread's code.
    #[expect(clippy::new_without_default, reason = "it acts")]
    pub fn new() -> Self {
        // SAFETY: `GetLastError` only reads the calling thread's own code.
        Self(unsafe { GetLastError() }, PhantomData)
    }
}

impl Drop for SavedErrno {
    fn drop(&mut self) {
        // SAFETY: any code may be set.
        unsafe { SetLastError(self.0) };
    }
}

/// An environment variable. No program here has more privileges than the one that gave it its environment.
pub fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name)
}

/// The path that a C program means. It must be in UTF-8.
pub fn path_from_c(text: &CStr) -> io::Result<&Path> {
    text.to_str()
        .map(Path::new)
        .map_err(|_| io::Error::new(io::ErrorKind::InvalidFilename, "it is not in UTF-8"))
}

#[cfg(conservative)]
pub(super) mod conservative {
    use std::ffi::c_int;
    use std::fs::File;
    use std::io::{self, ErrorKind};
    use std::os::windows::io::IntoRawHandle;

    use super::super::output::write_to_handle;

    /// An atomic with the size of C's `unsigned long`.
    pub type AtomicCUnsignedLong = std::sync::atomic::AtomicU32;

    unsafe extern "C" {
        safe fn _errno() -> *mut c_int;
    }

    /// Sets the calling thread's `errno`.
    pub fn set_errno(code: c_int) {
        // SAFETY: the location is the calling thread's own.
        unsafe { _errno().write(code) }
    }

    /// The value of `errno` for an error that the system reported, if there is one.
    pub fn errno_of(error: &io::Error) -> Option<c_int> {
        match error.kind() {
            ErrorKind::NotFound => Some(libc::ENOENT),
            ErrorKind::PermissionDenied => Some(libc::EACCES),
            ErrorKind::StorageFull => Some(libc::ENOSPC),
            ErrorKind::InvalidFilename => Some(libc::EINVAL),
            _ => None,
        }
    }

    /// Gives a file to the C library, and returns its descriptor, or -1.
    pub fn descriptor_of(file: File) -> c_int {
        // SAFETY: the handle is open, and nothing else owns it from now on.
        unsafe { libc::open_osfhandle(file.into_raw_handle() as libc::intptr_t, 0) }
    }

    /// Writes without the C library's lock on the descriptor. A failure is ignored.
    ///
    /// # Safety
    /// The descriptor must stay open meanwhile.
    pub unsafe fn write_to_descriptor(descriptor: c_int, bytes: &[u8]) {
        // SAFETY: the descriptor stays open, and so does its handle.
        unsafe { write_to_handle(libc::get_osfhandle(descriptor) as _, bytes) }
    }
}
