//! Forking a process that has a heap.

use std::io;

use gleaner_core::{os, pool};

use super::Mutator;
use crate::Runtime;

impl<R: Runtime> Mutator<R> {
    /// Forks the process with the heap at rest, and returns the child's id, or 0 in the child.
    ///
    /// In the child this is the only mutator, the other threads' roots are gone, and the heap works as
    /// before, starting new threads when it needs them. Other heaps work there only if no other thread was
    /// using them. A heap's only mutator needs none of this, and may call the C library's `fork`.
    ///
    /// # Safety
    /// As for `fork(2)` in a program with threads: the child must not use anything, outside this heap,
    /// that another thread may have been changing.
    pub unsafe fn fork(&mut self) -> io::Result<u32> {
        let holds = self.own_holds();
        let child = self.away(|mutator| {
            let heap = mutator.shared();
            let mut stopped = std::iter::repeat_with(|| heap.world.stop(&mutator.thread))
                .flatten()
                .next()
                .expect("it never ends");
            let _hold = pool::hold_shared_pool();
            // Threads that are not running take only these locks, and none while it holds another.
            // SAFETY: our caller keeps the child from what other threads were changing outside the heap. The heap
            // itself is at rest, and the wrappers below hold its locks.
            let fork = || unsafe { os::fork() };
            let fork = || {
                let _space = heap.space.lock();
                fork()
            };
            let fork = || heap.gang.around_fork(fork);
            let fork = || heap.observers.around_fork(fork);
            let fork = || heap.pins.around_fork(fork);
            let fork = || heap.finalization.around_fork(fork);
            let child = heap.runtime.around_fork(|| stopped.around_fork(fork))?;
            if child == 0 {
                heap.destructors.forget_other_threads(holds);
                stopped.forget_all_but(&mutator.thread);
                heap.gather(&stopped, &mut heap.queues.lock(), &mut heap.space.lock());
            }
            Ok(child)
        });
        let heap = self.shared();
        let has_work = heap.state(&heap.space.lock()).has_concurrent_work();
        if has_work {
            heap.background.wake(heap);
        }
        self.poll_if_needed();
        child
    }
}
