//! Heap profiles as files, and `gleaner symbolize`, which puts the names of native functions into them.
//!
//! A heap writes only addresses, with the files and builds that they are in, so that it needs no reader of debug
//! information itself.

mod allocator;
mod file;
pub mod proto;
mod symbols;
mod written;

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

pub(crate) use file::may_be_profile;
use gleaner_core::observe::write_whole;
use proto::Profile;
pub(crate) use written::EarlierProfiles;

use crate::Failure;

/// The flags of `gleaner symbolize`.
#[derive(clap::Args, Debug)]
pub struct Arguments {
    /// Files that the option `profile` or a program's call wrote, which are changed in place
    #[arg(value_name = "PROFILE", required = true)]
    files: Vec<PathBuf>,
}

/// Adds names to each file.
pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    arguments.files.iter().try_for_each(|file| {
        let profile = read(file).map_err(|problem| Failure::BadInput(format!("{file:?} {problem}")))?;
        add_names(file, profile).map_err(Failure::Run)
    })
}

fn read(file: &Path) -> Result<Profile, String> {
    Profile::read(&fs::read(file).map_err(|error| format!("cannot be read: {error}"))?)
}

fn add_names(file: &Path, mut profile: Profile) -> Result<(), String> {
    for problem in profile.symbolize() {
        _ = writeln!(io::stderr(), "gleaner: {problem}");
    }
    write_whole(file, |out| profile.write(out))
        .map_err(|error| format!("cannot add names to {file:?}: {error}"))
}
