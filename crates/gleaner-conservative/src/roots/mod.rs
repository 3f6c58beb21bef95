//! The roots, where marking starts.
//!
//! They are the registers, stack and thread-local variables of each thread, the data of each loaded library, and the
//! ranges that the program adds. Nothing says which of their words are pointers, so all are scanned. To scan too much
//! only keeps garbage, while to scan too little frees a live object. So where the bounds of a stack are unknown, as
//! with some coroutines, we probe for readable pages and scan generously.

mod stacks;
mod statics;
mod thread_locals;

pub(crate) use stacks::ThreadRoots;
pub use statics::StaticRoots;
pub(crate) use thread_locals::ThreadLocals;
