//! Seeded random mutators that check Gleaner's heaps against shadow graphs.
//!
//! This crate serves `gleaner torture`, and may change in any release.

mod conservative;
mod hoards;
mod low_level;
mod safe;
pub mod shapes;
mod trial;

pub use trial::{Subject, Tally, Trial};
