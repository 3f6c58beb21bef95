//! Where marking starts.

mod stacks;
mod statics;

pub(crate) use stacks::ThreadRoots;
pub use statics::StaticRoots;
