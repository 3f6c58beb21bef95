//! Limits on memory: the heap's own and the process's.

use crate::{failure, gleaner, row, small_reports, text};

#[test]
fn resident_memory_stays_near_each_workloads_own_limit() {
    let reports = small_reports("", "");
    assert_eq!(reports.len(), 6);
    // Wine itself takes about 20 MiB.
    let besides = if cfg!(windows) { 36.0 } else { 16.0 };
    for (report, limit_mib) in reports.iter().zip([24.0, 48.0, 16.0, 52.0, 16.0, 36.0]) {
        let resident = report["max_rss_mib"].as_f64().unwrap();
        assert!((4.0..=1.15 * limit_mib + besides).contains(&resident), "{report}");
    }
}

#[test]
fn running_out_of_memory_gets_a_remedy() {
    for heap in ["1m", "3m"] {
        let message = failure(&mut gleaner(&format!("bench --size small --heap {heap}"), ""), 1);
        assert_eq!(message.lines().count(), 6, "{message}");
        assert!(
            message.lines().all(|line| line.contains("out of memory") && line.contains("--heap")),
            "{message}"
        );
    }
}

#[test]
fn a_workload_that_fails_does_not_stop_the_next() {
    let output = gleaner("bench cache splay --size small --heap 14m", "").output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(text(&output.stderr).starts_with("gleaner: cache: out of memory"));
    assert_eq!(row(&text(&output.stdout), "splay")[2], "14");
}

#[cfg(target_os = "linux")] // Only there is there such a limit.
fn with_address_space(limit_mib: usize, arguments: &str) -> std::process::Command {
    let mut command = std::process::Command::new("sh");
    let script = format!("ulimit -v {} && exec \"$0\" {arguments}", limit_mib << 10);
    command.args(["-c", &script, crate::BINARY]).env_remove("GLEANER_OPTIONS");
    command
}

#[test]
#[cfg(target_os = "linux")]
fn a_heap_that_sizes_itself_fits_a_limited_address_space() {
    let table = crate::success(&mut with_address_space(
        512,
        "bench splay threads --size small --heap auto --workers 2",
    ));
    assert_eq!([row(&table, "splay")[2], row(&table, "threads")[2]], ["auto"; 2]);
}

#[test]
#[cfg(target_os = "linux")]
fn too_little_address_space_is_explained() {
    let message = failure(&mut with_address_space(96, "bench list --workers 2"), 1);
    assert!(message.contains("ulimit -v"), "{message}");
}
