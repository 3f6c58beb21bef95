//! How much memory the process takes.

use super::small_file;
use crate::memory::Bytes;

/// The process's resident memory now, if `/proc` is mounted.
pub fn resident_memory() -> Option<Bytes> {
    status_size("VmRSS:")
}

/// The most resident memory that this program has had, or zero if `/proc` is not mounted.
/// Unlike `ru_maxrss`, it does not include the peak of the program that started this one.
pub fn peak_resident_memory() -> Bytes {
    status_size("VmHWM:").unwrap_or_default()
}

fn status_size(name: &str) -> Option<Bytes> {
    small_file::read(format_args!("/proc/self/status"), |text| small_file::field(text, name)).map(Bytes::kib)
}
