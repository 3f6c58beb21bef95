//! Evacuation: copying what lives out of the young regions and, in a mixed pause, some old ones.
//!
//! The work is a queue of slots that point into the collection set. Doing one copies its target unless
//! that is done already, redirects the slot, and queues the copy's own slots. An object that there is no
//! room for is forwarded to itself, and its region stays, as an old one with holes. So an evacuation
//! needs no reserve and cannot fail.

mod blank;
mod collection_set;
mod copy;
mod job;

pub(crate) use collection_set::CollectionSet;
pub(crate) use job::{Evacuator, Findings, Settings};
