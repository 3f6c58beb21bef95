//! Runs the C tests in `tests/c` on the library that was just built, each in a process of its own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::LazyLock;

/// A directory with the suite and our library under the name that the loader wants.
static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("libgc-suite");
    _ = fs::remove_dir_all(&directory);
    fs::create_dir_all(&directory).unwrap();
    let library = directory.join("libgc.so.1");
    std::os::unix::fs::symlink(std::env::current_exe().unwrap().with_file_name("libgc.so"), &library)
        .unwrap();
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/c/build");
    let built = Command::new(script).arg(&directory).arg(&library).output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    directory
});

fn suite(arguments: &[&str]) -> Output {
    // An emulator, if the suite is built for another processor.
    let runner = std::env::var("GLEANER_TEST_RUNNER").unwrap_or_default();
    // It ends the test's children too, which would otherwise keep the pipes open.
    let mut command = Command::new("timeout");
    command.args(["--signal=KILL", "100"]).args(runner.split_whitespace()).arg(BUILT.join("suite"));
    command.args(arguments).env_clear().env("LD_LIBRARY_PATH", &*BUILT).output().unwrap()
}

fn run_tests_in(file: &str) {
    let (listing, library) = (String::from_utf8(suite(&[]).stdout).unwrap(), BUILT.join("libgc.so.1"));
    let names: Vec<_> =
        listing.lines().filter_map(|line| line.strip_prefix(file)?.split(' ').nth(1)).collect();
    assert!(!names.is_empty(), "{file} has no tests");
    // Those that an emulator cannot run.
    let skipped = std::env::var("GLEANER_TEST_SKIP").unwrap_or_default();
    let names = names.into_iter().filter(|name| !skipped.split_whitespace().any(|skipped| skipped == *name));
    let failure = |name: &str| {
        let run = suite(&[library.to_str().unwrap(), name]);
        (!run.status.success())
            .then(|| format!("{name}: {}\n{}", run.status, String::from_utf8_lossy(&run.stderr)))
    };
    let failures: Vec<_> = names.filter_map(failure).collect();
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
files!(
    allocation,
    events,
    guest,
    incremental,
    kinds,
    malloc,
    memory,
    observe,
    pacing,
    retention,
    roots,
    settings,
    threads,
    torture,
    weak
);

#[test]
fn the_suite_refuses_to_run_on_another_library() {
    let run = suite(&[BUILT.join("libplugin-early.so").to_str().unwrap(), "defaults_and_knobs"]);
    assert_eq!(run.status.code(), Some(99));
}
