//! Writing files from inside a program that knows nothing of them.

use std::ffi::c_int;
use std::fs::File;
use std::io::{self, Write};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::os::fd::{FromRawFd, IntoRawFd};
use std::os::unix::fs::MetadataExt;
use std::ptr;

/// A file whose failure cannot harm the program. Writing raises no signal, and stops if the program has
/// closed the descriptor, whose number may since have gone to a file of its own.
#[derive(Debug)]
pub struct GuardedFile {
    file: ManuallyDrop<File>,
    identity: (u64, u64),
}

fn identity_of(file: &File) -> io::Result<(u64, u64)> {
    file.metadata().map(|metadata| (metadata.dev(), metadata.ino()))
}

impl GuardedFile {
    /// Takes `file`, under a number that is not that of a closed standard stream.
    pub fn new(file: File) -> io::Result<Self> {
        Ok(Self { identity: identity_of(&file)?, file: ManuallyDrop::new(file.try_clone()?) })
    }

    /// The file, if the descriptor is still ours.
    pub fn get(&self) -> io::Result<&File> {
        self.if_ours().ok_or_else(|| io::Error::other("the program closed its file descriptor"))
    }

    /// The same, with no call of `malloc`.
    pub(super) fn if_ours(&self) -> Option<&File> {
        identity_of(&self.file).is_ok_and(|identity| identity == self.identity).then_some(&self.file)
    }
}

/// Calls `write`, and swallows the signal by which a closed pipe or a limit on files would end the program.
fn write_without_signals(bytes: &[u8], write: impl FnOnce(&[u8]) -> io::Result<usize>) -> io::Result<usize> {
    let (mut fatal, mut previous) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: `sigemptyset` initialises `fatal` and the first `pthread_sigmask` fills `previous`, each
    // before it is read. The rest of the arguments are valid or may be null.
    unsafe {
        libc::sigemptyset(fatal.as_mut_ptr());
        libc::sigaddset(fatal.as_mut_ptr(), libc::SIGPIPE);
        libc::sigaddset(fatal.as_mut_ptr(), libc::SIGXFSZ);
        libc::pthread_sigmask(libc::SIG_BLOCK, fatal.as_ptr(), previous.as_mut_ptr());
        let outcome = write(bytes);
        // A pipe that closes in mid-write raises its signal and still reports the part that was written.
        if !matches!(outcome, Ok(count) if count == bytes.len()) {
            libc::sigtimedwait(fatal.as_ptr(), ptr::null_mut(), &libc::timespec { tv_sec: 0, tv_nsec: 0 });
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, previous.as_ptr(), ptr::null_mut());
        outcome
    }
}

impl Write for GuardedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut file = self.get()?;
        write_without_signals(bytes, |bytes| file.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for GuardedFile {
    fn drop(&mut self) {
        if self.get().is_ok() {
            // SAFETY: the file is not used again.
            unsafe { ManuallyDrop::drop(&mut self.file) }
        }
    }
}

/// One system call, with no lock.
pub(in crate::os) fn write_to_stderr(bytes: &[u8]) {
    let _errno = super::SavedErrno::new();
    // There is nowhere left to report a failure.
    _ = write_without_signals(bytes, |bytes| {
        // SAFETY: the pointer and length are those of a slice.
        let written = unsafe { libc::write(libc::STDERR_FILENO, bytes.as_ptr().cast(), bytes.len()) };
        usize::try_from(written).map_err(|_| io::Error::last_os_error())
    });
}

/// Gives a file to the C library, and returns its descriptor.
pub fn descriptor_of(file: File) -> c_int {
    file.into_raw_fd()
}

/// Writes with no lock. A failure is ignored.
///
/// # Safety
/// The descriptor must not be negative, and must stay open meanwhile.
pub unsafe fn write_to_descriptor(descriptor: c_int, bytes: &[u8]) {
    // SAFETY: the descriptor stays open, and is not closed here.
    _ = ManuallyDrop::new(unsafe { File::from_raw_fd(descriptor) }).write_all(bytes);
}

/// The name of this process's thread with this kernel id, if it still exists.
pub fn thread_name(id: u32) -> Option<String> {
    let name = std::fs::read(format!("/proc/self/task/{id}/comm")).ok()?;
    Some(String::from_utf8_lossy(name.strip_suffix(b"\n")?).into_owned())
}

/// The time since some fixed moment. Unlike an `Instant` it fits in an atomic. A signal handler may ask.
pub fn monotonic_time() -> std::time::Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the clock exists, and `time` is writable.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    std::time::Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
