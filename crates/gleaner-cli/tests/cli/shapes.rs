//! `gleaner bench --shapes`.

use gleaner_torture::shapes::Shape;
use serde_json::Value;

use crate::{failure, gleaner, row, success};

#[test]
fn every_shape_passes_its_own_checks_under_the_verifier() {
    for shape in Shape::all() {
        let size = (shape.size / 500).max(8);
        let limit = shape.limit(size).unwrap_or(gleaner::Bytes::mib(32));
        let options = gleaner::Options::new().ignore_env().heap(limit).verify(true);
        // A plain test has other threads, whose locks the child of a fork could find taken.
        if shape.name != "fork" {
            let reading = shape.run(size, gleaner::Bytes::mib(16), options).unwrap();
            assert!(reading.refused_at.is_none() || shape.limit(size).is_some(), "{}", shape.name);
            assert!(reading.element_ns > 0.0 || reading.refused_at.is_some(), "{}", shape.name);
        }
    }
}

#[test]
fn a_run_reports_its_figures_as_a_table_or_as_json() {
    // Only Linux says what the child of a fork has copied.
    if cfg!(target_os = "linux") {
        let table = success(&mut gleaner("bench --shapes fork --elements 2 --runs 2", ""));
        assert!(row(&table, "fork").join(" ").contains("the child copied"), "{table}");
    }
    let table = success(&mut gleaner("bench --shapes leak --elements 2 --runs 2", ""));
    assert!(row(&table, "leak").join(" ").contains("refused at"), "{table}");

    let line = success(&mut gleaner("bench --json --shapes map-grows --elements 100000", "eden=1m"));
    let report: Value = serde_json::from_str(&line).unwrap();
    assert_eq!((&report["shape"], &report["elements"]), (&"map-grows".into(), &100_000.into()));
    assert!(report["collections"].as_u64() > Some(5) && report["refused_at"].is_null(), "{line}");
}

#[test]
fn bad_input_is_refused_before_any_run() {
    assert!(failure(&mut gleaner("bench --shapes blob", ""), 2).contains("lock-vec"));
    assert!(failure(&mut gleaner("bench --runs 3", ""), 2).contains("--shapes"));
    assert!(failure(&mut gleaner("bench --shapes --elements 0", ""), 2).contains("--elements"));
    assert!(failure(&mut gleaner("bench --shapes", "heap=lots"), 2).contains("`heap=lots`"));
}
