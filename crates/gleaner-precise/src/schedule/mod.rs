//! Carrying out `control`'s steps: leading pauses, and doing the work between them.
//!
//! Mutators and background threads use the same [`Scheduler`]. Each asks it what comes next, and then does a slice of
//! concurrent work or leads a pause. The background threads belong to a pool that all heaps share. They also touch
//! the memory that a growing heap is about to use, and give back what a shrinking one no longer needs.
//!
//! Invariant: a background thread never waits for a mutator. It leads a pause only if no mutator is running, and
//! otherwise raises their poll flags. If it waited for them to stop, a thread that never polls would hang it, and the
//! program could not safely wait for the pool, as it does before a `fork`.
//!
//! Nothing depends on there being a background thread. Without one, mutators do all the work at their safepoints.

mod background;

use std::ops::Deref;
use std::time::Instant;

pub(crate) use background::Background;
use gleaner_core::memory::Bytes;
use gleaner_core::observe::Kind;
use gleaner_core::sync::{Arc, Mutex, Ordering::Relaxed};
use gleaner_core::world::Stopped;

use crate::Runtime;
use crate::alloc::Space;
use crate::control::{self, Load, Step, Trigger};
use crate::mark::Progress;
use crate::pause::{Abandon, Announcement, Collector};
use crate::shared::Shared;
use crate::thread::ThreadState;

/// What a growing heap keeps resident beyond its use.
const TOUCH_AHEAD: Bytes = Bytes::mib(16);

/// A heap's shared state, with what collects it. The collector's lock comes before all of the state's.
pub(crate) struct Scheduler<R: Runtime> {
    pub(crate) heap: Shared<R>,
    pub(crate) collector: Mutex<Collector<R>>,
    pub(crate) background: Background,
}

impl<R: Runtime> Deref for Scheduler<R> {
    type Target = Shared<R>;

    #[inline(always)]
    fn deref(&self) -> &Shared<R> {
        &self.heap
    }
}

impl<R: Runtime> Scheduler<R> {
    /// What to do about `trigger`, as things stand.
    pub(crate) fn next(&self, trigger: Trigger) -> Step {
        control::next(&self.state(&self.space.lock()), trigger)
    }

    /// What to do now that time has passed. If that is a pause, it is made due for whichever thread can lead it.
    pub(crate) fn next_on_time(&self) -> Step {
        let mut space = self.space.lock();
        let step = control::next(&self.state(&space), Trigger::Time);
        if let Step::Pause(_, cause) = step {
            space.budget.due = Some(cause);
        }
        step
    }

    #[inline]
    pub(crate) fn load(&self, space: &Space) -> Load {
        Load {
            is_pause_due: space.budget.due.is_some(),
            has_paced_work: space.budget.pace.is_some(),
            is_worth_shrinking: self.is_worth_shrinking(space),
            is_attended: self.background.is_running(),
        }
    }

    /// Runs a pause, calls `inspect` and restarts the world.
    pub(crate) fn collect<T>(
        self: &Arc<Self>,
        stopped: Stopped<'_, ThreadState<R>>,
        announced: Announcement<'_>,
        abandon: Abandon<'_>,
        inspect: impl FnOnce(&mut Space) -> T,
    ) -> (Kind, T) {
        let inspect = |kind, space: &mut Space| {
            if kind == Kind::Full || space.has_kept_regions {
                self.memory.hash_epoch.fetch_add(1, Relaxed);
            }
            let has_new_work = kind != Kind::Young || self.memory.is_clearing();
            (has_new_work && self.state(space).has_concurrent_work(), inspect(space))
        };
        let (ended, (has_work, inspected)) = announced.run(self, &self.collector, stopped, abandon, inspect);
        // Before the listeners, which may take long.
        if self.background.was_interrupted() | has_work {
            self.background.wake(self);
        }
        (ended.announce(&self.observers), inspected)
    }

    /// Whether the heap is growing, and has used up half of what was made resident for it.
    pub(crate) fn wants_memory_touched(&self, space: &Space) -> bool {
        space.pool.resident() > TOUCH_AHEAD / 2
            && space.pool.next_to_touch(TOUCH_AHEAD / 2, touch_limit(space)).is_some()
    }

    /// Makes a little of the memory that the heap is growing into resident, so that neither a pause nor a
    /// mutator waits for the kernel to clear it. Says whether there was any. The caller may be parked.
    fn touch_ahead(&self) -> bool {
        let mut space = self.space.lock();
        let most = touch_limit(&space);
        let page = if space.budget.is_growing { space.pool.plan_to_touch(TOUCH_AHEAD, most) } else { None };
        space.budget.is_growing = page.is_some();
        drop(space);
        if let Some(page) = page {
            self.memory.touch(page);
        }
        page.is_some()
    }

    /// Does a slice of marking or cleanup, or gives memory back. The caller counts as running and holds no object.
    #[inline(never)]
    pub(crate) fn work_slice(&self, deadline: Instant, interrupt: impl FnMut() -> bool) -> Progress {
        if !self.driver().allows_work() {
            return Progress::Finished;
        }
        let progress = self.cycle.work(deadline, interrupt);
        if progress != Progress::Finished || self.memory.is_marking() {
            return progress;
        }
        let mut space = self.space.lock();
        space.budget.pace = None;
        if space.give_some_back() { Progress::Worked } else { Progress::Finished }
    }
}

fn touch_limit(space: &Space) -> Bytes {
    space.budget.allowance.capacity.size()
}
