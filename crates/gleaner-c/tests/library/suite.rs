//! The C tests in `tests/c`, each in a process of its own.

use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::sync::LazyLock;

use crate::build::{CRATE, LIBRARY, is_for_windows, launch, link_flags, program, succeed};

static SUITE: LazyLock<PathBuf> = LazyLock::new(|| {
    let (script, program) = (format!("{CRATE}/tests/c/build"), program("suite"));
    succeed(Command::new("sh").arg(script).arg(&program).arg(&*LIBRARY).args(link_flags()));
    program
});

fn suite() -> Command {
    let mut command = launch(&SUITE);
    // `mallinfo2` counts what the cache holds as in use.
    command.env("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0");
    command
}

fn has_aborted(status: ExitStatus) -> bool {
    /// Wine passes on only the low byte of the code with which Rust aborts on Windows.
    const UNDER_WINE: i32 = 0x09;
    if is_for_windows() && cfg!(unix) {
        status.code() == Some(UNDER_WINE)
    } else {
        gleaner_core::os::has_aborted(status)
    }
}

/// `last_words` is empty, or the parts of the message with which the test must abort, between stars.
fn failure(name: &str, encoding: &str, last_words: &str) -> Option<String> {
    let run = suite().args([name, encoding]).output().unwrap();
    let message = String::from_utf8_lossy(&run.stderr);
    let has_passed = match last_words {
        "" => run.status.success(),
        _ => has_aborted(run.status) && last_words.split('*').all(|part| message.contains(part)),
    };
    (!has_passed).then(|| format!("{name} {encoding}: {}\n{message}", run.status))
}

fn run_tests_in(file: &str) {
    let listing = succeed(&mut suite());
    let tests: Vec<Vec<_>> = listing
        .lines()
        .filter(|line| line.starts_with(file))
        .map(|line| line.split('\t').collect())
        .collect();
    assert!(!tests.is_empty(), "{file} has no tests");
    let failures: Vec<_> = tests.iter().filter_map(|test| failure(test[1], test[2], test[3])).collect();
    assert!(failures.is_empty(), "\n{}", failures.join("\n"));
}

macro_rules! files {
    ($($file:ident),*) => {$(
        #[test]
        fn $file() {
            run_tests_in(concat!(stringify!($file), ".c"));
        }
    )*};
}
files!(errors, jit, lifetimes, observe, process, tables, types);
