//! References that do not keep their targets alive, and objects that are handed back when they die.
//!
//! Every trace ends the same way: it decides the weak objects that it met, then unreached [`Registration`]s
//! are resurrected, and what that finds is decided in turn. A pause does so with [`resolve`] and [`resurrect`],
//! and concurrent marking in steps, in `mark::references`.
//!
//! A weak object that is old while its key is young or in a candidate is remembered like any other, and so
//! holds the key until marking decides. That is why old weak objects cost a young pause nothing.

mod clearing;
mod finalization;
mod resolution;
mod waiters;

pub use clearing::is_weak_cleared;
pub(crate) use clearing::{note_clearing, read_while_clearing};
pub use finalization::FinalizationQueue;
pub(crate) use finalization::{QueueList, Registration, resurrect, take_dead};
pub(crate) use resolution::{Discovered, Discoveries, WeakJob, examine, resolve};
