//! Writing to standard error, and locking files.

use std::fs::{File, TryLockError};
use std::os::windows::io::AsRawHandle;
use std::{io, ptr};

use windows_sys::Win32::Foundation::{ERROR_LOCK_VIOLATION, HANDLE};
use windows_sys::Win32::Storage::FileSystem::{
    LOCKFILE_EXCLUSIVE_LOCK, LOCKFILE_FAIL_IMMEDIATELY, LockFileEx, WriteFile,
};
use windows_sys::Win32::System::Console::{GetStdHandle, STD_ERROR_HANDLE};
use windows_sys::Win32::System::IO::OVERLAPPED;

use super::SavedErrno;

/// One system call, with no lock. There is nowhere left to report a failure.
///
/// # Safety
/// The handle must be invalid, or stay open meanwhile and not be for overlapped writes.
pub(super) unsafe fn write_to_handle(handle: HANDLE, bytes: &[u8]) {
    let (_errno, length) = (SavedErrno::new(), bytes.len().try_into().unwrap_or(u32::MAX));
    // SAFETY: the slice has that many bytes, and the write is over when the call returns.
    unsafe { WriteFile(handle, bytes.as_ptr(), length, &mut 0, ptr::null_mut()) };
}

pub(in crate::os) fn write_to_stderr(bytes: &[u8]) {
    // SAFETY: a process's standard handles are for plain writes, as the C library needs them to be.
    unsafe { write_to_handle(GetStdHandle(STD_ERROR_HANDLE), bytes) }
}

/// Takes a lock that lasts while the file is open, and only keeps others from taking it.
///
/// Here a lock also keeps every other reader out of the bytes that it covers. So it covers one that no file reaches.
pub(crate) fn try_lock(file: &File) -> Result<(), TryLockError> {
    let mut place = OVERLAPPED::default();
    place.Anonymous.Anonymous.OffsetHigh = 1 << 30;
    let flags = LOCKFILE_EXCLUSIVE_LOCK | LOCKFILE_FAIL_IMMEDIATELY;
    // SAFETY: the handle is open, and with these flags the call is over when it returns.
    if unsafe { LockFileEx(file.as_raw_handle(), flags, 0, 1, 0, &mut place) } != 0 {
        return Ok(());
    }
    let error = io::Error::last_os_error();
    let is_held = error.raw_os_error() == Some(ERROR_LOCK_VIOLATION as i32);
    Err(if is_held { TryLockError::WouldBlock } else { TryLockError::Error(error) })
}
