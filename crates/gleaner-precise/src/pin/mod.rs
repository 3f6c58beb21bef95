//! Objects that must stay where they are: pinned ones, and those that an ambiguous word may refer to.
//!
//! A pause lists them before anything moves. Evacuation keeps each in place, as it would if there were no
//! room, and compaction leaves their regions alone; everything else moves as usual.

mod ambiguous;
mod pins;

pub(crate) use ambiguous::{Scanner, objects_at};
pub use pins::Pin;
pub(crate) use pins::Pins;
