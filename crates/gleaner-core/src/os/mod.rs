//! Everything that depends on the operating system or the processor.

mod foreground;
mod futex;
mod loader;
mod machine;
mod mapping;
mod output;
mod posix;
mod probe;
mod processor;
mod signal;
mod stack;
mod stderr;
#[cfg_attr(loom, allow(dead_code))]
mod thread;
mod thread_word;

pub use foreground::{end_like, run_in_foreground};
pub use futex::{sleep_while, wake_all, wake_one};
pub use loader::{for_each_data_segment, static_thread_locals, with_libraries_fixed};
pub use machine::{
    address_space_limit, machine_memory, memory_limit, peak_resident_memory, resident_memory, usable_cpus,
};
pub use mapping::{HUGE_PAGE, MapError, Mapping, page_size};
pub use output::{GuardedFile, at_exit, monotonic_time, thread_name};
pub use posix::{Lifeline, NoCancellation, SavedErrno, ThreadId, is_detached, on_fork};
pub use probe::{for_each_readable, is_mapped, is_readable, mapped_tail};
pub use processor::prefetch;
pub use signal::{handle_signal, signal_stack_end, unblock_signal};
pub use stack::{own_stack, stack_pointer, wipe_stack, with_registers_on_stack};
pub use stderr::write_line;
#[cfg(not(loom))]
pub use thread::{Spawned, spawn};
pub use thread::{fork, identify_thread};
pub use thread_word::{set_thread_word, thread_pointer, thread_word};

#[cfg(loom)]
pub use crate::sync::model::{Spawned, spawn};
