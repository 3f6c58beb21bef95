//! `gleaner report`: explains a recording, a heap snapshot or heap profiles.
//!
//! `input` tells the kind of file from its first bytes. The module for that kind reads it, works out findings, tables
//! and charts, and returns a [`Document`]. Then `terminal` or `page` renders that. The analyses write no output
//! themselves, so the summary and the page cannot disagree.
//!
//! Invariant: no file is trusted. Each reader checks every index before the analysis uses it, sums cannot overflow,
//! and text from the file is escaped when it is rendered. An error is a sentence without its subject, such as "is
//! empty", so that the caller can put the file's name before it.

mod document;
mod input;
mod names;
mod page;
mod profile;
mod recording;
mod snapshot;
mod terminal;
mod units;

use std::fs;
use std::io::{self, Write};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

pub use document::Document;
use input::Input;

use crate::Failure;

/// The flags of `gleaner report`.
#[derive(clap::Args, Debug)]
pub struct Arguments {
    /// A file that `--record`, `--snapshot` or `--profile` wrote
    file: PathBuf,

    /// A later profile, to show what has changed since the first
    #[arg(conflicts_with = "collections")]
    later: Option<PathBuf>,

    /// Write a page with charts, which works offline, in place of the summary
    #[arg(short, long, value_name = "OUT.html")]
    output: Option<PathBuf>,

    /// Look only at these collections of a recording, such as 120 or 100-200
    #[arg(long, value_name = "RANGE", value_parser = parse_range, allow_hyphen_values = true)]
    collections: Option<RangeInclusive<u64>>,
}

fn parse_range(text: &str) -> Result<RangeInclusive<u64>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match [first, last].map(|number| number.trim().trim_start_matches('#').replace(',', "").parse()) {
        [Ok(first), Ok(last)] if first <= last => Ok(first..=last),
        _ => Err("expected a collection's number, or the first and the last as in 100-200"),
    }
}

/// Explains the contents of a file. An error says what is wrong with it, as a sentence without its subject.
pub fn explain(contents: Vec<u8>, collections: Option<RangeInclusive<u64>>) -> Result<Document, String> {
    match input::identify(&contents)? {
        Input::Recording(text) => recording::explain(text, collections),
        Input::Snapshot(_) if collections.is_some() => {
            Err("is a snapshot, which has no collections: leave out `--collections`".into())
        }
        Input::Profile(_) if collections.is_some() => {
            Err("is a profile, which lists no collections: leave out `--collections`".into())
        }
        Input::Profile(contents) => profile::explain(contents),
        Input::Snapshot(text) => {
            let graph = snapshot::Graph::read(text)?;
            drop(contents);
            Ok(snapshot::explain(&graph))
        }
    }
}

/// Explains the change from one profile to another. An error comes with the index of the file that it is about.
pub fn compare(contents: [&[u8]; 2]) -> Result<Document, (usize, String)> {
    for (which, contents) in contents.iter().enumerate() {
        if !matches!(input::identify(contents).map_err(|problem| (which, problem))?, Input::Profile(_)) {
            return Err((which, "is not a profile, and only profiles can be compared: give it alone".into()));
        }
    }
    profile::compare(contents)
}

fn refuse(file: &Path, problem: &str) -> Failure {
    Failure::BadInput(format!("{file:?} {problem}"))
}

/// Prints the summary, or writes the page.
pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let Arguments { file, later, output, collections } = arguments;
    let read = |file: &Path| match output.as_deref().is_some_and(|output| is_same_file(file, output)) {
        true => Err(refuse(file, "would be overwritten by its own report: give `-o` another name")),
        false => fs::read(file).map_err(|error| refuse(file, &format!("cannot be read: {error}"))),
    };
    let document = match later {
        None => explain(read(file)?, collections.clone()).map_err(|problem| refuse(file, &problem))?,
        Some(later) => compare([&read(file)?, &read(later)?])
            .map_err(|(which, problem)| refuse([file, later][which], &problem))?,
    };
    let Some(output) = output else {
        return io::stdout().write_all(document.to_text().as_bytes()).map_err(Failure::Output);
    };
    for notice in &document.notices {
        // The page has them too.
        _ = writeln!(io::stderr(), "gleaner: {}", terminal::printable(notice));
    }
    fs::write(output, document.to_page())
        .map_err(|error| Failure::Run(format!("cannot write the page to {output:?}: {error}")))
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    one.is_file() && one.canonicalize().is_ok_and(|one| other.canonicalize().is_ok_and(|other| one == other))
}
