//! What Gleaner's heaps share: memory, threads, tracers, world stopping, options and events.
//!
//! This crate is internal to Gleaner. Embedders use `gleaner` or `gleaner-precise`, which re-export
//! the parts that are meant for them; the rest may change in any release.
//!
//! The modules are in layers, and each imports only from those that come before it here:
//!
//! 1. `units` has addresses and sizes, `atomic` the atomic types, and [`faults`] the hooks for injecting failures.
//!    [`trie`] is the arithmetic of hash tries.
//! 2. [`os`] has all that depends on the operating system or the processor.
//! 3. [`sync`] has locks, and [`memory`] has arenas, side tables and the process's limits.
//! 4. [`pool`] has the collector's threads, and [`trace`] the tracers that run on them.
//! 5. `events` defines what a collection reports, [`options`] a heap's settings, and [`observe`] delivers the reports
//!    to listeners and files.
//! 6. [`world`] stops threads at safepoints.

mod atomic;
mod events;
pub mod faults;
pub mod memory;
#[cfg(loom)]
pub mod model;
pub mod observe;
pub mod options;
pub mod os;
pub mod pool;
pub mod sync;
pub mod trace;
pub mod trie;
mod units;
pub mod world;

pub use os::fatal;
