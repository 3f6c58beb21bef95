//! What Gleaner's heaps share: memory, threads, tracers, world stopping, options and events.
//!
//! This crate is internal to Gleaner. Embedders use `gleaner` or `gleaner-precise`, which re-export
//! the parts that are meant for them; the rest may change in any release.

pub mod fatal;
pub mod faults;
pub mod memory;
pub mod observe;
pub mod options;
pub mod os;
pub mod pool;
pub mod sync;
pub mod trace;
pub mod trie;
pub mod world;
