//! The memory that a heap gets from the system, and the types that describe it.
//!
//! An [`Arena`] is a heap's range of addresses. A [`Table`] or a [`Bitmap`] is a *side table*, which holds facts about
//! addresses outside the objects themselves. [`Pressure`] says how far the process's limits let a heap grow.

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
