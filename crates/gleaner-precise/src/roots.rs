//! The roots of a stopped world.

use std::time::{Duration, Instant};

use gleaner_core::observe::{RootKind, RootsByKind};
use gleaner_core::trace::{Batch, BatchStorage, Job, RootTimes, Tracer, buffer_roots};
use gleaner_core::world::Stopped;

use crate::alloc::Space;
use crate::object::{LooseSlot, for_each_loose_slot};
use crate::region::Attributes;
use crate::shared::Shared;
use crate::thread::Thread;
use crate::{AmbiguousRoots, Object, Runtime, Slots};

pub(crate) struct Roots<'a, R: Runtime> {
    heap: &'a Shared<R>,
    stopped: &'a Stopped<'a, Thread<R>>,
}

impl<'a, R: Runtime> Roots<'a, R> {
    pub(crate) fn new(heap: &'a Shared<R>, stopped: &'a Stopped<'a, Thread<R>>) -> Self {
        Self { heap, stopped }
    }

    /// Visits every root that can be updated. A slot is valid only during its visit.
    pub(crate) fn for_each(&self, mut visit: impl FnMut(LooseSlot)) -> RootsByKind {
        self.walk(&mut visit, |visit, root| visit(root), |_| {})
    }

    /// Processes those roots with `tracer`, and leaves the tasks that this makes.
    pub(crate) fn feed<J: Job<Root = LooseSlot>>(&self, tracer: &mut dyn Tracer<J>, job: &J) -> RootsByKind {
        self.walk(tracer, |tracer, root| tracer.add_root(root), |tracer| tracer.trace_roots_only(job))
    }

    /// Gives each root to `add`, and calls `finish` before the slots so far become invalid.
    fn walk<T: ?Sized>(
        &self,
        state: &mut T,
        add: impl Fn(&mut T, LooseSlot),
        finish: impl Fn(&mut T),
    ) -> RootsByKind {
        let (mut costs, runtime) = (RootsByKind::default(), &self.heap.runtime);
        self.heap.finalization.for_each_ready(|ready| {
            let began = Instant::now();
            ready.iter_mut().for_each(|object| add(state, LooseSlot::holding(object)));
            finish(state);
            costs.add(RootKind::Finalizers, RootTimes::new(ready.len(), Duration::ZERO, began.elapsed()));
        });
        let storage = &mut BatchStorage::default();
        let mut process = |batch: Batch<'_>| {
            for_each_loose_slot(batch, |root| add(state, root));
            finish(state);
        };
        let of_threads = |slots: &mut Slots<'_>| {
            for thread in self.stopped.members() {
                // SAFETY: the world is stopped, so the thread is not using its roots.
                runtime.trace_thread_roots(unsafe { thread.roots() }, slots);
                slots.flush();
            }
        };
        costs.add(RootKind::Threads, buffer_roots(storage, of_threads, &mut process));
        costs.add(
            RootKind::Globals,
            buffer_roots(storage, |slots| runtime.trace_global_roots(slots), process),
        );
        costs
    }

    /// The objects that are pinned or that an ambiguous word points into: the young ones, and old ones in
    /// regions with any of `old`. One may be listed twice. Nothing may be forwarded, and no buffer open.
    pub(crate) fn pinned(&self, space: &mut Space, old: Attributes, times: &mut RootsByKind) -> Vec<Object> {
        let (heap, began, mut hits) = (self.heap, Instant::now(), Vec::new());
        let words = &mut AmbiguousRoots::new::<R>(heap.memory.map, &mut hits);
        for thread in self.stopped.members() {
            // SAFETY: the world is stopped, so the thread is not using its data, and waits in a frame below
            // the stack that it published.
            unsafe {
                heap.runtime.trace_ambiguous_roots(thread.roots(), words);
                thread.local().stack.inspect(|stack| words.range(stack.start.as_ptr(), stack.end.as_ptr()));
            }
        }
        // SAFETY: the caller's promise.
        let mut objects = unsafe { AmbiguousRoots::resolve(hits, &heap.memory, space, old) };
        objects.extend(heap.pins.objects(&heap.memory, old != Attributes::FREE));
        times.add(RootKind::Pinned, RootTimes::new(objects.len(), began.elapsed(), Duration::ZERO));
        objects
    }

    /// Greys every root for a marking, and returns the pinned objects.
    pub(crate) fn grey<J: Job<Root = LooseSlot>>(
        &self,
        tracer: &mut dyn Tracer<J>,
        job: &J,
        space: &mut Space,
        times: &mut RootsByKind,
    ) -> Vec<Object> {
        let mut pinned = self.pinned(space, Attributes::OLD | Attributes::LARGE, times);
        pinned.iter_mut().for_each(|object| tracer.add_root(LooseSlot::holding(object)));
        tracer.trace_roots_only(job);
        *times += self.feed(tracer, job);
        pinned
    }
}
