//! Runs the `lox` binary as its users do.

mod command;
mod input;
mod language;
mod memory;
mod samples;

use std::io::{Seek, Write};
use std::process::Command;

/// Moves every object as often as it can, and checks the heap each time.
const STRESS: &str = "heap=16m,stress=1,verify";

#[derive(Debug, PartialEq)]
struct Outcome {
    code: i32,
    stdout: String,
    stderr: String,
}

impl Outcome {
    fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        let code = output.status.code().unwrap_or_else(|| panic!("{}: {stderr}", output.status));
        Self { code, stdout, stderr }
    }

    /// `lines` is what it should have printed, with spaces for line ends.
    #[track_caller]
    fn assert_prints(&self, lines: &str) {
        assert_eq!((self.code, &*self.stderr, self.stdout.replace('\n', " ").trim_end()), (0, "", lines));
    }

    #[track_caller]
    fn assert_fails(&self, code: i32, message: &str) {
        assert!(self.code == code && self.stderr.contains(message), "no {code} and `{message}` in {self:?}");
    }
}

fn lox(options: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_lox"));
    command.env("GLEANER_OPTIONS", options);
    command
}

fn file_of(source: impl AsRef<[u8]>) -> tempfile::NamedTempFile {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(source.as_ref()).and_then(|()| file.rewind()).unwrap();
    file
}

fn run_with(options: &str, source: impl AsRef<[u8]>) -> Outcome {
    Outcome::of(lox(options).arg(file_of(source).path()))
}

fn run(source: impl AsRef<[u8]>) -> Outcome {
    run_with("heap=256m", source)
}

/// Types `lines` at the prompt, and leaves the prompts out of the outcome.
fn repl(options: &str, lines: impl AsRef<[u8]>) -> Outcome {
    let outcome = Outcome::of(lox(options).stdin(file_of(lines).into_file()));
    Outcome { stdout: outcome.stdout.replace("> ", "").replace(". ", ""), ..outcome }
}

/// Joins `count` copies of `pattern`, with `#` replaced by the number of each.
fn numbered(pattern: &str, count: usize) -> String {
    (0..count).map(|number| pattern.replace('#', &number.to_string())).collect()
}
