//! Everything that depends on the operating system or the processor.

mod machine;
mod mapping;
mod processor;
mod stderr;
mod thread;

pub use machine::{address_space_limit, memory_limit, peak_resident_memory, resident_memory, usable_cpus};
pub use mapping::{HUGE_PAGE, MapError, Mapping, page_size};
pub use processor::prefetch;
pub use stderr::write_line;
pub use thread::spawn;
