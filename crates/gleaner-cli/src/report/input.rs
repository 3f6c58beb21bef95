//! Telling what kind of file was given.

/// A file's contents, by the reader that it is for.
pub(super) enum Input<'a> {
    Recording(&'a [u8]),
    Snapshot(&'a [u8]),
    Profile(&'a [u8]),
}

pub(super) const WANTED: &str = "Give a file that `--record`, `--snapshot` or `--profile` wrote";

/// Files that are easily given by mistake, by how they start.
const MISTAKES: [(&[u8], &str); 6] = [
    (b"\xff\xfe", "is in UTF-16: save it as UTF-8"),
    (b"\xfe\xff", "is in UTF-16: save it as UTF-8"),
    (b"\x7fELF", "is a program: record it first, with `gleaner run --record run.json -- PROGRAM`"),
    (b"[gleaner]", "is a log: run the program again with `--record run.json`, and give that file"),
    (b"<!DOCTYPE html", "is a web page: open it in a browser"),
    (
        b"{\"workload\"",
        "is the output of `gleaner bench --json`: add `--record run.json`, and give that file",
    ),
];

pub(super) fn identify(contents: &[u8]) -> Result<Input<'_>, String> {
    if crate::profile::may_be_profile(contents) {
        return Ok(Input::Profile(contents));
    }
    let text = contents.strip_prefix("\u{feff}".as_bytes()).unwrap_or(contents).trim_ascii_start();
    if let Some((_, problem)) = MISTAKES.iter().find(|(start, _)| text.starts_with(start)) {
        return Err((*problem).into());
    }
    match text.first() {
        Some(b'[') => Ok(Input::Recording(text)),
        Some(b'{') => Ok(Input::Snapshot(text)),
        Some(_) => Err(format!("is not JSON, nor a pprof profile. {WANTED}")),
        None => Err("is empty: the program ended before it wrote anything there".into()),
    }
}

/// Refuses a format that came after `known`.
pub(super) fn check_version(what: &str, format: u64, known: u32) -> Result<(), String> {
    match format > known.into() {
        true => Err(format!(
            "is a {what} in format {format}, and this command reads up to format {known}: use a newer `gleaner`"
        )),
        false => Ok(()),
    }
}
