//! Addresses and sizes, as types that cannot be mixed up with each other or with plain numbers.
//!
//! The system calls in `os` take these, so they lie below it. Other crates get them from `memory`.

mod addr;
mod bytes;

pub use addr::{Addr, Span};
pub use bytes::Bytes;
