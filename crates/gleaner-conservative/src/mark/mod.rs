//! Marking: what a word refers to, how objects are scanned, where the roots are and who does the work.

mod descriptor;
mod marker;
mod markers;
mod roots;
mod snapshot;
mod stacks;

pub(crate) use descriptor::{ArrayShape, CLIENT_PROCS, RESERVED_PROCS};
pub use descriptor::{Descriptor, MarkContext};
pub(crate) use marker::{Marker, Task};
pub(crate) use markers::Markers;
pub(crate) use roots::Roots;
