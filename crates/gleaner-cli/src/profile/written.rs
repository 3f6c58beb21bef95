//! Finding the profiles that a run has written: the file that was named, and those of other processes beside it.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use gleaner_core::observe::name_beside;
use gleaner_core::options::Settings;
use gleaner_core::os;

/// A file, with its identity and the time of its last change.
type Version = (PathBuf, u64, Option<SystemTime>);

/// The profiles that there were before a run.
pub(crate) struct EarlierProfiles {
    path: Option<PathBuf>,
    versions: BTreeSet<Version>,
}

fn versions(path: &Path) -> BTreeSet<Version> {
    let pattern = name_beside(path, "\0");
    let (start, end) = pattern.to_str().and_then(|pattern| pattern.split_once('\0')).unwrap_or_default();
    let is_beside = |other: &PathBuf| {
        let tag = other.to_str().and_then(|other| other.strip_prefix(start)?.strip_suffix(end));
        tag.is_some_and(|tag| tag.chars().all(|letter| letter.is_ascii_digit() || letter == '-'))
    };
    let others = path.parent().and_then(|folder| folder.read_dir().ok()).into_iter().flatten().flatten();
    let files = others.map(|entry| entry.path()).filter(is_beside).chain([path.to_owned()]);
    let version = |file: PathBuf| {
        let metadata = file.metadata().ok().filter(|it| it.is_file() && it.len() > 0)?;
        Some((file, os::file_identity(&metadata), metadata.modified().ok()))
    };
    files.filter_map(version).collect()
}

impl EarlierProfiles {
    pub(crate) fn of(settings: &Settings) -> Self {
        let path = settings.profile.as_deref().and_then(|path| std::path::absolute(path).ok());
        Self { versions: path.as_deref().map(versions).unwrap_or_default(), path }
    }

    /// Adds names to each profile that has been written since, and returns whether there was any. A failure is only a
    /// warning.
    pub(crate) fn symbolize_new(self) -> bool {
        let now = self.path.as_deref().map(versions).unwrap_or_default();
        let mut any = false;
        for (file, ..) in now.difference(&self.versions) {
            // The program may write files of its own with such names.
            let Ok(profile) = super::read(file) else { continue };
            any = true;
            if let Err(problem) = super::add_names(file, profile) {
                _ = writeln!(io::stderr(), "gleaner: warning: {problem}");
            }
        }
        any
    }
}
