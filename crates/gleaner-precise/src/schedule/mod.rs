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

    /// Makes a pause due if the cycle is waiting for one or the program has gone quiet. Returns why one
    /// is due, for this or any other reason.
    pub(crate) fn request_overdue_pause(&self) -> Option<Cause> {
        let (stage, now) = (self.cycle.stage(), Instant::now());
        let has_candidates = !self.cycle.candidates.lock().is_empty();
        let mut space = self.space.lock();
        let is_quiet =
            now >= space.budget.quiet_at && self.stirred.load(Relaxed) && self.is_worth_shrinking(&space);
        let overdue = match stage {
            _ if self.held.load(Relaxed) => None,
            Stage::Drained => Some(Cause::Marking),
            Stage::Idle if has_candidates => {
                (now >= space.budget.since + MIXED_WAIT).then_some(Cause::Marking)
            }
            Stage::Idle if is_quiet => Some(Cause::Idle),
            _ => None,
        };
        space.budget.due = space.budget.due.or(overdue);
        space.budget.due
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
