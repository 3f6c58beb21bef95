//! `gleaner torture`.

use crate::{failure, gleaner, success};

/// The number that follows `label`.
#[track_caller]
fn figure(summary: &str, label: &str) -> u64 {
    let (_, rest) = summary.split_once(label).unwrap_or_else(|| panic!("no `{label}` in:\n{summary}"));
    rest.split(|c: char| !c.is_ascii_digit()).next().unwrap().parse().unwrap()
}

#[test]
fn the_first_seeds_pass_and_reach_every_kind_of_collection() {
    let summary = success(&mut gleaner("torture --seed 0 --seeds 32", ""));
    assert!(
        summary.contains("seeds: 32 (safe 7, full-width 7, compressed 7, conservative 8, shapes 3)"),
        "{summary}"
    );
    for kind in ["remark ", "mixed ", ", full ", "copying ", ", marking ", "failed evacuation: "] {
        assert!(figure(&summary, kind) > 0, "{summary}");
    }
}

#[test]
fn a_refused_call_gives_a_clear_error_or_a_slower_run() {
    let run = |flags: &str| success(&mut gleaner(&format!("torture {flags}"), "workers=3"));
    for seed in 1..4 {
        assert_eq!(figure(&run(&format!("--seed {seed} --refuse thread=0..")), "carried on "), 1);
        assert_eq!(figure(&run(&format!("--seed {seed} --refuse mapping=0..")), "clear error "), 1);
    }
}

#[test]
fn every_refusal_in_the_conservative_heap_is_explained() {
    for first in 0..20 {
        let summary = success(&mut gleaner(&format!("torture --seed 3 --refuse mapping={first}.."), ""));
        assert_eq!(figure(&summary, "runs with a refused call: "), 1);
    }
}

#[test]
fn a_failure_names_its_seed_and_settings() {
    let message = failure(&mut gleaner("torture --seed 5 --seconds 100", "heap=1m,headroom=1m"), 1);
    for part in [
        "seed 5 (full-width; threads: ",
        "options: heap=",
        "gleaner torture --seed 5",
        "same GLEANER_OPTIONS",
    ] {
        assert!(message.contains(part), "{message}");
    }
}

#[test]
fn bad_input_is_refused_before_any_run() {
    assert!(failure(&mut gleaner("torture", "heap=lots"), 2).contains("`heap=lots`"));
    assert!(failure(&mut gleaner("torture --seconds 0", ""), 2).contains("--seconds"));
    assert!(failure(&mut gleaner("torture --refuse disk=1", ""), 2).contains("`mapping` or `thread`"));
}
