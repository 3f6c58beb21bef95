//! Stopping and restarting the threads that use a heap.

mod polled;
#[cfg(target_os = "linux")]
mod signalled;

pub use polled::{Member, Stopped, World};
#[cfg(target_os = "linux")]
pub use signalled::{StackTop, Stoppable};
