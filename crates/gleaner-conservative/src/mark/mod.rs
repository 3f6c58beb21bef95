//! Marking: what a word refers to, how objects are scanned and who does the work.

mod claim;
pub(crate) mod deferred;
mod graph;
mod marker;
mod markers;
mod overlap;
mod scan;

pub(crate) use graph::Diversion;
pub(crate) use marker::{LONGEST_SCAN, Marker, NEIGHBOURS, QUEUE, STARVED, Task, read_word};
pub(crate) use markers::Markers;
pub use scan::MarkContext;
