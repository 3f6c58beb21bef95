//! `gleaner report`.

mod findings;
mod hostile;
mod input;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{failure, gleaner, small_reports, success};

/// Files that version 1 of the formats wrote. They never change, and must always open.
fn stored(name: &str) -> Vec<u8> {
    fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats/1").join(name)).unwrap()
}

/// An empty directory of the running test's own.
pub(crate) fn scratch() -> PathBuf {
    let name = std::thread::current().name().unwrap().replace("::", "-");
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    _ = fs::remove_dir_all(&directory);
    fs::create_dir_all(&directory).unwrap();
    directory
}

fn report(file: &Path) -> Command {
    let mut command = gleaner("report", "");
    command.arg(file);
    command
}

/// `text` with one space between its words.
pub(crate) fn words(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[track_caller]
pub(crate) fn summary(contents: impl Into<Vec<u8>>) -> String {
    words(&gleaner_cli::report::explain(contents.into(), None).unwrap().to_text())
}

#[track_caller]
pub(crate) fn assert_says(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "no {part:?} in:\n{text}"));
}

#[test]
fn files_in_format_1_still_open() {
    let path = "(global roots) [0] → Server +8 → [Field<Option<Gc<Listener>>>]";
    assert_says(&summary(stored("precise.heapsnapshot")), &["Objects 22", "Session 10 160 B 160 B", path]);
    assert_says(
        &summary(stored("conservative.heapsnapshot")),
        &["(static data) [0] → normal (96 bytes)", "pointer-free (1024 bytes) 10"],
    );
    assert_says(
        &summary(stored("precise.json")),
        &["Collections in leak", "Collections 3", "Over the goal 0 over 10 ms"],
    );
    assert_says(&summary(stored("lox.pb.gz")), &["script (queue.lox:41) allocates most", "Collections 57"]);
    assert_says(&summary(stored("conservative.json")), &["Collections in leak", "Collections 2", "full 2"]);
}

#[test]
fn a_benchmark_s_outputs_agree_with_its_own_figures() {
    let directory = scratch();
    let (recording, snapshot) = (directory.join("run.json"), directory.join("heap.heapsnapshot"));
    let options = format!("record=\"{}\",snapshot=\"{}\"", recording.display(), snapshot.display());
    let figures = &small_reports("trees", &options)[0];
    let text = words(&success(&mut report(&recording)));
    assert_says(&text, &[&format!("Collections {} Paused", figures["collections"])]);
    assert!(!text.contains("Notice"), "{text}");
    // The tree that it keeps is 16 deep.
    assert_says(&words(&success(&mut report(&snapshot))), &["Objects 131,071", "One object, of type Node,"]);

    let page = directory.join("run.html");
    success(report(&recording).arg("-o").arg(&page));
    let titles =
        ["Heap size", "Pauses", "Phases", "Utilisation", "Ages", "Survival", "Region map", "Workers"];
    let headings = titles.map(|title| format!("<h2>{title}</h2>"));
    assert_says(&fs::read_to_string(page).unwrap(), &headings.each_ref().map(String::as_str));
}

#[test]
fn bench_gives_each_workload_its_own_files() {
    let directory = scratch();
    let mut command =
        gleaner("bench --size small trees list --log --record run.json --snapshot heap.heapsnapshot", "");
    let output = command.current_dir(&directory).output().unwrap();
    assert!(output.status.success() && output.stderr.starts_with(b"[gleaner] #1 "), "{output:?}");
    for name in ["run.trees.json", "run.list.json", "heap.trees.heapsnapshot", "heap.list.heapsnapshot"] {
        assert!(!success(&mut report(&directory.join(name))).contains(". No "), "{name} shows nothing");
    }
}

#[test]
fn any_collection_can_be_singled_out() {
    let file = scratch().join("run.json");
    fs::write(&file, stored("precise.json")).unwrap();
    let only = |range: &str| words(&success(report(&file).args(["--collections", range])));
    assert_says(&only("#2"), &["Collections 1 ", "#2 young (request)", "Worker 0: "]);
    assert_says(&only("2 - 1,000"), &["Collections 2 "]);
    for (range, part) in [("4-9", "has 3 collections, and none"), ("3-2", "100-200"), ("-1", "100-200")] {
        assert_says(&failure(report(&file).args(["--collections", range]), 2), &[part]);
    }
}

#[test]
fn an_object_past_4_gib_is_written_in_parts_that_fit_devtools_and_read_whole() {
    let mut graph = gleaner_core::observe::Graph::default();
    graph.roots(format_args!("roots"));
    graph.root(8);
    while let Some(address) = graph.next_object() {
        graph.describe(address, [9 << 30, 16, 4 << 30][address / 8 - 1].into());
        graph.refer(gleaner_core::observe::Via::Field(8), (address + 8).min(24));
    }
    let mut file = Vec::new();
    gleaner_core::observe::write_snapshot(&graph, |label, _| format!("Type{label}"), &mut file).unwrap();
    // The external checks give the stored file to DevTools.
    assert_eq!(crate::text(&file), crate::text(&stored("huge.heapsnapshot")));
    let rows = ["Objects 3 References 4", "Type8 1 9.0 GiB 13.0 GiB", "Type24 1 4.0 GiB 4.0 GiB"];
    assert_says(&summary(file), &rows);
}
