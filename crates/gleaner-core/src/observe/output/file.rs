//! A file that an option names. It belongs to one heap of one process, and warns once if it fails.

use std::fmt::Display;
use std::fs::{File, TryLockError};
use std::io::{self, BufWriter, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::os::{self, GuardedFile};

/// The files that this process has claimed, so that its next heap does not replace one.
static CLAIMED: std::sync::Mutex<Vec<PathBuf>> = std::sync::Mutex::new(Vec::new());

pub(super) struct OutputFile {
    what: &'static str,
    /// As the option gave it, made absolute.
    path: PathBuf,
    process: u32,
    /// `None` once it has failed.
    file: Option<GuardedFile>,
}

impl OutputFile {
    /// Takes `path` or, if that is another's, a numbered name beside it. Warns if it cannot.
    pub(super) fn open(what: &'static str, path: &Path, may_replace: bool) -> Option<Self> {
        let _errno = os::SavedErrno::new();
        let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        let mut output = Self { what, path, process: std::process::id(), file: None };
        output.adopt(claim(&output.path, may_replace));
        output.file.is_some().then_some(output)
    }

    /// Whether this process is a fork of the one that opened it.
    pub(super) fn is_inherited(&self) -> bool {
        self.process != std::process::id()
    }

    /// In a forked child, goes over to a file of its own and returns true.
    pub(super) fn leave_parent(&mut self) -> bool {
        let is_inherited = self.is_inherited();
        if is_inherited {
            self.process = std::process::id();
            if self.file.take().is_some() {
                self.adopt(create_beside(&self.path));
            }
        }
        is_inherited
    }

    pub(super) fn is_open(&self) -> bool {
        self.file.is_some()
    }

    pub(super) fn append(&mut self, bytes: &[u8]) {
        self.attempt(|file| file.write_all(bytes));
    }

    /// Replaces the contents with what `write` writes.
    pub(super) fn replace(&mut self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) {
        self.attempt(|guarded| {
            let mut file = guarded.get()?;
            if file.metadata()?.is_file() {
                file.set_len(0)?;
                file.rewind()?;
            }
            buffered(guarded, write)
        });
    }

    pub(super) fn give_up(&mut self, reason: impl Display) {
        self.file = None;
        os::write_line(format_args!("gleaner: cannot write the {} to {:?}: {reason}", self.what, self.path));
    }

    fn adopt(&mut self, file: io::Result<File>) {
        match file.and_then(GuardedFile::new) {
            Ok(file) => self.file = Some(file),
            Err(error) => self.give_up(format_args!("{error}. The program goes on without it.")),
        }
    }

    fn attempt(&mut self, write: impl FnOnce(&mut GuardedFile) -> io::Result<()>) {
        let _undisturbed = (os::SavedErrno::new(), os::NoCancellation::new());
        if let Some(Err(error)) = self.file.as_mut().map(write) {
            self.give_up(format_args!("{error}. The program goes on without it."));
        }
    }
}

pub(super) fn buffered(
    file: &mut GuardedFile,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(256 << 10, file);
    write(&mut out)?;
    out.flush()
}

/// The lock, which lasts while the file is open, is what tells a child that its parent has the name.
fn claim(path: &Path, may_replace: bool) -> io::Result<File> {
    let file = File::options().write(true).create(true).truncate(false).open(path)?;
    if !file.metadata()?.is_file() {
        return Ok(file);
    }
    let is_first_use = super::patiently(&CLAIMED).is_some_and(|mut claimed| {
        let is_new = !claimed.iter().any(|other| other == path);
        claimed.extend(is_new.then(|| path.to_owned()));
        is_new
    });
    let is_free = is_first_use && !matches!(file.try_lock(), Err(TryLockError::WouldBlock));
    if is_free && (may_replace || file.metadata()?.len() == 0) {
        file.set_len(0)?;
        return Ok(file);
    }
    create_beside(path)
}

/// `run.PID.json` for `run.json`, and after that `run.PID-2.json` and so on.
fn create_beside(path: &Path) -> io::Result<File> {
    /// Relaxed: it only saves trying the same names again.
    static NEXT: AtomicUsize = AtomicUsize::new(2);
    if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return Err(io::Error::other("a forked child does not share a pipe or device with its parent"));
    }
    let mut tag = std::process::id().to_string();
    loop {
        let name = path.with_extension(&tag).with_added_extension(path.extension().unwrap_or_default());
        match File::create_new(name) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            outcome => return outcome,
        }
        tag = format!("{}-{}", std::process::id(), NEXT.fetch_add(1, Relaxed));
    }
}
