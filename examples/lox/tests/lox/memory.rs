//! Garbage is reclaimed, and a full heap is a runtime error wherever it is met.

use crate::{numbered, repl, run_with};

const SMALL: &str = "heap=4m";
const PRELUDE: &str = "var kept; class Link { init(next) { this.next = next; } get() {} } class Bare {}";

/// Each line makes `kept` hold more than the heap can, by a different kind of allocation.
fn hoarders() -> Vec<String> {
    let forever = |body: &str| format!("while (true) {{ {body} }}");
    vec![
        forever("kept = Link(kept);"),
        forever("kept = Link(kept).get;"),
        forever("var old = kept; fun f() { return old; } kept = f;"),
        forever("var old = kept; class C < Link { m() { return old; } } kept = C;"),
        format!("kept = \"x\"; {}", forever("kept = kept + kept;")),
        format!("kept = \"x\"; {}", "kept = kept + kept;".repeat(64)),
        forever(&format!("kept = Link(kept); {}", numbered("kept.f# = 1;", 3000))),
        format!(
            "fun f() {{ var b = Bare(); b.next = kept; kept = b; {} f(); }} f();",
            numbered("b.f# = 1;", 9)
        ),
        format!("kept = Bare(); {}", numbered("kept.f# = nil;", 40_000)),
        format!("kept = Link(nil); {}", "kept = Link(kept);".repeat(40_000)),
    ]
}

#[test]
fn a_full_heap_is_a_runtime_error_that_names_the_remedy() {
    for hoarder in hoarders() {
        let outcome = run_with(SMALL, format!("{PRELUDE} print 1; {hoarder}"));
        outcome.assert_fails(70, "out of memory");
        outcome.assert_fails(70, "GLEANER_OPTIONS");
        assert!(outcome.stderr.ends_with("[line 1] in script\n") && outcome.stdout == "1\n", "{outcome:?}");
    }
}

#[test]
fn the_prompt_works_again_once_the_data_is_dropped() {
    let churn = "for (var i = 0; i < 100000; i = i + 1) Link(nil); print \"well\";";
    for hoarder in hoarders() {
        let outcome = repl(SMALL, format!("{PRELUDE}\n{hoarder}\n{hoarder}\nkept = nil;\n{churn}\n"));
        outcome.assert_fails(0, "out of memory");
        assert_eq!(outcome.stdout, "well\n\n", "{outcome:?}");
    }
}

#[test]
fn a_program_too_big_for_the_heap_is_a_runtime_error() {
    for program in [format!("print \"{}\";", "x".repeat(5 << 20)), numbered("fun f#() {}", 100_000)] {
        run_with(SMALL, &program).assert_fails(70, "out of memory");
        assert_eq!(repl(SMALL, program + "\nprint 1;\n").stdout, "1\n\n");
    }
}

#[test]
fn code_with_no_loop_or_call_still_collects() {
    let source = format!("var s = \"{}\"; {} print 1;", "x".repeat(500), "s + s;".repeat(50_000));
    run_with(SMALL, source).assert_prints("1");
}

#[test]
fn distinct_strings_are_reclaimed() {
    let source = r#"
        var count = 0;
        fun spell(word, more) {
          count = count + 1;
          if (more > 0) { spell(word + "left", more - 1); spell(word + "right", more - 1); }
        }
        spell("", 17);
        print count;"#;
    run_with(SMALL, source).assert_prints("262143");
}

#[test]
fn old_entries_at_the_prompt_are_reclaimed() {
    let entry = format!("var s = \"{}\";\n", "x".repeat(100_000));
    repl(SMALL, entry.repeat(200) + "print 1;").assert_prints("1");
}
