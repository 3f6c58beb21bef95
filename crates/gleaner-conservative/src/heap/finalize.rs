//! Running finalizers, on the program's threads and without a lock.

use std::hint::black_box;

use gleaner_core::os;
use gleaner_core::sync::Ordering::Relaxed;

use super::ConservativeHeap;
use crate::host::Notice;
use crate::lock;

impl ConservativeHeap {
    /// Whether [`run_finalizers`](Self::run_finalizers) may have anything to do.
    pub fn has_due_finalizers(&self) -> bool {
        self.collector.has_due_finalizers()
    }

    /// Runs the finalizers that are due, and counts them.
    ///
    /// One may leave by `longjmp`, so nothing here needs dropping or undoing while it runs.
    pub fn run_finalizers(&'static self) -> usize {
        os::on_clean_stack(|| self.run_each_finalizer())
    }

    fn run_each_finalizer(&'static self) -> usize {
        let mut count = 0;
        while self.has_due_finalizers() {
            // Once it is off the queue, only this thread's stack keeps the object alive.
            let thread = self.thread();
            let Some(finalizer) = self.lock().take_due_finalizer() else { break };
            let depth = thread.finalizing_depth.load(Relaxed);
            thread.finalizing_depth.store(depth + 1, Relaxed);
            thread.finalizing_frame.store(os::stack_pointer().bits(), Relaxed);
            thread.finalizing_since.store(self.collector.collections(), Relaxed);
            // SAFETY: whoever set the finalizer vouched for it.
            unsafe { (finalizer.proc)(finalizer.object.as_ptr(), finalizer.data.as_ptr()) };
            thread.finalizing_depth.store(depth, Relaxed);
            black_box(finalizer);
            count += 1;
        }
        count
    }

    /// Runs the finalizers that are due, or tells the host of them. Says whether any ran.
    #[inline]
    pub(crate) fn attend_to_finalizers(&'static self) -> bool {
        if !self.has_due_finalizers() || lock::COLLECTOR.is_held_here() {
            return false;
        }
        if !self.collector.host.tuning().finalize_on_demand {
            return self.may_run_finalizers_here() && self.run_finalizers() > 0;
        }
        if self.lock().announce_finalizers() {
            self.collector.host.notice(Notice::FinalizersDue);
        }
        false
    }

    /// A finalizer that allocates may come here again, and such nesting needs a bound. But we cannot just forbid it,
    /// because a finalizer that left by `longjmp` seems to be running for ever. So each deeper level is allowed after
    /// twice as many collections as the last.
    fn may_run_finalizers_here(&'static self) -> bool {
        let thread = self.thread();
        if os::stack_pointer().bits() > thread.finalizing_frame.load(Relaxed) {
            thread.finalizing_depth.store(0, Relaxed);
        }
        let waited = self.collector.collections() - thread.finalizing_since.load(Relaxed);
        let depth = thread.finalizing_depth.load(Relaxed);
        depth == 0 || waited >> depth.min(32) > 0
    }
}
