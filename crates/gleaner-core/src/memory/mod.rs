//! Addresses, sizes, side tables, and the memory that a heap gets from the system.

mod addr;
mod arena;
mod bitmap;
mod bytes;
mod pressure;
mod reservation;
mod table;

pub use addr::{Addr, Span};
pub use arena::{Arena, ArenaPlan, CHUNK, LARGEST_STEP, huge_page};
pub use bitmap::{Bitmap, ones};
pub use bytes::Bytes;
pub use pressure::{Ceiling, Footprint, Limit, LimitKind, Pressure, Shortage, lowest_limit};
pub use reservation::CommitError;
pub use table::{Table, Zeroable};
