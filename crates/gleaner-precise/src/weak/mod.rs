//! References that do not keep their targets alive, and objects that are handed back when they die.
//!
//! Each trace, be it an evacuation or a marking, ends the same way: [`resolve`] decides the weak objects
//! that it met, then unreached [`Registration`]s are resurrected, and what that finds is resolved in turn.
//!
//! A weak object that is old while its key is young or in a candidate is remembered like any other, and so
//! holds the key until marking decides. That is why old weak objects cost a young pause nothing.

mod finalization;
mod resolution;
mod table;
mod waiters;

pub use finalization::FinalizationQueue;
pub(crate) use finalization::{QueueList, Registration, deliver, resurrect};
pub(crate) use resolution::{Discovered, Discoveries, WeakJob, examine, resolve};
pub use table::WeakTable;
