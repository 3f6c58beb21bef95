//! Heap profiles, from sampling to the report.

#[cfg(all(target_os = "linux", not(target_feature = "crt-static")))] // It needs native frames and `libgc.so`.
mod conservative;
mod precise;
mod report;

use std::fs;
use std::path::Path;

use gleaner_cli::profile::proto::{Profile, Sample};

const MIB: i64 = 1 << 20;

#[track_caller]
fn read(file: &Path) -> Profile {
    Profile::read(&fs::read(file).unwrap()).unwrap()
}

/// The names of a sample's functions, the innermost first.
fn functions(profile: &Profile, sample: &Sample) -> Vec<String> {
    let lines = sample.location_ids.iter().flat_map(|&id| &profile.location(id).lines);
    lines.map(|line| profile.text(profile.function(line.function_id).name).into()).collect()
}

/// The sum of one value over the samples that have this function in their stacks.
#[track_caller]
fn total(profile: &Profile, function: &str, value: &str) -> i64 {
    let column = profile.sample_types.iter().position(|it| profile.text(it.name) == value).unwrap();
    let samples =
        profile.samples.iter().filter(|it| functions(profile, it).iter().any(|name| name == function));
    samples.map(|sample| sample.values[column]).sum()
}

#[track_caller]
fn assert_near(estimate: i64, truth: i64, percent: i64) {
    assert!(
        (estimate - truth).abs() * 100 <= truth * percent,
        "{estimate} is not within {percent}% of {truth}"
    );
}
