//! Linux with glibc.

mod code;
mod foreground;
mod futex;
mod limits;
mod loader;
mod machine;
pub(super) mod memory;
mod namespaces;
mod output;
mod posix;
mod probe;
mod sandbox;
mod signal;
mod small_file;
mod stack;
#[cfg_attr(loom, allow(dead_code))]
mod thread;
mod thread_locals;
mod thread_word;
mod unwind;
mod variadic;
mod written_pages;

pub(crate) use code::{code_segments, code_version};
pub use foreground::{end_like, run_in_foreground};
pub use futex::{sleep_while, wake_all, wake_one};
pub use limits::{address_space_limit, for_each_limit};
pub use loader::{for_each_data_segment, with_libraries_fixed};
pub use machine::{peak_resident_memory, resident_memory};
pub use namespaces::{Attempt, defines_namespace_calls, look_up_namespace_calls, step_aside_with};
pub(super) use output::write_to_stderr;
pub use output::{GuardedFile, at_exit, monotonic_time, thread_name};
pub use posix::{Lifeline, NoCancellation, SavedErrno, ThreadId, is_detached};
pub use probe::{for_each_readable, is_mapped, is_readable, mapped_tail};
pub use sandbox::is_newly_sandboxed;
pub(super) use sandbox::is_privileged;
pub use signal::{handle_signal, signal_stack_end, unblock_signal};
pub use stack::{is_on_stack, own_stack};
pub use thread::identify_thread;
#[cfg(not(loom))]
pub use thread::{Spawned, spawn};
pub use thread_locals::{DynamicThreadLocals, measure_static_thread_locals, static_thread_locals};
pub use thread_word::{set_thread_word, thread_pointer, thread_word};
pub(crate) use unwind::for_each_caller;
pub use variadic::{Arguments, format_c};
pub use written_pages::WrittenPages;

pub use super::unix::{machine_memory, page_size};
