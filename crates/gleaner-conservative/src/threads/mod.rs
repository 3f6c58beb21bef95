//! The program's threads: their records, and the list of those that use the heap.

mod members;
mod record;

pub(crate) use members::Threads;
pub use record::ThreadRecord;
