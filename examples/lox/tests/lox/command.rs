//! Arguments, the environment, pipes and the prompt.

use std::io;

use crate::{Outcome, STRESS, file_of, lox, repl, run_with};

#[test]
fn bad_arguments_and_options_are_explained() {
    Outcome::of(lox("").args(["a.lox", "b.lox"])).assert_fails(64, "Usage: lox [path]");
    Outcome::of(lox("").arg("--help")).assert_fails(64, "Usage: lox [path]");
    Outcome::of(lox("").arg("absent.lox")).assert_fails(74, "Could not open file \"absent.lox\"");
    Outcome::of(lox("").arg(".")).assert_fails(74, "directory");
    run_with("heap=plenty", "print 1;").assert_fails(64, "`heap=plenty` in GLEANER_OPTIONS");
}

#[test]
fn a_closed_pipe_ends_the_script_quietly() {
    let (_, writer) = io::pipe().unwrap();
    let outcome = Outcome::of(lox("").arg(file_of("while (true) print 1;").path()).stdout(writer));
    assert_eq!((outcome.code, &*outcome.stderr), (74, ""));
}

#[test]
#[cfg(target_os = "linux")] // It needs `/dev/full`.
fn output_that_is_lost_is_an_error() {
    let full = std::fs::File::create("/dev/full").unwrap();
    Outcome::of(lox("").arg(file_of("print 1;").path()).stdout(full)).assert_fails(74, "Could not write");
}

#[test]
fn the_prompt_outlasts_errors() {
    let outcome = repl(STRESS, b"var a = \"x\";\nprint (a;\nprint a\n\xff\nnil();\nprint a + a;");
    assert_eq!((outcome.code, &*outcome.stdout), (0, "xx\n\n"));
    for message in ["Expect ')'", "Expect ';'", "UTF-8", "Can only call"] {
        outcome.assert_fails(0, message);
    }
}

#[test]
fn an_entry_goes_on_while_a_brace_or_string_is_open() {
    repl(STRESS, "fun f() {\r\n\r\n  print \"a\r\nb\";\r\n}\r\nf();\r\n").assert_prints("a b");
    repl(STRESS, "fun f() {\n").assert_fails(0, "Expect '}' after block.");
}

#[test]
fn a_closure_that_escapes_a_failed_entry_keeps_its_variables() {
    let lines = "var g;\n{ var v = \"kept\"; fun f() { print v; } g = f; nil(); }\n{ var other = 1; g(); }\n";
    assert_eq!(repl(STRESS, lines).stdout, "kept\n\n");
}
