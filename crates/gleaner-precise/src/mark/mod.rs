//! Marking old objects beside the running program, from a snapshot taken when it starts.
//!
//! The starting pause makes every object old and greys the roots. From then on the barrier queues each
//! reference that it overwrites in an old object, so everything that was reachable at the start gets
//! marked; and whatever becomes old later is marked as it is placed. Young objects play no part.
//! A remark pause finishes what the barrier queued. Weak slots, finalizers and destructors are then decided,
//! in the same pause if they are few, and the dead are freed. Cleanup follow: clearing the spare
//! bitmap, and finding what refers to candidates.
//!
//! All of this work is done in short slices, by background threads or by mutators that outrun them.

mod cleanup;
mod cycle;
mod grey_set;
mod job;
mod references;

pub(crate) use cleanup::{CleanupTask, parts_of};
pub(crate) use cycle::{Cycle, Progress};
pub(crate) use grey_set::GreySet;
pub(crate) use job::{Marker, claim_owner};
