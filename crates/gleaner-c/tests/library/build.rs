//! Builds the libraries and C programs, and runs them.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

pub const CRATE: &str = env!("CARGO_MANIFEST_DIR");
const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");

/// The directory that holds both libraries. Cargo builds none for tests that cannot link to it from Rust.
pub static LIBRARIES: LazyLock<PathBuf> = LazyLock::new(|| {
    let target = Path::new(SCRATCH).parent().unwrap();
    let (profile, directory) = if cfg!(debug_assertions) { ("dev", "debug") } else { ("release", "release") };
    let mut cargo = Command::new(env!("CARGO"));
    succeed(cargo.current_dir(CRATE).args(["build", "--profile", profile, "--target-dir"]).arg(target));
    target.join(directory)
});

/// Returns what the command printed.
pub fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{command:?}: {}\n{}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

pub fn scratch(name: &str) -> PathBuf {
    Path::new(SCRATCH).join(format!("gleaner-c-{name}"))
}

pub fn repository(path: &str) -> PathBuf {
    Path::new(CRATE).join("../..").join(path)
}

pub fn compiler() -> Command {
    let mut command = Command::new(std::env::var_os("CC").unwrap_or("cc".into()));
    command.args(["-std=c11", "-O2", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-I"]);
    command.arg(Path::new(CRATE).join("include"));
    command
}

/// Runs a program that is linked to the shared library, with no options from the environment.
pub fn launch(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("LD_LIBRARY_PATH", &*LIBRARIES);
    command
}

/// Builds one file, and returns what launches the program.
pub fn compile(name: &str, source: &Path, flags: &[&str]) -> impl Fn() -> Command + use<> {
    let program = scratch(name);
    succeed(
        compiler()
            .args(flags)
            .arg(source)
            .arg(LIBRARIES.join("libgleaner.so"))
            .args(["-pthread", "-o"])
            .arg(&program),
    );
    move || launch(&program)
}
