//! Everything that depends on the operating system or the processor.
//!
//! `linux` serves both heaps, inside programs in any language. `portable` has what the precise heap needs,
//! inside a Rust program, on macOS and Windows.

mod addresses;
mod descriptors;
mod float;
#[cfg(target_os = "linux")]
mod linux;
mod mapping;
#[cfg(not(target_os = "linux"))]
mod portable;
mod processor;
mod registers;
mod stderr;
#[cfg(unix)]
mod unix;

pub(crate) use addresses::{AddressRange, Zone};
pub use descriptors::{Descriptors, descriptors};
pub use float::with_default_floats;
#[cfg(target_os = "linux")]
use linux as system;
pub use mapping::{MapError, Mapping};
#[cfg(not(target_os = "linux"))]
use portable as system;
pub(crate) use processor::rewrite;
pub use processor::{prefetch, usable_cpus};
pub use registers::{
    in_own_frame, on_clean_stack, stack_pointer, wipe_stack, wipe_wide_registers, with_registers_on_stack,
};
pub use stderr::write_line;
pub(crate) use system::memory::{discard, use_huge_pages};
pub use system::memory::{free_in_malloc, huge_page_size, merge_free_blocks, trim_malloc, used_in_malloc};
pub use system::*;
#[cfg(unix)]
pub use unix::{fork, on_fork, variable};

#[cfg(loom)]
pub use crate::sync::model::{Spawned, spawn};

/// A part of the program or of a library that holds machine code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct CodeSegment {
    pub(crate) addresses: std::ops::Range<usize>,
    /// Where in the file the first address is.
    pub(crate) file_offset: u64,
    pub(crate) file: String,
    /// In hexadecimal, or empty if the file has none.
    pub(crate) build_id: String,
}

/// Nothing in a collector recurses, but an embedder's trace functions run on its threads too.
const STACK_BYTES: usize = 2 << 20;
