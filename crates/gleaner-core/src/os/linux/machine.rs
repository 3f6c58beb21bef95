//! How much memory the process takes, and where.

use super::small_file;
use crate::units::Bytes;

/// The process's resident memory now, if `/proc` is mounted.
pub fn resident_memory() -> Option<Bytes> {
    status_size("VmRSS:")
}

/// The most resident memory that this program has had, or zero if `/proc` is not mounted.
/// Unlike `ru_maxrss`, it does not include the peak of the program that started this one.
pub fn peak_resident_memory() -> Bytes {
    status_size("VmHWM:").unwrap_or_default()
}

/// A line for each stretch of addresses that is in use.
pub fn address_map() -> std::io::Result<Vec<u8>> {
    std::fs::read("/proc/self/maps")
}

fn status_size(name: &str) -> Option<Bytes> {
    small_file::read(format_args!("/proc/self/status"), |text| small_file::field(text, name)).map(Bytes::kib)
}
