//! Source text as editors save it, and as generators write it.

use crate::{numbered, run};

const MANY: usize = 100_000;

#[test]
fn line_ends_and_a_byte_order_mark_change_nothing() {
    let clean = "// note\nprint \"two\nlines\";\nnil();\n";
    let expected = run(clean);
    expected.assert_fails(70, "[line 4]");
    assert_eq!(expected.stdout, "two\nlines\n");
    for saved in [clean.replace('\n', "\r\n"), clean.replace('\n', "\r"), format!("\u{feff}{clean}")] {
        assert_eq!(run(saved), expected);
    }
}

#[test]
fn other_encodings_are_named_as_the_cause() {
    run(b"print 1;\nprint \"caf\xe9\";").assert_fails(65, "[line 2] Error: The source is not valid UTF-8");
    run(b"\xff\xfe1\0;\0").assert_fails(65, "not valid UTF-8");
    run("print \u{201c}hi\u{201d};").assert_fails(65, "Unexpected character.");
}

/// The text before and after the core of each construct that can nest.
const NESTINGS: &[(&str, &str)] = &[
    ("(", ")"),
    ("-", ""),
    ("!", ""),
    ("a = ", ""),
    ("k.x = ", ""),
    ("f(", ")"),
    ("{", ";}a"),
    ("if (a) ", ""),
    ("if (!a) {} else {", ";}a"),
    ("while (!a) ", ""),
    ("for (;!a;) ", ""),
    ("fun g() {", ";}a"),
    ("class C { m() {", ";}}a"),
];

fn nest((open, close): (&str, &str), depth: usize) -> String {
    let prelude = "var a = 1; class K {} var k = K(); fun f(x) {}";
    format!("{prelude} {}a{}; print 5;", open.repeat(depth), close.repeat(depth))
}

#[test]
fn deep_nesting_runs() {
    for &nesting in NESTINGS {
        run(nest(nesting, 990)).assert_prints("5");
    }
}

#[test]
fn absurd_nesting_is_refused_once() {
    for &nesting in NESTINGS {
        let outcome = run(nest(nesting, MANY));
        outcome.assert_fails(65, "Too deeply nested.");
        assert_eq!(outcome.stderr.lines().count(), 1);
    }
}

#[test]
fn long_chains_are_not_nesting() {
    run(format!("print 0{};", " + 1".repeat(MANY))).assert_prints("100000");
    run(format!("print {}1 {};", "nil or ".repeat(MANY), "and 2 ".repeat(MANY))).assert_prints("2");
    run(format!("var n = 99998; {} print nil;", numbered("if (n == #) print #; else ", MANY)))
        .assert_prints("99998");
    run(format!("class K {{ me() {{ return this; }} }} print K(){};", ".me()".repeat(MANY)))
        .assert_prints("K instance");
}

#[test]
fn variables_and_loop_bodies_have_no_small_limit() {
    let (declare, sum) = (numbered("var v# = 1;", MANY), numbered("v# + ", MANY));
    run(format!("{declare} print {sum} 0;")).assert_prints("100000");
    run(format!("for (var i = 0; i < 2; i = i + 1) {{ {declare} fun f() {{ print {sum} i; }} f(); }}"))
        .assert_prints("100000 100001");
}
