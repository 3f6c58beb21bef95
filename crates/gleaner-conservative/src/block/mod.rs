//! How the reservation is divided: size classes, the tables that describe blocks, and the free blocks.

mod class;
mod pool;
mod space;

use gleaner_core::memory::Bytes;

pub(crate) use class::{CLASSES, Class, LARGEST_CELL, LARGEST_TINY};
pub(crate) use pool::Pool;
pub use space::Object;
pub(crate) use space::{Block, LOOK_UP, SlabId, Space, Status};

/// Objects start at, and are a multiple of, this.
pub(crate) const GRANULE: Bytes = Bytes::new(16);
pub(crate) const BLOCK: Bytes = Bytes::kib(16);
/// Each block has room in the bitmaps for the most cells that it could hold.
pub(crate) const BITS_PER_BLOCK: usize = BLOCK.get() / GRANULE.get();
/// An object of this size gets fresh pages, and returns them when the program frees it.
pub(crate) const HUGE_OBJECT: Bytes = Bytes::mib(8);
