//! Stopping and restarting the threads that use a heap.

mod polled;
mod signalled;

pub use polled::{Member, Stopped, World};
pub use signalled::{StackTop, Stoppable};
