//! Runs the `lisp` binary as its users do.

use std::io::{Seek, Write};
use std::process::Command;

/// Moves every object as often as it can, and checks the heap each time.
const STRESS: &str = "heap=4m,stress=1,verify";
const SMALL: &str = "heap=4m";
const LARGE: &str = "heap=256m";

#[derive(Debug)]
struct Outcome {
    succeeded: bool,
    stdout: String,
    stderr: String,
}

fn lisp(options: &str, source: impl AsRef<[u8]>, at_prompt: bool) -> Outcome {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(source.as_ref()).and_then(|()| file.rewind()).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_lisp"));
    if at_prompt {
        command.stdin(file.reopen().unwrap())
    } else {
        command.arg(file.path())
    };
    let output = command.env("GLEANER_OPTIONS", options).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(matches!(output.status.code(), Some(0 | 1)), "{}: {stderr}", output.status);
    Outcome { succeeded: output.status.success(), stdout, stderr }
}

#[track_caller]
fn prints(options: &str, source: &str, expected: &str) {
    let outcome = lisp(options, source, false);
    assert_eq!((outcome.succeeded, &*outcome.stderr, outcome.stdout.trim_end()), (true, "", expected));
}

#[track_caller]
fn fails(options: &str, source: impl AsRef<[u8]>, message: &str) {
    let outcome = lisp(options, source, false);
    assert!(!outcome.succeeded && outcome.stderr.contains(message), "no `{message}` in {outcome:?}");
    assert!(outcome.stderr.len() < 300, "{outcome:?}");
}

#[test]
fn forms_have_their_values_while_everything_moves() {
    for (form, value) in [
        ("(list (+) (* 2 3 4) (- 5) (- 9 1 2) (quotient 7 2) (remainder 7 2))", "(0 24 -5 6 3 1)"),
        (r#"'(a (b . c) () "d\"\n" #t 'e . -1)"#, r#"(a (b . c) () "d\"\n" #t (quote e) . -1)"#),
        ("(list (and) (or) (and 1 #f missing) (or #f 2 missing) (if '() 1 2))", "(#t #f #f 2 1)"),
        ("(cond ((> 1 2) 'a) ((pair? 1) 'b) (else 'c 'd))", "d"),
        ("(let ((x (list 1))) (let ((x (list 2)) (y x)) (append x y)))", "(2 1)"),
        ("(list ((lambda all all) 1 2) ((lambda (a . more) more) 1 (list 2) 3))", "((1 2) ((2) 3))"),
        ("(map (lambda (n) (cons n (iota n))) (iota 3))", "((0) (1 0) (2 0 1))"),
        ("(let ((seen '())) (define (see! x) (set! seen (cons x seen))) (see! 1) (see! 2) seen)", "(2 1)"),
        (r#"(list (eq? 'né (string->symbol (string-append "n" "é"))) (eq? '(1) '(1)))"#, "(#t #f)"),
    ] {
        prints(STRESS, &format!("(print {form})"), value);
    }
}

#[test]
fn the_samples_run() {
    for options in [LARGE, STRESS] {
        let expected = "4950 45 4950\nsums still cached: 1\nclosing draft";
        prints(options, include_str!("../samples/cache.lisp"), expected);
    }
    prints("heap=4m,stress=100,verify", include_str!("../samples/queens.lisp"), "4");
}

#[test]
fn every_tail_position_runs_in_constant_space() {
    let source = "(define (spin n) (cond ((= n 0) 'done)
                    (else (let ((n (- n 1))) (begin 0 (and 1 (or #f (if #t (spin n) 0))))))))";
    prints(SMALL, &format!("{source} (print (spin 100000))"), "done");
}

#[test]
fn recursion_goes_deep_and_then_is_refused() {
    let down = "(define (down n) (if (= n 0) '() (cons n (down (- n 1)))))";
    prints("heap=16m,stress=2000,verify", &format!("{down} (print (length (down 9900)))"), "9900");
    for body in ["(+ 1 (f))", "(f) 1", "(let ((x (f))) x)", "(cond ((f) 1))", "(or (f) 1)", "(define x (f))"]
    {
        fails(LARGE, format!("(define (f) {body}) (f)"), "recursion is deeper than 10000");
    }
}

#[test]
fn data_of_any_depth_is_read_collected_and_printed() {
    let nest = "(".repeat(300_000) + &")".repeat(300_000);
    prints(LARGE, &format!("(define deep '{nest}) (collect) (print deep)"), &nest);
    fails(LARGE, &nest, "recursion is deeper");
    fails(LARGE, format!("(+ {}a)", "'".repeat(300_000)), "expected a number, not (quote (quote");
    fails(LARGE, "(+ (fold (lambda (n tree) (cons tree tree)) 0 (iota 100)))", "not ((((");
}

#[test]
fn a_weak_table_follows_chains_and_drops_cycles() {
    let source = "(define table (make-weak-table))
        (define (chain key n)
          (cond ((> n 0) (table-set! table key (cons n key)) (chain (table-ref table key) (- n 1)))))
        (define start (list 0))
        (chain start 20) (collect) (print (table-count table))
        (set! start #f) (collect) (print (table-count table))";
    prints(STRESS, source, "20\n0");
}

#[test]
fn each_guarded_pair_comes_back_once_and_whole() {
    let source = "(define total 0)
        (define (tally) (collect) (reclaim-all (lambda (dead) (set! total (fold + total dead)))) (print total))
        (define kept (map (lambda (n) (guard! (list n 100))) (iota 10)))
        (tally) (set! kept (car kept)) (tally) (tally)";
    prints(STRESS, source, "0\n945\n945");
}

#[test]
fn unused_symbols_are_reclaimed() {
    let source = r#"(define (spell word more) (string->symbol word)
          (if (= more 0) 1 (+ (spell (string-append word "left") (- more 1))
                              (spell (string-append word "right") (- more 1)))))
        (print (spell "" 16))"#;
    prints(SMALL, source, "65536");
}

#[test]
fn the_prompt_outlasts_a_full_heap() {
    for grow in ["(cons 1 kept)", "(string-append kept kept)", "(let ((old kept)) (lambda () old))"] {
        let hoard = format!("(define kept \"x\") (define (hoard) (set! kept {grow}) (hoard)) (hoard)");
        let outcome = lisp(SMALL, format!("{hoard}\n(set! kept 0)\n(length\n(iota 1000))\n"), true);
        assert!(outcome.stderr.starts_with("out of memory"), "{outcome:?}");
        assert_eq!((outcome.stderr.lines().count(), &*outcome.stdout), (1, "> > > . 1000\n> \n"));
    }
    fails(SMALL, format!("'({})", "1 ".repeat(200_000)), "out of memory: after a full collection");
}

#[test]
fn line_ends_and_a_byte_order_mark_change_nothing() {
    prints(SMALL, "\u{feff}; note\r\n(print \"a\r\nb\")\r\n", "a\nb");
    fails(SMALL, b"(print \"caf\xe9\")", "UTF-8");
}

#[test]
fn errors_name_their_cause() {
    for (source, message) in [
        ("ghost", "`ghost` is not defined"),
        ("(set! ghost 1)", "`ghost` is not defined"),
        ("(car 5)", "car: expected a pair, not 5"),
        ("(cons 1)", "cons: expected 2 argument(s), but got 1"),
        ("((lambda (a b) a) 1)", "expected the arguments (a b), but got 1"),
        ("(1 2)", "expected a procedure, not 1"),
        ("(if 1 2)", "expected a form of 4 items, not (if 1 2)"),
        ("(define 1 2)", "expected a name, not 1"),
        ("(quotient 1 0)", "undefined"),
        ("(* 4294967296 4294967296)", "64 bits"),
        ("(table-set! (make-weak-table) 1 2)", "a key that can die"),
        ("\n1.5", "line 2: `1.5` is not a 64-bit integer"),
        ("1\n(a\n\"b)", "line 2: this form never ends"),
        ("())", "unexpected `)`"),
        ("'(a . b c)", "only one form may follow a dot"),
    ] {
        fails(SMALL, source, message);
    }
    fails("heap=plenty", "1", "`heap=plenty` in GLEANER_OPTIONS");
}
