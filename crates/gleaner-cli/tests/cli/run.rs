//! `gleaner run`, on a small C program that uses libgc.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use crate::{BINARY, failure, gleaner, success, text};

/// Prints the library that it runs on and the size of its heap. Given an argument, it collects first.
const CLIENT: &str = r#"
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
int main(int count, char **arguments) {
    void *gc = dlopen("libgc.so.1", RTLD_NOW), *allocate = dlsym(gc, "GC_malloc");
    Dl_info found;
    if (!gc || !((void *(*)(size_t))allocate)(16) || !dladdr(allocate, &found)) return 1;
    if (count > 1) ((void (*)(void))dlsym(gc, "GC_gcollect"))();
    printf("%s %zu\n", realpath(found.dli_fname, 0), ((size_t (*)(void))dlsym(gc, "GC_get_heap_size"))());
}
"#;

/// A directory with `client`, and `gleaner` as Cargo builds it: beside `libgc.so`.
static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
    // Nextest runs tests in several processes at once.
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR"))
        .join(format!("run {}", std::env::var("NEXTEST_TEST_GLOBAL_SLOT").unwrap_or_default()));
    fs::create_dir_all(&directory).unwrap();
    fs::write(directory.join("client.c"), CLIENT).unwrap();
    success(crate::c_compiler().args(["-o", "client", "client.c", "-ldl"]).current_dir(&directory));
    install(Path::new(BINARY), &directory.join("gleaner"));
    install(&std::env::current_exe().unwrap().with_file_name("libgc.so"), &directory.join("libgc.so"));
    directory.canonicalize().unwrap()
});

/// A hard link: a copy could not be run while another test's child held it open for writing.
fn install(from: &Path, to: &Path) {
    fs::create_dir_all(to.parent().unwrap()).unwrap();
    _ = fs::remove_file(to);
    fs::hard_link(from, to).unwrap();
}

fn run_with(binary: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new(BUILT.join(binary));
    command.arg("run").args(arguments).current_dir(&*BUILT);
    command.env_remove("GLEANER_OPTIONS").env_remove("LD_LIBRARY_PATH");
    command
}

fn run(arguments: &[&str]) -> Command {
    run_with("gleaner", arguments)
}

/// Returns the size of the heap.
#[track_caller]
fn assert_runs_on(command: &mut Command, library: &str) -> usize {
    let output = command.output().unwrap();
    assert_eq!((output.status.code(), text(&output.stderr)), (Some(0), String::new()));
    let printed = text(&output.stdout);
    let (loaded, heap) = printed.trim_end().rsplit_once(' ').unwrap();
    assert_eq!(Path::new(loaded), BUILT.join(library));
    heap.parse().unwrap()
}

#[test]
fn the_library_is_found_beside_the_command_and_reaches_a_script_s_children() {
    assert_runs_on(&mut run(&["--", "./client"]), "libgc.so");
    assert_runs_on(&mut run(&["sh", "-c", "cd / && \"$OLDPWD/client\""]), "libgc.so");
}

#[test]
fn the_library_is_found_where_it_is_installed_or_the_user_is_told_how_to_get_it() {
    let (binary, library) = ("prefix/bin/gleaner", "prefix/lib/gleaner/libgc.so.1");
    install(Path::new(BINARY), &BUILT.join(binary));
    _ = fs::remove_dir_all(BUILT.join("prefix/lib"));
    let message = failure(&mut run_with(binary, &["./client"]), 1);
    assert!(message.contains("cargo build") && message.contains("lib/gleaner/libgc.so.1"), "{message}");
    assert_runs_on(&mut run_with(binary, &["--library", "libgc.so", "./client"]), "libgc.so");
    install(&BUILT.join("libgc.so"), &BUILT.join(library));
    assert_runs_on(&mut run_with(binary, &["./client"]), library);
}

#[test]
fn flags_override_the_environment() {
    let heap = |flags: &[&str]| {
        assert_runs_on(run(flags).arg("./client").env("GLEANER_OPTIONS", "heap=32m\r\n"), "libgc.so")
    };
    assert_eq!((heap(&[]), heap(&["--heap", "48 MiB"])), (32 << 20, 48 << 20));
}

#[test]
fn arguments_streams_and_the_search_path_are_passed_on() {
    let script =
        r#"./client > /dev/null; cat; printf '[%s]' "$@" "${LD_LIBRARY_PATH#*:}"; echo oh >&2; exit 42"#;
    let mut command = run(&["sh", "-c", script, "sh", "--heap", "", "a b", "--"]);
    command.arg(OsStr::from_bytes(b"\xff")).env("LD_LIBRARY_PATH", "/mine");
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"in").unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.stdout, b"in[--heap][][a b][--][\xff][/mine]");
    assert_eq!((output.status.code(), &*text(&output.stderr)), (Some(42), "oh\n"));
}

/// Starts a script that prints a line when it is ready.
fn start(script: &str) -> Child {
    let mut command = run(&["sh", "-c", script]);
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    child
}

/// Signals `gleaner` alone, and waits until the program too has closed its output. Its input stays open.
fn signal(mut child: Child, name: &str) -> std::process::ExitStatus {
    success(Command::new("sh").args(["-c", &format!("kill -{name} {}", child.id())]));
    child.stdout.take().unwrap().read_to_end(&mut Vec::new()).unwrap();
    child.wait().unwrap()
}

#[test]
fn signals_reach_the_program_and_its_death_by_one_is_passed_back() {
    let trapping = "trap 'exit 7' USR1; echo ready; while sleep 0.05; do :; done";
    assert_eq!(signal(start(trapping), "USR1").code(), Some(7));
    for (name, number) in [("TERM", 15), ("PIPE", 13), ("KILL", 9)] {
        assert_eq!(signal(start("echo ready; read line"), name).signal(), Some(number));
    }
    let crashed = run(&["sh", "-c", "ulimit -c 0; kill -SEGV $$"]).output().unwrap().status;
    assert_eq!((crashed.signal(), crashed.core_dumped()), (Some(11), false));
}

#[test]
fn the_program_starts_with_the_signals_blocked_and_ignored_that_it_would_have_had() {
    let masks = |prefix: &str| {
        let script = format!("trap '' HUP CHLD; exec {prefix} grep -E '^Sig(Blk|Ign)' /proc/self/status");
        success(Command::new("bash").args(["-c", &script]).current_dir(&*BUILT))
    };
    assert_eq!(masks("./gleaner run"), masks(""));
}

#[test]
fn a_program_that_never_loads_the_library_still_runs_and_gets_a_warning() {
    let output = run(&["echo", "ran"]).output().unwrap();
    assert_eq!((output.status.code(), &*text(&output.stdout)), (Some(0), "ran\n"));
    assert!(text(&output.stderr).contains("`echo` never loaded"), "{output:?}");
}

#[test]
fn mistakes_are_named_before_anything_runs() {
    install(&BUILT.join("libgc.so"), &BUILT.join("a:b/libgc.so.1"));
    for (arguments, code, part) in [
        (&["./nothing"][..], 127, "cannot run `./nothing`"),
        (&["./client.c"], 126, "cannot run `./client.c`"),
        (&["--heap", "lots", "./client"], 2, "heap=lots"),
        (&["--library", "nothing.so", "./client"], 2, "nothing.so"),
        (&["--library", ".", "./client"], 2, "not a file"),
        (&["--library", "a:b/libgc.so.1", "./client"], 2, "Copy it elsewhere"),
        (&[], 2, "PROGRAM"),
    ] {
        let message = failure(&mut run(arguments), code);
        assert!(message.contains(part) && !message.contains("never loaded"), "{message}");
    }
    assert!(failure(&mut gleaner("run true", "hep=1"), 2).contains("GLEANER_OPTIONS"));
}

#[test]
fn each_process_of_a_run_has_its_own_outputs_wherever_it_runs() {
    let directory = BUILT.join("outputs");
    _ = fs::remove_dir_all(&directory);
    fs::create_dir(&directory).unwrap();
    fs::write(directory.join("run.json"), "from an earlier run").unwrap();
    for failed_start in ["false", "./client"] {
        run(&["--record", "outputs/run.json", failed_start]).output().unwrap();
        assert_eq!(fs::read_to_string(directory.join("run.json")).unwrap(), "from an earlier run");
    }
    let script = "./client collect && cd / && \"$OLDPWD/client\"";
    success(&mut run(&["--record", "outputs/run.json", "--snapshot", "outputs/heap", "sh", "-c", script]));
    let title = |file: io::Result<fs::DirEntry>| {
        success(gleaner("report", "").arg(file.unwrap().path())).lines().next().unwrap().to_owned()
    };
    let mut titles: Vec<_> = fs::read_dir(directory).unwrap().map(title).collect();
    titles.sort();
    assert_eq!(titles, ["Collections in client", "Collections in client", "Heap snapshot", "Heap snapshot"]);
}

#[test]
fn a_log_that_nobody_reads_does_not_end_the_program() {
    let logged = run(&["--log", "./client", "collect"]).output().unwrap();
    assert!(text(&logged.stderr).contains(" full (request) "), "{logged:?}");
    let (reader, writer) = io::pipe().unwrap();
    drop(reader);
    success(run(&["--log", "./client", "collect"]).stderr(writer));
}
