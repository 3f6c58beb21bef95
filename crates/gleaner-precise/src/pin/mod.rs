//! Objects that must stay where they are: pinned ones, and those that an ambiguous word may refer to.
//!
//! An *ambiguous* word, such as one on a native stack, may be a reference or just a number. It cannot be updated, so
//! its target must not move. A pause lists all such objects before anything moves. Evacuation keeps each in place, as
//! it would if there were no room to copy it, and compaction slides the other objects around them.
//!
//! Invariant: a pin holds only its own object in place, or in a compaction the few that start in the same block.
//! Holding off collections while anything is pinned would be simpler, but one slow call could then fill the heap.

mod ambiguous;
mod pins;

pub(crate) use ambiguous::{Scanner, objects_at};
pub use pins::Pin;
pub(crate) use pins::Pins;
