//! Every small workload, under each setting that changes how the collector works.

use serde_json::Value;

use crate::small_reports;

const CHECKSUMS: [(&str, &str); 6] = [
    ("trees", "2d3e79f7ca20b408"),
    ("gcbench", "019b1c21c12cbf76"),
    ("splay", "74b7ca96818cb93b"),
    ("cache", "aa305a981e1d7896"),
    ("threads", "43d714706198eb8c"),
    ("list", "7820da45cf7331c0"),
];

#[track_caller]
fn check(arguments: &str, options: &str) -> Vec<Value> {
    let reports = small_reports(arguments, options);
    let found: Vec<_> = reports
        .iter()
        .map(|each| (each["workload"].as_str().unwrap(), each["checksum"].as_str().unwrap()))
        .collect();
    assert_eq!(found, CHECKSUMS);
    assert!(reports.iter().all(|each| each["collections"].as_u64() > Some(0)), "{reports:?}");
    reports
}

#[test]
fn with_one_worker() {
    check("--workers 1", "");
}

#[test]
fn with_two_workers() {
    check("--workers 2", "");
}

#[test]
fn with_eight_workers() {
    check("--workers 8", "");
}

#[test]
fn with_a_heap_that_sizes_itself() {
    check("--heap auto", "");
}

#[test]
fn with_verify() {
    check("--workers 2", "verify");
}

#[test]
fn with_stress() {
    // Stress goes through every kind of collection, and reaches a full one within 61 of its pauses.
    let reports = check("--workers 2", "stress=10000");
    assert!(reports.iter().all(|each| each["full_collections"].as_u64() > Some(0)), "{reports:?}");
}

#[test]
fn with_evacuation_made_to_fail() {
    check("--workers 2", "fail-evacuation=50,poison");
}
