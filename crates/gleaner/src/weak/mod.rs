//! References that do not keep their targets alive, and objects that are handed back when they die.

mod cell;
mod finalization;
mod index;
mod tables;

pub use cell::{Ephemeron, Weak};
pub use finalization::FinalizationQueue;
pub use tables::{InternTable, WeakMap};
