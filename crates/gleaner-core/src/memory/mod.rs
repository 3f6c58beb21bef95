//! Addresses, sizes and side tables.

mod addr;
mod bitmap;
mod bytes;
mod table;

pub use addr::{Addr, Span};
pub use bitmap::{Bitmap, ones};
pub use bytes::Bytes;
pub use table::{Table, Zeroable};
