//! What the heap wants done between pauses, for whichever thread has time to do it.

mod background;

use std::time::{Duration, Instant};

pub(crate) use background::Background;
use gleaner_core::memory::Bytes;
use gleaner_core::observe::Cause;
use gleaner_core::sync::Ordering::Relaxed;

use crate::Runtime;
use crate::alloc::Space;
use crate::heap::Shared;
use crate::mark::{Progress, Stage};

#[cfg(target_os = "linux")]
gleaner_core::step_aside_for_namespaces!();

/// A heap below this has nothing worth giving back, so it is never collected for being quiet.
const WORTH_SHRINKING: Bytes = Bytes::mib(24);
/// What one slice gives back to the system. Allocation waits meanwhile.
const TRIM_STEP: Bytes = Bytes::mib(4);
/// What a growing heap keeps resident beyond its use.
const TOUCH_AHEAD: Bytes = Bytes::mib(16);
/// How long candidates wait for the program to pause by itself.
const MIXED_WAIT: Duration = Duration::from_millis(15);

impl<R: Runtime> Shared<R> {
    pub(crate) fn is_worth_shrinking(&self, space: &Space) -> bool {
        space.pool.resident() + self.external.get() > WORTH_SHRINKING
    }

    /// Whether the heap is growing, and has used up half of what was made resident for it.
    pub(crate) fn wants_memory_touched(&self, space: &Space) -> bool {
        space.pool.resident() > TOUCH_AHEAD / 2
            && space.pool.next_to_touch(TOUCH_AHEAD / 2, touch_limit(space)).is_some()
    }

    /// Makes a little of the memory that the heap is growing into resident, so that neither a pause nor a
    /// mutator waits for the kernel to clear it. Says whether there was any. The caller may be parked.
    pub(crate) fn touch_ahead(&self) -> bool {
        let mut space = self.space.lock();
        let most = touch_limit(&space);
        let page = if space.budget.is_growing { space.pool.plan_to_touch(TOUCH_AHEAD, most) } else { None };
        space.budget.is_growing = page.is_some();
        drop(space);
        page.inspect(|&page| self.memory.touch(page)).is_some()
    }

    /// Whether [`work_slice`](Self::work_slice) has anything to do.
    pub(crate) fn has_concurrent_work(&self) -> bool {
        !self.held.load(Relaxed)
            && (self.cycle.stage() != Stage::Idle || excess(&self.space.lock()) > Bytes::ZERO)
    }

    /// Marks, does a chore or gives memory back. The caller counts as running and holds no object.
    pub(crate) fn work_slice(&self, deadline: Instant, interrupt: impl FnMut() -> bool) -> Progress {
        if self.held.load(Relaxed) {
            return Progress::Finished;
        }
        let progress = self.cycle.work(deadline, interrupt);
        if progress != Progress::Finished || self.memory.is_marking() {
            return progress;
        }
        let mut space = self.space.lock();
        space.budget.pace = None;
        match excess(&space) {
            Bytes::ZERO => Progress::Finished,
            excess => {
                space.pool.trim(excess.min(TRIM_STEP));
                Progress::Worked
            }
        }
    }

    /// When a pause falls due although nothing is allocated, and why: the cycle is waiting for one, or the
    /// program has gone quiet.
    fn overdue_pause(&self) -> Option<(Instant, Cause)> {
        let (stage, has_candidates) = (self.cycle.stage(), !self.cycle.candidates.lock().is_empty());
        let space = self.space.lock();
        match stage {
            _ if self.held.load(Relaxed) => None,
            Stage::Drained => Some((space.budget.since, Cause::Marking)),
            Stage::Idle if has_candidates => Some((space.budget.since + MIXED_WAIT, Cause::Marking)),
            Stage::Idle if self.stirred.load(Relaxed) && self.is_worth_shrinking(&space) => {
                Some((space.budget.quiet_at(), Cause::Idle))
            }
            _ => None,
        }
    }

    /// When a thread that has found no work should look again, if ever.
    pub(crate) fn next_overdue_pause(&self) -> Option<Instant> {
        let soon = || self.has_concurrent_work().then(|| Instant::now() + MIXED_WAIT);
        self.overdue_pause().map(|(time, _)| time).or_else(soon)
    }

    /// Makes a pause due if one is overdue. Returns why one is due, for this or any other reason.
    pub(crate) fn request_overdue_pause(&self) -> Option<Cause> {
        let overdue = self.overdue_pause().filter(|&(time, _)| Instant::now() >= time);
        let budget = &mut self.space.lock().budget;
        budget.due = budget.due.or(overdue.map(|(_, cause)| cause));
        budget.due
    }
}

fn touch_limit(space: &Space) -> Bytes {
    space.budget.allowance.capacity.size()
}

/// The free memory that is resident beyond the target, if it is enough to bother with.
fn excess(space: &Space) -> Bytes {
    // Eden comes and goes, and would only be faulted in again.
    let needed = space.pool.used() + space.budget.allowance.bytes.min(Bytes::mib(8));
    let excess = space.pool.resident().saturating_sub(space.budget.resident_target.max(needed));
    if excess > TRIM_STEP { excess } else { Bytes::ZERO }
}
