//! Making room when the heap has none: collecting or growing.

use gleaner_core::memory::Bytes;
use gleaner_core::observe::{Cause, Occasion};
use gleaner_core::os;

use super::Heap;
use crate::cells::{Cache, Slabs};
use crate::collector::Locked;
use crate::host::Notice;

/// Takes something from the slabs for the calling thread's cache, if the capacity allows.
type Attempt<'a, T> = &'a mut dyn FnMut(&Slabs<'_>, &'static Cache) -> Option<T>;

impl Heap {
    /// Tries `attempt`, which needs `size` bytes of blocks, until it succeeds or nothing is left to try.
    pub(super) fn obtain<T>(&'static self, size: Bytes, attempt: Attempt<'_, T>) -> Option<T> {
        let _errno = os::SavedErrno::new();
        // Finalizers run first: afterwards they could use up what we got.
        self.attend_to_finalizers();
        let cache = &self.thread().cache;
        let slabs = self.cells.slabs();
        if let Some(result) = (!slabs.is_pressure_stale(size)).then(|| attempt(&slabs, cache)).flatten() {
            return Some(result);
        }
        drop(slabs);
        let mut try_once = || {
            let collector = self.lock();
            let result = os::with_default_floats(|| self.make_room(&collector, size, attempt));
            collector.announce_size();
            result
        };
        // What was waiting for its finalizer can be reclaimed once that has run.
        let result = try_once().or_else(|| self.attend_to_finalizers().then(try_once)?);
        if result.is_none() {
            self.collector.snapshot_on(Occasion::OutOfMemory);
            let (_collector, _uncancelled) = (self.lock(), os::NoCancellation::new());
            let shortage = self.cells.slabs().sizing().shortage();
            self.collector.host.notice(Notice::Exhausted(self.usage().capacity, shortage));
        }
        result
    }

    fn make_room<T>(&'static self, collector: &Locked, size: Bytes, attempt: Attempt<'_, T>) -> Option<T> {
        let (host, cache) = (self.collector.host, &self.thread().cache);
        if self.cells.slabs().is_pressure_stale(size) {
            self.cells.slabs().measure_pressure();
        }
        // Another thread may have made room while this one waited for the lock.
        if let Some(result) = attempt(&self.cells.slabs(), cache) {
            return Some(result);
        }
        // A program that holds the lock relies on there being no collection.
        let may_collect = !collector.guard().is_nested();
        let usage = self.usage();
        let allocated = usage.allocated.saturating_sub(usage.freed);
        let is_worth_it = self.cells.slabs().sizing().is_worth_collecting(allocated, &host.tuning());
        if may_collect && is_worth_it {
            collector.collect(Cause::Allocation, &mut || host.should_abandon());
        }
        // From here on no other thread can take the room that this one makes.
        let slabs = self.cells.slabs();
        let mut attempt_or_grow = || {
            attempt(&slabs, cache).or_else(|| {
                slabs.resize(|sizing, in_slabs| sizing.grow_to(in_slabs + size));
                attempt(&slabs, cache)
            })
        };
        attempt_or_grow().or_else(|| {
            let has_collected = may_collect && collector.collect(Cause::Limit, &mut || false);
            let is_squeezed = slabs.sizing().shortage().is_some();
            if is_squeezed {
                // What finalizers have freed counts against the limit until `malloc` gives it up.
                os::trim_malloc();
                slabs.measure_pressure();
            }
            (has_collected || is_squeezed).then(attempt_or_grow)?
        })
    }
}
