//! The program's threads: their records, joining and leaving, and stopping them.

mod members;
mod stop;
mod thread;

pub(crate) use members::Threads;
pub use thread::Thread;
