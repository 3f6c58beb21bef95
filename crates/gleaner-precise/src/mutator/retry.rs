//! Running code that allocates an unknown amount, with collections only between attempts.

use gleaner_core::observe::Cause;

use super::Mutator;
use crate::control::Order;
use crate::{Full, OutOfMemory, Runtime};

impl<R: Runtime> Mutator<R> {
    /// Runs `attempt` and, if it finds the heap full, makes room and runs it again: three times at most,
    /// the last after a full collection. Nothing is collected if the first attempt succeeds.
    #[inline]
    pub fn retry<T>(&mut self, mut attempt: impl FnMut(&Self) -> Result<T, Full>) -> Result<T, OutOfMemory> {
        attempt(self).or_else(|full| self.collect_and_retry(full, &mut attempt))
    }

    #[cold]
    #[inline(never)]
    fn collect_and_retry<T>(
        &mut self,
        mut full: Full,
        attempt: &mut dyn FnMut(&Self) -> Result<T, Full>,
    ) -> Result<T, OutOfMemory> {
        let refusal = self.reserve(full.requested()).err();
        let mut after_full_collection = refusal.filter(|it| it.live.is_some() || it.is_memory_limit);
        // Even with no room for the headroom there may be room for this, and it may be what frees the rest.
        while !full.is_too_large() {
            full = match attempt(self) {
                Ok(value) => return Ok(value),
                Err(full) => full,
            };
            if full.is_too_large() {
                break;
            }
            if let Some(error) = after_full_collection {
                let limit =
                    self.heap.memory_limit().filter(|&limit| self.memory_used() + full.requested() > limit);
                if limit.is_some() {
                    // The attempt has filled the headroom with garbage, and the caller needs room to report the error.
                    _ = self.safepoint();
                }
                return Err(match limit {
                    Some(limit) => OutOfMemory::over_memory_limit(Full { limit, ..full }, error.live),
                    None => OutOfMemory { request: full, is_memory_limit: false, ..error },
                });
            }
            while after_full_collection.is_none() {
                let outcome = self.try_pause(Order::Full, Cause::Limit, &mut || false, |_, space| {
                    space.out_of_memory(full)
                });
                after_full_collection = outcome.map(|(_, error)| error);
            }
            // This keeps other threads from the room. If it fails, the last attempt will say so.
            let _ = self.reserve(full.requested());
            self.poll_if_needed();
        }
        Err(full.into())
    }
}
