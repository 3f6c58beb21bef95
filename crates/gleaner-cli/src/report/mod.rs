//! `gleaner report`: explains a recording or a heap snapshot.

mod document;
mod input;
mod page;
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
    /// A file that `--record` or `--snapshot` wrote
    file: PathBuf,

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
        Input::Snapshot(text) => {
            let graph = snapshot::Graph::read(text)?;
            drop(contents);
            Ok(snapshot::explain(&graph))
        }
    }
}

/// Prints the summary, or writes the page.
pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let Arguments { file, output, collections } = arguments;
    let refuse = |problem: String| Failure::BadInput(format!("{file:?} {problem}"));
    if output.as_deref().is_some_and(|output| is_same_file(file, output)) {
        return Err(refuse("would be overwritten by its own report: give `-o` another name".into()));
    }
    let contents = fs::read(file).map_err(|error| refuse(format!("cannot be read: {error}")))?;
    let document = explain(contents, collections.clone()).map_err(refuse)?;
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
