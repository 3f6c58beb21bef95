//! References that do not keep their objects alive, and what happens when those die.
//!
//! A *link* is a word that is zeroed when its object dies. A *finalizer* is a function that is called once its object
//! is unreachable. After marking, a collection does these things in order:
//!
//! 1. It zeroes the short links to unreached objects.
//! 2. It marks from each unreached object that has an ordered finalizer. An object that this reaches must wait, because
//!    another finalizer may still use it.
//! 3. It queues the finalizers of those that are still unreached, and keeps them alive with all that they reach.
//! 4. It zeroes the long links to what is unreached even now.

mod finalizers;
mod links;

pub(crate) use finalizers::Finalizers;
pub use finalizers::{Finalizer, FinalizerProc, Order};
pub use links::{LinkError, Links, Strength};
