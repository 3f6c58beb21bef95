//! The programs in `samples/`, in a heap small enough to be collected many times.

use crate::{Outcome, lox};

fn check(name: &str, expected: &str) {
    let path = format!("{}/samples/{name}.lox", env!("CARGO_MANIFEST_DIR"));
    for options in ["heap=16m,workers=1", "heap=16m,workers=2,stress=50000,verify"] {
        Outcome::of(lox(options).arg(&path)).assert_prints(expected);
    }
}

#[test]
fn trees() {
    check("trees", &format!("{} {} {} 32767", 4096 * 31, 256 * 511, 16 * 8191));
}

#[test]
fn streams() {
    check("streams", "29 541 7919");
}

#[test]
fn strings() {
    check("strings", "ababab true false abaababaabaab false true");
}

#[test]
fn queue() {
    check("queue", "450000");
}
