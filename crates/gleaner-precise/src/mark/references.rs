//! Deciding weak slots, finalizers and destructors beside the program.
//!
//! A remark pause ends the marking of what the program can reach. What is left to do grows with the number of
//! weak objects, finalizers and destructors, so it is cut into steps of one segment. The remark does as many as
//! it has time for, which in most heaps is all. The rest are concurrent work, and a later pause frees the dead.
//!
//! In between the heap is *clearing*. The program cannot notice the difference:
//!
//! - Reading a weak slot whose target is old and unmarked gives zero, whether or not the slot has been cleared.
//! - Nothing that is marked from now on is reachable: it belongs to dead objects with finalizers, which the
//!   program gets only at the end. So the barrier has nothing to save, and a mark never changes an answer,
//!   since every slot that the program could read is cleared before the first such mark is set.
//! - Dead objects stay intact until the end.
//!
//! The alternative, to let a read bring its target back until the slot is cleared, would let two weak references
//! to one object disagree.

use gleaner_core::memory::Bytes;
use gleaner_core::trace::Worklist;

use super::Marker;
use crate::Runtime;
use crate::destructor::DeadObjects;
use crate::region::Memory;
use crate::remember::Watched;
use crate::segments::Segments;
use crate::task::Task;
use crate::weak::{QueueList, Registration, WeakJob, take_dead};

/// They come in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    /// Marking what the program can reach, with what waits in queues and the values of ephemerons.
    #[default]
    Mark,
    Clear,
    FindFinalizable,
    /// Marking the dead objects with finalizers, and what they refer to.
    Resurrect,
    /// Clearing the weak slots that this found.
    ClearResurrected,
    Deliver,
    FindDestructible,
    Done,
}

#[derive(Default)]
pub(super) struct References {
    phase: Phase,
    undecided: Watched,
    live: Watched,
    dead: Watched,
    resurrected: Segments<Registration>,
    to_destroy: DeadObjects,
}

impl References {
    /// Starts clearing. `old` is every old object that is watched, and `spare` is the memory that the process can
    /// still take.
    pub(super) fn start_clearing(&mut self, old: Watched, spare: Bytes) {
        debug_assert_eq!(self.phase, Phase::Mark);
        (self.phase, self.undecided, self.to_destroy) = (Phase::Clear, old, DeadObjects::within(spare));
    }

    /// Does a little, which may add `tasks`. Returns false if nothing is left to do without a pause.
    ///
    /// # Safety
    /// Nothing may be grey, and no other thread may be marking.
    pub(super) unsafe fn step<R: Runtime>(
        &mut self,
        memory: &Memory,
        job: &Marker<R, false>,
        queues: &QueueList,
        tasks: &mut Worklist<Task>,
    ) -> bool {
        // SAFETY: no other thread is marking.
        let follow_ephemerons = |tasks| unsafe { job.discoveries().follow_ephemerons(job, tasks) };
        let (has_worked, next) = match self.phase {
            Phase::Mark => return queues.mark_some(memory, tasks) || follow_ephemerons(tasks),
            Phase::Clear => (job.discoveries().clear_some(tasks), Phase::FindFinalizable),
            Phase::FindFinalizable => (self.find_finalizable(job), Phase::Resurrect),
            Phase::Resurrect => (self.resurrect(tasks) || follow_ephemerons(tasks), Phase::ClearResurrected),
            Phase::ClearResurrected => (job.discoveries().clear_some(tasks), Phase::Deliver),
            Phase::Deliver => (self.deliver(memory, queues), Phase::FindDestructible),
            Phase::FindDestructible => (self.find_destructible(memory), Phase::Done),
            Phase::Done => return false,
        };
        if !has_worked {
            self.phase = next;
        }
        true
    }

    fn find_finalizable<R: Runtime>(&mut self, job: &Marker<R, false>) -> bool {
        let Some(mut segment) = self.undecided.finalizable.take_segment() else { return false };
        self.dead.finalizable.append(&mut take_dead(job, &mut segment));
        self.live.finalizable.append(&mut segment);
        true
    }

    fn resurrect(&mut self, tasks: &mut Worklist<Task>) -> bool {
        let Some(mut segment) = self.dead.finalizable.take_segment() else { return false };
        segment.iter().for_each(|each| tasks.push(Task::plain(each.object.addr())));
        self.resurrected.append(&mut segment);
        true
    }

    fn deliver(&mut self, memory: &Memory, queues: &QueueList) -> bool {
        let Some(segment) = self.resurrected.take_segment() else { return false };
        queues.deliver_later(memory, segment);
        true
    }

    fn find_destructible(&mut self, memory: &Memory) -> bool {
        let Some(mut segment) = self.undecided.destructibles.take_segment() else { return false };
        let mut dead = segment.extract(|object| !memory.is_marked(object.addr()));
        // SAFETY: marking is complete, so they are dead, and intact until the cycle ends. Each is listed once.
        unsafe { self.to_destroy.add_all(memory, &dead) };
        self.dead.destructibles.append(&mut dead);
        self.live.destructibles.append(&mut segment);
        true
    }

    /// The memory in the lists of watched objects that are being decided.
    pub(super) fn watched_size(&self) -> Bytes {
        self.undecided.size() + self.live.size() + self.dead.size() + self.resurrected.size()
    }

    /// Whether stopping now would leave the program with answers that are not final.
    pub(super) fn is_committed(&self) -> bool {
        (Phase::Clear..Phase::FindDestructible).contains(&self.phase)
    }

    /// The watched objects that live on, and the dead ones whose destructors are due.
    pub(super) fn finish(self) -> (Watched, DeadObjects) {
        debug_assert_eq!(self.phase, Phase::Done);
        (self.live, self.to_destroy)
    }

    /// Every object that is still watched, for a cycle that is given up and frees nothing.
    pub(super) fn abandon(mut self) -> Watched {
        self.live.append(&mut self.undecided);
        self.live.append(&mut self.dead);
        self.live
    }
}
