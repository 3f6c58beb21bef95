//! What programs mean, with a collection after every allocation.

use crate::{STRESS, numbered, run, run_with};

#[track_caller]
fn check(source: &str, expected: &str) {
    run_with(STRESS, source).assert_prints(expected);
}

#[test]
fn operators_bind_and_short_circuit() {
    check("print 20 - 6 / 2 * 3 - -1; print !nil == 2 <= 2; print 3 > 4 != 4 >= 5;", "12 true false");
    check("print nil or 0 and \"x\"; print false and missing; print 7 or missing;", "x false 7");
    check("var n = 0 / 0; print n == n; print 0 == -0; print nil == false;", "false true false");
}

#[test]
fn numbers_print_with_six_digits() {
    check("print 999999; print 1000000; print 2 / 3; print 0.00001234;", "999999 1e+06 0.666667 1.234e-05");
    check("print -0; print -1 / 0; print 0 / 0; print -(0 / 0); print 2.50;", "-0 -inf nan nan 2.5");
}

#[test]
fn strings_are_equal_by_content() {
    check(r#"print "né" + "e" == "n" + "ée"; print "a" == "b"; print "1" == 1;"#, "true false false");
}

#[test]
fn every_kind_of_object_prints() {
    check(
        "class Jar { open() {} } fun f() {} print Jar; print Jar(); print Jar().open; print f; print clock;",
        "Jar Jar instance <fn open> <fn f> <native fn>",
    );
}

#[test]
fn closures_share_a_variable_before_and_after_its_scope_ends() {
    let source = r#"
        var add; var show;
        {
          var text = "a";
          fun outer() { fun inner(more) { text = text + more; } return inner; }
          fun reader() { print text; }
          add = outer(); show = reader;
          add("b"); print text;
          { var text = "shadow"; show(); }
          text = text + "c";
        }
        add("d"); show();"#;
    check(source, "ab ab abcd");
}

#[test]
fn each_pass_of_a_loop_body_has_its_own_variables() {
    let source = "
        var first;
        for (var i = 0; i < 3; i = i + 1) {
          var copy = i;
          fun show() { print copy; print i; }
          if (first == nil) first = show;
        }
        first();";
    check(source, "0 3");
}

#[test]
fn methods_inherit_bind_and_yield_to_fields() {
    let source = r#"
        class Pet { init(name) { this.name = name; } call() { return this.name; } }
        class Dog < Pet { call() { var plain = super.call; return plain() + super.call(); } }
        class Pup < Dog {}
        var pup = Pup("bo");
        var bound = pup.call;
        print pup.call();
        print pup.init("yo") == pup;
        pup.call = Pet;
        print pup.call("mo").name;
        print bound();"#;
    check(source, "bobo true mo yoyo");
}

#[test]
fn a_runtime_error_follows_the_output_and_lists_the_calls() {
    let outcome = run("fun half(n) {\n  return n / 2;\n}\nprint half(4);\nprint half(nil);\nprint 0;");
    assert_eq!((outcome.code, &*outcome.stdout), (70, "2\n"));
    assert_eq!(outcome.stderr, "Operands must be numbers.\n[line 2] in half()\n[line 5] in script\n");
}

#[test]
fn runtime_errors_name_their_cause() {
    for (source, message) in [
        ("-clock;", "Operand must be a number."),
        ("1 + \"1\";", "Operands must be two numbers or two strings."),
        ("ghost;", "Undefined variable 'ghost'."),
        ("ghost = 1; var ghost;", "Undefined variable 'ghost'."),
        ("class K {} K().ghost();", "Undefined property 'ghost'."),
        ("class K {} K(1);", "Expected 0 arguments but got 1."),
        ("fun f(a) {} f();", "Expected 1 arguments but got 0."),
        ("4();", "Can only call functions and classes."),
        ("clock.x;", "Only instances have properties."),
        ("clock.x();", "Only instances have methods."),
        ("clock.x = 1;", "Only instances have fields."),
        ("class K < clock {}", "Superclass must be a class."),
    ] {
        run(source).assert_fails(70, message);
    }
}

#[test]
fn the_compiler_reports_each_bad_statement_and_runs_nothing() {
    let outcome = run("print 1;\nvar 2;\n1 + x = 3;\nprint @;\nreturn;\n{ var v = v; }\nprint");
    let expected = [
        "[line 2] Error at '2': Expect variable name.",
        "[line 3] Error at '=': Invalid assignment target.",
        "[line 4] Error: Unexpected character.",
        "[line 5] Error at 'return': Can't return from top-level code.",
        "[line 6] Error at 'v': Can't read local variable in its own initializer.",
        "[line 7] Error at end: Expect expression.",
    ];
    assert_eq!((outcome.code, &*outcome.stdout), (65, ""));
    assert_eq!(outcome.stderr.lines().collect::<Vec<_>>(), expected);
}

#[test]
fn a_call_takes_up_to_255_arguments() {
    let define = |count: usize| format!("fun f({} last) {{ print last; }}", numbered("p#,", count - 1));
    let call = |count: usize| format!("f({} 42);", numbered("#,", count - 1));
    run(define(255) + &call(255)).assert_prints("42");
    run(define(256)).assert_fails(65, "Can't have more than 255 parameters.");
    run(call(256)).assert_fails(65, "Can't have more than 255 arguments.");
}

#[test]
fn recursion_goes_deep_but_not_for_ever() {
    run("fun down(n) { if (n == 0) return 0; return 1 + down(n - 1); } print down(200000);")
        .assert_prints("200000");
    for locals in [0, 5000] {
        let outcome = run(format!("fun f() {{ {} f(); }} f();", numbered("var v#;", locals)));
        outcome.assert_fails(70, "Stack overflow.\n[line 1] in f()\n");
        assert!(outcome.stderr.ends_with("in script\n") && outcome.stderr.lines().count() < 100);
    }
}
