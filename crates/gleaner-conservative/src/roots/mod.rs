//! Where marking starts.

mod stacks;
mod statics;
mod thread_locals;

pub(crate) use stacks::ThreadRoots;
pub use statics::StaticRoots;
pub(crate) use thread_locals::ThreadLocals;
