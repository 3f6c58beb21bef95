//! Reading the kernel's small text files without `malloc`, which may be out of memory or be the collector.

use std::fmt;
use std::fs::File;
use std::io::{Cursor, Read, Write};

use super::{NoCancellation, SavedErrno};

/// A control group's path in Kubernetes is about 250 bytes long.
const LONGEST_PATH: usize = 1024;
const LONGEST_TEXT: usize = 4096;

/// Shows `parse` the first 4 KiB of the file, if it can be read.
pub(super) fn read<T>(path: fmt::Arguments<'_>, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    let _undisturbed = (SavedErrno::new(), NoCancellation::new());
    let mut text = [0; LONGEST_TEXT];
    let mut name = Cursor::new(&mut text[..LONGEST_PATH]);
    name.write_fmt(path).ok()?;
    let length = name.position() as usize;
    // The kernel hands these files over in one piece.
    let length = File::open(str::from_utf8(&text[..length]).ok()?).ok()?.read(&mut text).ok()?;
    // A thread's name need not be UTF-8.
    text[..length].iter_mut().for_each(|byte| *byte = if byte.is_ascii() { *byte } else { b'?' });
    parse(str::from_utf8(&text[..length]).ok()?)
}

/// The number that is all of a file.
pub(super) fn number(path: fmt::Arguments<'_>) -> Option<usize> {
    read(path, |text| text.trim().parse().ok())
}

/// The number that follows the word `name` at the start of a line.
pub(super) fn field(text: &str, name: &str) -> Option<usize> {
    text.lines().find_map(|line| {
        let mut words = line.split_ascii_whitespace();
        words.next().filter(|&first| first == name).and(words.next())?.parse().ok()
    })
}
