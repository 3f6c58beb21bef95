//! Addresses, sizes, side tables, and the memory that a heap gets from the system.

mod arena;
mod bitmap;
mod pressure;
mod reservation;
mod table;

pub use arena::{Arena, ArenaPlan, CHUNK, LARGEST_STEP, huge_page};
pub use bitmap::{Bitmap, ones};
pub use pressure::{Ceiling, Footprint, Pressure, Shortage, lowest_limit};
pub use reservation::CommitError;
pub use table::{Table, Zeroable};

pub use crate::os::{Limit, LimitKind};
pub use crate::units::{Addr, Bytes, Span};
