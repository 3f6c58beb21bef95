//! Messages that can be written while another thread is frozen inside `malloc` or stdio.

use std::fmt;
use std::io::{Cursor, Write};

const LONGEST_LINE: usize = 2048;

/// Writes one line to standard error in one system call, with no lock and no allocation.
/// A line over 2 KiB is cut short.
pub fn write_line(text: fmt::Arguments<'_>) {
    let mut line = [0; LONGEST_LINE];
    let mut cursor = Cursor::new(&mut line[..LONGEST_LINE - 1]);
    // The only error is a full buffer, and then the start of the line is still worth writing.
    let _ = cursor.write_fmt(text);
    let length = cursor.position() as usize;
    line[length] = b'\n';
    super::system::write_to_stderr(&line[..=length]);
}
