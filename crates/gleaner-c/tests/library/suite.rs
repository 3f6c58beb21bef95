//! The C tests in `tests/c`, each in a process of its own.

use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::build::{CRATE, LIBRARIES, launch, scratch, succeed};

static SUITE: LazyLock<PathBuf> = LazyLock::new(|| {
    let (script, program) = (Path::new(CRATE).join("tests/c/build"), scratch("suite"));
    succeed(Command::new(script).arg(&program).arg(LIBRARIES.join("libgleaner.so")));
    program
});

fn suite() -> Command {
    let mut command = launch(&SUITE);
    // `mallinfo2` counts what the cache holds as in use.
    command.env("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0");
    command
}

/// `last_words` is empty, or the parts of the message with which the test must abort, between stars.
fn failure(name: &str, encoding: &str, last_words: &str) -> Option<String> {
    let run = suite().args([name, encoding]).output().unwrap();
    let message = String::from_utf8_lossy(&run.stderr);
    let has_passed = match last_words {
        "" => run.status.success(),
        _ => {
            run.status.signal() == Some(libc::SIGABRT)
                && last_words.split('*').all(|part| message.contains(part))
        }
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
