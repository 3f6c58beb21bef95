//! Stopping and restarting the threads that use a heap.

mod polled;

pub use polled::{Member, Stopped, World};
