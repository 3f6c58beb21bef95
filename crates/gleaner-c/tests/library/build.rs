//! Builds the libraries and C programs, and runs them.
//!
//! A test under Wine cannot start a compiler. So `GLEANER_TEST_LIBRARIES` may name a folder with a `gleaner.dll` to test
//! instead, which `CC` compiles for and `GLEANER_TEST_RUNNER` runs.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

pub const CRATE: &str = env!("CARGO_MANIFEST_DIR");
const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");

pub fn is_for_windows() -> bool {
    cfg!(windows) || env::var_os("GLEANER_TEST_LIBRARIES").is_some()
}

/// The shared library, unless the target has none. Cargo builds neither for tests that cannot link to it from Rust.
pub static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let name = match is_for_windows() {
        true => "gleaner.dll",
        false if cfg!(target_feature = "crt-static") => "libgleaner.a",
        false => "libgleaner.so",
    };
    env::var_os("GLEANER_TEST_LIBRARIES").map_or_else(build_libraries, PathBuf::from).join(name)
});

/// Returns their directory.
fn build_libraries() -> PathBuf {
    let (profile, directory) = if cfg!(debug_assertions) { ("dev", "debug") } else { ("release", "release") };
    let (mut cargo, mut target) = (Command::new(env!("CARGO")), Path::new(SCRATCH).parent().unwrap());
    let libraries = target.join(directory);
    cargo.current_dir(CRATE).args(["build", "--profile", profile]);
    // With `--target`, all is one level down, in a folder of that name.
    if let Some(triple) =
        target.file_name().filter(|name| name.to_string_lossy().starts_with(env::consts::ARCH))
    {
        cargo.arg("--target").arg(triple);
        target = target.parent().unwrap();
    }
    succeed(cargo.arg("--target-dir").arg(target));
    libraries
}

/// What the linker needs besides the library.
pub fn link_flags() -> &'static [&'static str] {
    // On Windows that puts MinGW's POSIX threads inside the program.
    if is_for_windows() || cfg!(target_feature = "crt-static") {
        &["-pthread", "-static"]
    } else {
        &["-pthread"]
    }
}

/// Returns what the command printed.
pub fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{command:?}: {}\n{}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap().replace("\r\n", "\n")
}

pub fn scratch(name: &str) -> PathBuf {
    Path::new(SCRATCH).join(format!("gleaner-c-{name}"))
}

pub fn repository(path: &str) -> PathBuf {
    Path::new(CRATE).join("../..").join(path)
}

pub fn compiler() -> Command {
    let mut command = Command::new(env::var_os("CC").unwrap_or("cc".into()));
    command.args(["-std=c11", "-O2", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-I"]);
    command.arg(Path::new(CRATE).join("include"));
    command
}

/// Where to build a program. Windows looks for the library beside it.
pub fn program(name: &str) -> PathBuf {
    if is_for_windows() { LIBRARY.with_file_name(format!("test-{name}.exe")) } else { scratch(name) }
}

/// Runs a program that is linked to the library, with no options from the environment.
pub fn launch(program: &Path) -> Command {
    let runner = env::var("GLEANER_TEST_RUNNER").unwrap_or_default();
    let mut words = runner.split_whitespace().map(Path::new).chain([program]);
    let mut command = Command::new(words.next().unwrap());
    command.args(words).env_remove("GLEANER_OPTIONS").env("LD_LIBRARY_PATH", LIBRARY.with_file_name(""));
    command
}

/// Builds one file, and returns what launches the program.
pub fn compile(name: &str, source: &Path, flags: &[&str]) -> impl Fn() -> Command + use<> {
    let program = program(name);
    succeed(compiler().args(flags).arg(source).arg(&*LIBRARY).args(link_flags()).arg("-o").arg(&program));
    move || launch(&program)
}
