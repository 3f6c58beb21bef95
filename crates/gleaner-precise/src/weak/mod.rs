//! References that do not keep their targets alive, and objects that are handed back when they die.
//!
//! A *weak object* has a weak slot, its *key*. An *ephemeron* also has a value, which it holds only while the key
//! lives. Every trace ends in the same three steps:
//!
//! 1. It decides the weak objects that it met, and clears those whose keys it did not reach.
//! 2. It *resurrects* the unreached objects that are registered for finalization: it traces and queues them.
//! 3. It decides the weak objects that the second step found.
//!
//! A pause does so with [`resolve`] and [`resurrect`]. Concurrent marking does it in steps, in `mark::references`.
//!
//! Invariant: a weak slot is cleared before its target is resurrected, unless its type asks for long weakness.
//!
//! An old weak object whose key is young or in a candidate is remembered like any other object, and so holds the key
//! until marking decides. Deciding it in each young pause would free the key sooner, but old weak objects would then
//! add to the cost of those pauses.

mod clearing;
mod finalization;
mod resolution;
mod waiters;

pub use clearing::is_weak_cleared;
pub(crate) use clearing::{note_clearing, read_while_clearing};
pub use finalization::FinalizationQueue;
pub(crate) use finalization::{QueueList, Registration, resurrect, take_dead};
pub(crate) use resolution::{Discovered, Discoveries, WeakJob, examine, resolve};
