//! Files that are cut short, saved another way, or not ours.

use std::fs;

use gleaner_cli::report::explain;
use serde_json::Value;

use super::{assert_says, report, scratch, stored, summary};
use crate::{failure, text};

#[test]
fn a_recording_cut_anywhere_gives_its_whole_collections_and_a_notice() {
    let whole = text(&stored("precise.json"));
    let end_of = |start: usize| start + whole[start..].find(",\n").unwrap();
    let ends: Vec<_> = whole.match_indices("gc.pause").map(|(start, _)| end_of(start)).collect();
    for cut in 1..whole.find("\"name\":\"end\"").unwrap() {
        if cut < end_of(0) {
            assert_says(&explain(whole[..cut].into(), None).err().unwrap(), &["cut short"]);
            continue;
        }
        let count = ends.iter().filter(|&&end| end <= cut).count();
        assert_says(
            &summary(&whole[..cut]),
            &["Notice: The recording was cut short", &format!("Collections {count} ")],
        );
    }
    // A crash of the machine can leave zeros in place of the last blocks.
    assert_says(
        &summary(format!("{}\0\0\0", &whole[..ends[1] + 9])),
        &["is damaged", "at line", "Collections 2 "],
    );
}

#[test]
fn a_file_that_an_editor_saved_reads_the_same() {
    for name in ["precise.json", "precise.heapsnapshot"] {
        let clean = text(&stored(name));
        let indented = format!("{:#}", serde_json::from_str::<Value>(&clean).unwrap());
        for saved in [format!("\u{feff}\r\n{}", clean.replace('\n', "\r\n")), indented] {
            assert_eq!(summary(saved), summary(&*clean));
        }
    }
}

#[test]
fn what_a_later_release_may_add_is_passed_over() {
    let clean = text(&stored("precise.json"));
    let extra = clean.replace("\"number\"", "\"new\":[{}],\"number\"").replacen(
        ",\n",
        ",{\"cat\":\"gc.new\",\"args\":7},",
        1,
    );
    assert_eq!(summary(extra), summary(&*clean));
    assert_says(&summary(clean.replace("\"young\"", "\"novel\"")), &["other 3"]);
}

#[test]
fn other_files_and_newer_formats_are_refused_by_name() {
    let (recording, snapshot) = (text(&stored("precise.json")), text(&stored("precise.heapsnapshot")));
    let newer = snapshot.replace("\"gleaner_format\":1", "\"gleaner_format\":2");
    let file = scratch().join("given.json");
    for (contents, part) in [
        (&b" \n"[..], "is empty"),
        (b"hello", "is not JSON"),
        (b"\x1f\x8b\x08", "gzip"),
        (b"\xff\xfe[\0", "UTF-16"),
        (b"[gleaner] #1 young", "is a log"),
        (b"<!DOCTYPE html>", "is a web page"),
        (b"[]", "not a recording that Gleaner wrote"),
        (b"[{\"name\":\"paint\",\"ph\":\"X\"}]", "not a recording that Gleaner wrote"),
        (b"{\"traceEvents\":[]}", "a trace that another program saved"),
        (b"{\"name\":\"package\"}", "neither a recording nor a snapshot"),
        (recording.replace("\"format\":1", "\"format\":2").as_bytes(), "is a recording in format 2"),
        (newer.as_bytes(), "is a snapshot in format 2"),
        (newer.replace("\"nodes\"", "\"objects\"").as_bytes(), "is a snapshot in format 2"),
        (
            snapshot.replace("gleaner_format", "other").as_bytes(),
            "a heap snapshot that Gleaner did not write",
        ),
        (&snapshot.as_bytes()[..snapshot.len() - 9], "was cut short"),
        (snapshot.replace("\"edges\":[", "\"edges\":[1,1,7,").as_bytes(), "is a damaged snapshot"),
    ] {
        fs::write(&file, contents).unwrap();
        assert_says(&failure(&mut report(&file), 2), &["given.json", part]);
    }
}

#[test]
fn paths_that_cannot_be_used_are_named_and_the_input_is_kept() {
    let directory = scratch();
    let file = directory.join("run.json");
    assert_says(&failure(&mut report(&file), 2), &["run.json", "cannot be read"]);
    assert_says(&failure(&mut report(&directory), 2), &["cannot be read"]);
    fs::write(&file, stored("precise.json")).unwrap();
    assert_says(&failure(report(&file).arg("-o").arg(directory.join("./run.json")), 2), &["overwritten"]);
    assert_says(
        &failure(report(&file).arg("-o").arg(directory.join("no/page")), 1),
        &["cannot write the page"],
    );
    assert_eq!(fs::read(file).unwrap(), stored("precise.json"));
}
