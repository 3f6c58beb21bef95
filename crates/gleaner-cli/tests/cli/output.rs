//! What is printed, and what happens when it cannot be.

use crate::{failure, gleaner, row, small_reports, success};

#[test]
fn no_arguments_give_a_run_and_advice() {
    let output = success(&mut gleaner("", ""));
    for workload in ["trees", "gcbench", "splay", "cache", "threads", "list"] {
        assert!(row(&output, workload)[1].parse::<f64>().unwrap() > 0.0, "{output}");
    }
    assert!(output.contains("Try next"), "{output}");
}

#[test]
fn json_has_the_specified_fields() {
    let [splay, cache] = &small_reports("splay cache", "")[..] else { panic!("expected two lines") };
    let names: Vec<_> = splay.as_object().unwrap().keys().map(String::as_str).collect();
    assert_eq!(
        names.join(" "),
        "checksum collections full_collections max_pause_ms max_rss_mib seconds size total_pause_ms workload"
    );
    assert_eq!(cache["size"], "small");
    let figure = |name: &str| cache[name].as_f64().unwrap();
    assert!(0.0 < figure("p999_stall_ms") && figure("p999_stall_ms") <= figure("max_stall_ms"), "{cache}");
    assert!(0.0 < figure("max_pause_ms") && figure("max_pause_ms") <= figure("total_pause_ms"), "{cache}");
    assert!(figure("total_pause_ms") < 1000.0 * figure("seconds"), "{cache}");
}

#[test]
fn a_closed_pipe_ends_the_run_quietly() {
    for arguments in ["", "bench splay --size small --json", "--help"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        assert_eq!(failure(gleaner(arguments, "").stdout(writer), 0), "");
    }
}

#[test]
#[cfg(target_os = "linux")] // It needs `/dev/full`.
fn a_full_disk_is_reported() {
    let message = failure(gleaner("bench", "").stdout(std::fs::File::create("/dev/full").unwrap()), 1);
    assert!(message.contains("cannot write the output"), "{message}");
}
