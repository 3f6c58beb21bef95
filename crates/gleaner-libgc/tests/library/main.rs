//! Runs the C tests in `tests/c` on the library that was just built, each in a process of its own.
//!
//! A test under Wine cannot start a compiler. So `GLEANER_TEST_LIBRARIES` may name a folder with a `gc.dll` to test
//! instead, which `CC` compiles for and `GLEANER_TEST_RUNNER` runs. `CFLAGS` is passed on.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::LazyLock;
use std::{env, fs};

/// Our library, under the name that the loader wants, in a directory with the suite.
static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let other = env::var_os("GLEANER_TEST_LIBRARIES").map(PathBuf::from);
    let (built, name) = match other.is_some() || cfg!(windows) {
        true => ("gc.dll", "gc.dll"),
        false if cfg!(target_feature = "crt-static") => ("libgc.a", "libgc.a"),
        false => ("libgc.so", "libgc.so.1"),
    };
    let built = other.unwrap_or_else(|| env::current_exe().unwrap().with_file_name("")).join(built);
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("suite-for-{name}"));
    _ = fs::remove_dir_all(&directory);
    fs::create_dir_all(&directory).unwrap();
    let library = directory.join(name);
    fs::hard_link(built, &library).unwrap();
    let mut build = Command::new("sh");
    build.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/c/build")).arg(&directory).arg(&library);
    let output = build.args(env::var("CFLAGS").unwrap_or_default().split_whitespace()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    library
});

fn is_for_windows() -> bool {
    LIBRARY.ends_with("gc.dll")
}

fn suite(arguments: &[&str]) -> Output {
    let program = LIBRARY.with_file_name(if is_for_windows() { "suite.exe" } else { "suite" });
    let mut command = Command::new(if cfg!(unix) { "timeout".as_ref() } else { program.as_os_str() });
    if cfg!(unix) {
        // An emulator, if the suite is built for another processor or system.
        let runner = env::var("GLEANER_TEST_RUNNER").unwrap_or_default();
        // `timeout` ends the test's children too, which would otherwise keep the pipes open.
        command.args(["--signal=KILL", "100"]).args(runner.split_whitespace()).arg(&program);
    }
    for (name, _) in env::vars_os() {
        if ["GC_", "GLEANER_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    command.args(arguments).env("LD_LIBRARY_PATH", LIBRARY.with_file_name("")).output().unwrap()
}

fn run_tests_in(files: &[&str]) {
    let listing = String::from_utf8(suite(&[]).stdout).unwrap();
    let tests =
        listing.lines().filter_map(|line| line.split_once(".c ")).filter(|(file, _)| files.contains(file));
    let names: Vec<_> = tests.filter_map(|(_, rest)| rest.split(' ').next()).collect();
    assert!(!names.is_empty(), "{files:?} have no tests");
    // Those that an emulator cannot run.
    let skipped = env::var("GLEANER_TEST_SKIP").unwrap_or_default();
    let names = names.into_iter().filter(|name| !skipped.split_whitespace().any(|skipped| skipped == *name));
    let failure = |name: &str| {
        let run = suite(&[LIBRARY.to_str().unwrap(), name]);
        println!("{name} {}", String::from_utf8_lossy(&run.stdout).trim_end());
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
            run_tests_in(&[stringify!($file)]);
        }
    )*};
}
files!(
    allocation,
    events,
    incremental,
    kinds,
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

/// Some of these files are empty on each system.
#[test]
fn guest() {
    run_tests_in(&["guest", "malloc", "win32"]);
}

#[test]
#[cfg(any(windows, not(target_feature = "crt-static")))] // A static program has its library inside it.
fn the_suite_refuses_to_run_on_another_library() {
    let other =
        LIBRARY.with_file_name(if is_for_windows() { "libplugin-early.dll" } else { "libplugin-early.so" });
    assert_eq!(suite(&[other.to_str().unwrap(), "defaults_and_knobs"]).status.code(), Some(99));
}
