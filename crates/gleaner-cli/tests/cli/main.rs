//! Tests of the `gleaner` binary, as its users run it.

mod checksums;
mod input;
mod memory;
mod output;
mod profile;
mod report;
#[cfg(all(target_os = "linux", not(target_feature = "crt-static")))] // It needs a shell and `libgc.so`.
mod run;
mod shapes;
mod torture;

use std::process::{Command, Output};

use serde_json::Value;

const BINARY: &str = env!("CARGO_BIN_EXE_gleaner");

/// `gleaner` with these space-separated arguments and this `GLEANER_OPTIONS`.
fn gleaner(arguments: &str, options: &str) -> Command {
    let mut command = Command::new(BINARY);
    command.args(arguments.split_whitespace()).env("GLEANER_OPTIONS", options);
    command
}

/// The C compiler for the platform that is being tested.
#[cfg(all(target_os = "linux", not(target_feature = "crt-static")))]
fn c_compiler() -> Command {
    Command::new(std::env::var_os("CC").unwrap_or("cc".into()))
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// What a command that must succeed prints.
#[track_caller]
fn success(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert!(status.success(), "{command:?} ended with {status}:\n{}", text(&stderr));
    text(&stdout)
}

/// The message of a command that must fail with `code`.
#[track_caller]
fn failure(command: &mut Command, code: i32) -> String {
    let Output { status, stderr, .. } = command.output().unwrap();
    let message = text(&stderr);
    assert_eq!(status.code(), Some(code), "{command:?} said:\n{message}");
    assert!(!message.contains("panicked"), "{command:?} said:\n{message}");
    message
}

/// The JSON lines of a run at the small size.
#[track_caller]
fn small_reports(arguments: &str, options: &str) -> Vec<Value> {
    let lines = success(&mut gleaner(&format!("bench --size small --json {arguments}"), options));
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The cells of a workload's row in the table.
#[track_caller]
fn row<'a>(table: &'a str, workload: &str) -> Vec<&'a str> {
    let rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    rows.into_iter()
        .find(|cells| cells.first() == Some(&workload))
        .unwrap_or_else(|| panic!("no row:\n{table}"))
}
