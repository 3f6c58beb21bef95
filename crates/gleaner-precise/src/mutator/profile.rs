//! Sampling a thread's allocations, and the moments at which it writes the heap profile.

use std::io;
use std::path::Path;

use gleaner_core::memory::{Addr, Bytes, Span};
use gleaner_core::observe::profile::{CallStack, Profiler, Reason};
use gleaner_core::{fatal, os};

use super::Mutator;
use crate::thread::Sampler;
use crate::{Object, Runtime, TypeInfo};

impl<R: Runtime> Mutator<R> {
    /// Writes the heap profile so far, for `gleaner report` or pprof. It appears whole or not at all. Objects count
    /// as alive as of the last collection that examined them, so collect first for exact figures.
    ///
    /// # Errors
    /// If the file cannot be written, or the heap has neither the option `profile` nor `sample-every`.
    pub fn write_profile(&mut self, file: impl AsRef<Path>) -> io::Result<()> {
        let observers = self.shared().observers.clone();
        self.blocking(|| Profiler::write_to(observers.profiler(), file.as_ref(), || ()))
    }

    /// Says whether this thread's samples wait for [`give_stack`](Self::give_stack), in place of taking a stack
    /// inside the allocation. It suits an interpreter whose frames are borrowed or in registers as it allocates.
    /// Each sample then makes [`should_yield`](Self::should_yield) true.
    pub fn defer_stacks(&self, on: bool) {
        self.with_local(|local| {
            if let Some(sampler) = &mut local.sampler {
                sampler.defers_stacks = on;
            }
        });
    }

    /// If samples are waiting for a stack, has `walk` add the script's frames for them. Call it just before each
    /// safepoint: a sample that is still waiting there gets an empty stack.
    #[inline]
    pub fn give_stack(&self, walk: impl FnOnce(&mut CallStack)) {
        let waiting = self.with_local(|local| Some(std::mem::take(&mut local.sampler.as_mut()?.waiting)));
        if let Some(waiting) = waiting.filter(|waiting| !waiting.is_empty()) {
            let mut stack = CallStack::default();
            walk(&mut stack);
            waiting
                .into_iter()
                .for_each(|(object, info, size)| self.record(object, info, size, || stack.clone()));
        }
    }

    pub(super) fn start_sampling(&self) {
        let sampler = self.shared().observers.profiler().map(|profiler| Sampler {
            countdowns: std::array::from_fn(|_| profiler.countdown()),
            defers_stacks: false,
            own_stack: None,
            waiting: Vec::new(),
        });
        self.with_local(|local| local.sampler = sampler);
    }

    /// Samples a new object. Its native stack begins at the caller of the function whose stack pointer is `own`.
    #[cold]
    #[inline(never)]
    pub(super) fn sample(&self, object: Object, info: &'static TypeInfo, size: Bytes, own: Addr) {
        let is_deferred = self.with_local(|local| {
            let Some(sampler) = local.sampler.as_mut().filter(|sampler| sampler.defers_stacks) else {
                return false;
            };
            sampler.waiting.push((object, info, size));
            true
        });
        if !is_deferred {
            self.record(object, info, size, || {
                let mut stack = CallStack::default();
                // The object has no header yet, so the heap could not be walked after unwinding.
                fatal::abort_on_panic("a walk of the stack", || {
                    self.heap.runtime().walk_stack(self.roots(), &mut stack)
                });
                stack.or_native(own, self.own_stack())
            });
        }
        if is_deferred || self.shared().observers.profiler().is_some_and(Profiler::is_due) {
            self.raise_flag();
        }
    }

    fn own_stack(&self) -> Span {
        let find = || os::own_stack().unwrap_or_default();
        self.with_local(|local| {
            local.sampler.as_mut().map_or_else(find, |it| *it.own_stack.get_or_insert_with(find))
        })
    }

    fn record(
        &self,
        object: Object,
        info: &'static TypeInfo,
        size: Bytes,
        stack: impl FnOnce() -> CallStack,
    ) {
        let heap = self.shared();
        heap.samples.add(object, || heap.observers.profiler()?.record(R::type_name(info), size, stack));
    }

    /// Writes the file of the `profile` option, if `reason` calls for it, while pauses go on.
    pub(super) fn save_profile(&mut self, reason: Reason) {
        let is_wanted = |profiler: &Profiler| reason != Reason::Interval || profiler.is_due();
        if self.shared().observers.profiler().is_some_and(is_wanted) {
            let observers = self.shared().observers.clone();
            self.blocking(|| {
                if let Some(profiler) = observers.profiler() {
                    profiler.save(reason, || ());
                }
            });
        }
    }
}
