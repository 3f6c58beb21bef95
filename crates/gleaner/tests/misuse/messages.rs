//! The exact errors that `cargo check` gives for a misused declaration, and where each points.
//!
//! `messages.txt` has one program on each line. Under it, each of its errors underlines a part, or is marked `-` if
//! it points elsewhere. A line with nothing under it must compile.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::{PRELUDE, rustc};

const SNAPSHOT: &str = include_str!("messages.txt");

fn errors(program: &str) -> String {
    let source = format!("{PRELUDE}\n{program}");
    let output =
        rustc("messages", &source, &["--emit=metadata", "--error-format=json"]).err().unwrap_or_default();
    let diagnostics = output.lines().map(|line| serde_json::from_str::<Value>(line).expect(line));
    let is_cause = |it: &Value| it["level"] == "error" && !text(it).starts_with("aborting due to");
    diagnostics.filter(is_cause).map(|error| render(&error, source.len() - program.len())).collect()
}

/// `start` is where the program begins in the source.
fn render(error: &Value, start: usize) -> String {
    let mut span = items(&error["spans"]).find(|span| span["is_primary"] == true).unwrap_or(&Value::Null);
    // The compiler shows an error inside `panic!` where that was called.
    while span["file_name"] != "<anon>" && !span.is_null() {
        span = &span["expansion"]["span"];
    }
    let offset = |end: &str| (span[end].as_u64()? as usize).checked_sub(start);
    let marks = match (offset("byte_start"), offset("byte_end")) {
        (Some(from), Some(to)) => " ".repeat(from) + &"^".repeat(to - from),
        _ => "-".into(),
    };
    // The compiler's own notes change from one release to the next. Ours say what to do.
    let remedies = items(&error["children"]).map(text).filter(|note| note.starts_with("derive `"));
    let message = text(error).trim_start_matches("evaluation panicked: ");
    remedies.fold(format!("{marks}\n  {message}\n"), |so_far, remedy| format!("{so_far}  {remedy}\n"))
}

fn text(diagnostic: &Value) -> &str {
    diagnostic["message"].as_str().unwrap()
}

fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().unwrap().iter()
}

#[test]
fn each_misuse_fails_in_a_check_at_its_field_with_its_remedy() {
    let programs = SNAPSHOT.lines().filter(|line| line.starts_with("#["));
    let actual = Vec::from_iter(programs.map(|program| format!("{program}\n{}", errors(program)))).join("\n");
    let copy = Path::new(env!("CARGO_TARGET_TMPDIR")).join("messages.txt");
    fs::write(&copy, &actual).unwrap();
    let difference = actual.split("\n\n").zip(SNAPSHOT.split("\n\n")).find(|(actual, kept)| actual != kept);
    if let Some((actual, kept)) = difference {
        panic!(
            "expected:\n{kept}\n\nfound:\n{actual}\n\nIf that is right, copy {} over the snapshot.",
            copy.display()
        );
    }
}
