//! The heap's address range, its regions and the side tables that describe them.

mod cards;
mod geometry;
mod large;
mod lease;
mod map;
mod memory;
mod pool;

pub(crate) use geometry::Geometry;
pub(crate) use large::LargeArea;
pub(crate) use lease::{Lease, LeaseTable};
pub(crate) use map::{Attributes, RegionId, RegionMap};
pub(crate) use memory::Memory;
pub(crate) use pool::{RegionPool, pages_within};
