//! Turns the bytes of a script into the text that the compiler reads.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::error::Error;

/// Keeps every line number, jump target and index within 32 bits.
pub const MAX_BYTES: u64 = 1 << 30;

pub fn read(path: &Path) -> Result<String, Error> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| Error::Input(format!("Could not open file \"{}\": {error}.", path.display())))?;
    decode(&bytes)
}

/// Drops a byte order mark and makes every line end `\n`, inside strings too.
pub fn decode(bytes: &[u8]) -> Result<String, Error> {
    if bytes.len() as u64 > MAX_BYTES {
        return Err(Error::Compile("Error: The source is longer than 1 GiB.".into()));
    }
    let text = str::from_utf8(bytes).map_err(|error| {
        let line = bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
        Error::Compile(format!("[line {line}] Error: The source is not valid UTF-8. Save it as UTF-8."))
    })?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}
