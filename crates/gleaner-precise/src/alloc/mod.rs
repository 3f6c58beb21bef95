//! Handing out memory.
//!
//! Allocation has two levels. A thread, or a worker that copies objects in a pause, bumps a cursor through a private
//! [`Buffer`] and needs no lock. When the buffer is used up, its owner takes more from the heap's one [`Space`],
//! under a lock. All accounting happens there, against the [`Budget`] that the last pause set.
//!
//! A young buffer is cut from a young region. An old buffer is a *hole*: free space between the objects of an old
//! region. Holes are not swept into free lists. They are the runs of zeros in the valid bitmap, and a buffer finds
//! them as it goes. Filling them is preferred to evacuating their regions, because it costs no copy and no remembered
//! set.
//!
//! Allocation never collects. When the budget is spent it makes a pause due, and the pause comes at the next
//! safepoint. The *headroom* is the regions that are kept free for what threads allocate until then. Collecting
//! inside an allocation would need no headroom, but every allocation could then move objects.
//!
//! Invariant: once every buffer is retired, young space and each run of valid bits are *parsable*. That is, they hold
//! only whole objects and fillers, end to end, so that they can be walked from their start.

mod budget;
mod buffer;
mod exhaustion;
mod old;
mod pressure;
mod space;

pub(crate) use budget::Budget;
pub(crate) use buffer::{Buffer, Want, place_old};
pub(crate) use space::{Reservation, Space};
