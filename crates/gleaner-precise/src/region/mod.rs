//! The heap's address range, its regions and the side tables that describe them.
//!
//! The heap is one range of addresses, cut into regions of equal size. A byte for each region gives its
//! [`Attributes`], such as young or old, so one load classifies any address. Bitmaps and cards lie in side tables at
//! fixed offsets from an address, and [`Memory`] holds them all.
//!
//! The [`RegionPool`] hands out regions for small objects from the bottom of the range. The [`LargeArea`] packs large
//! objects from the top. Giving each large object whole regions would be simpler, but one of just over a region would
//! then waste nearly half of its space.
//!
//! The range is up to three times the heap's limit, and memory is mapped only as it is needed. So when objects that
//! cannot move leave free pages between them, those can go back to the system and fresh regions take their place.
//!
//! Invariant: only the attribute table can be read for every address in the range. The other tables can be read only
//! for regions that are in use.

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
