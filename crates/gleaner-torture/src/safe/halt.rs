//! Running out of room.

use gleaner::{Full, OutOfMemory};

/// Why an operation did not finish. The shadow graph matches whatever part of it was done.
#[derive(Debug)]
pub enum Halt {
    /// There is no room without a collection.
    Full,
    /// There is no room even after one.
    OutOfMemory(OutOfMemory),
}

impl From<Full> for Halt {
    fn from(_: Full) -> Self {
        Self::Full
    }
}

impl From<OutOfMemory> for Halt {
    fn from(error: OutOfMemory) -> Self {
        Self::OutOfMemory(error)
    }
}
