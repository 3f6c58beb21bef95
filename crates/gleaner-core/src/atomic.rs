//! The atomic types: the standard library's, or under `--cfg loom` those that the model checker can follow.
//!
//! They are apart from `sync`, which re-exports them, because `os` needs atomics and `sync` needs the locks of `os`.

#[cfg(not(loom))]
pub use std::hint::spin_loop;
pub use std::sync::atomic::Ordering;
#[cfg(not(loom))]
pub use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64, AtomicUsize, fence};
#[cfg(not(loom))]
pub use std::thread::yield_now;

#[cfg(loom)]
pub use crate::model::{
    AtomicBool, AtomicU8, AtomicU32, AtomicU64, AtomicUsize, fence, spin_loop, yield_now,
};
