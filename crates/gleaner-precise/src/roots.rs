//! The roots of a stopped world.

use std::cell::Cell;
use std::time::{Duration, Instant};

use gleaner_core::observe::{RootKind, RootsByKind};
use gleaner_core::trace::{Batch, BatchStorage, Filter, Job, RootTimes, Tracer, buffer_roots};
use gleaner_core::world::Stopped;

use crate::alloc::Space;
use crate::mark::{GreySet, Marker};
use crate::object::{Edge, LooseSlot, for_each_loose_slot};
use crate::region::Attributes;
use crate::shared::Shared;
use crate::thread::Thread;
use crate::{AmbiguousRoots, Object, Runtime, Slots};

pub(crate) struct Roots<'a, R: Runtime> {
    heap: &'a Shared<R>,
    stopped: &'a Stopped<'a, Thread<R>>,
    /// The slots and ambiguous words that this pause has looked at.
    pub(crate) scanned: Cell<usize>,
    /// The time that it has spent copying what they refer to, which is no fixed cost.
    pub(crate) copy_time: Cell<Duration>,
}

impl<'a, R: Runtime> Roots<'a, R> {
    pub(crate) fn new(heap: &'a Shared<R>, stopped: &'a Stopped<'a, Thread<R>>) -> Self {
        Self { heap, stopped, scanned: Cell::default(), copy_time: Cell::default() }
    }

    /// Visits every root that can be updated. A slot is valid only during its visit.
    pub(crate) fn for_each(&self, mut visit: impl FnMut(LooseSlot)) -> RootsByKind {
        self.walk(Filter::default(), &mut visit, |visit, root| visit(root), |_| {})
    }

    /// Processes the roots that refer to condemned objects with `tracer`, and leaves the tasks that this
    /// makes. If those are all young, the runtime may leave out the roots that it knows to be old.
    pub(crate) fn feed<J: Job<Root = LooseSlot>>(
        &self,
        tracer: &mut dyn Tracer<J>,
        job: &J,
        is_young_only: bool,
    ) -> RootsByKind {
        let map = self.heap.memory.map;
        let filter = map.filter(Attributes::CONDEMNED | Attributes::YOUNG);
        let add = |(tracer, is_needed): &mut (&mut dyn Tracer<J>, bool), root| {
            // SAFETY: a root is valid until `finish` is called.
            if unsafe { Edge::Loose(root).target::<R>(map) }.is_some_and(|it| filter.admits(it.bits())) {
                tracer.add_root(root);
                *is_needed = true;
            }
        };
        let finish = |(tracer, is_needed): &mut (&mut dyn Tracer<J>, bool)| {
            if std::mem::take(is_needed) {
                let began = Instant::now();
                tracer.trace_roots_only(job);
                self.copy_time.set(self.copy_time.get() + began.elapsed());
            }
        };
        let costs = self.walk(
            if is_young_only { filter.young_only() } else { filter },
            &mut (tracer, false),
            add,
            finish,
        );
        self.scanned.set(self.scanned.get() + costs.total().slots);
        costs
    }

    /// Gives each root to `add`, but for some that `filter` does not admit, and calls `finish` before the
    /// slots so far become invalid.
    fn walk<T: ?Sized>(
        &self,
        filter: Filter,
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
        let storage = &mut BatchStorage::with_filter(filter);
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
        let words = &mut AmbiguousRoots::new::<R>(heap.memory.map, old, &mut hits);
        for thread in self.stopped.members() {
            // SAFETY: the world is stopped, so the thread is not using its data, and waits in a frame below
            // the stack that it published.
            unsafe {
                heap.runtime.trace_ambiguous_roots(thread.roots(), words);
                thread.local().stack.inspect(|stack| words.range(stack.start.as_ptr(), stack.end.as_ptr()));
            }
        }
        self.scanned.set(self.scanned.get() + words.scanned());
        // SAFETY: the caller's promise.
        let mut objects = unsafe { AmbiguousRoots::resolve(hits, &heap.memory, space, old) };
        objects.extend(heap.pins.objects(&heap.memory, old != Attributes::FREE));
        times.add(RootKind::Pinned, RootTimes::new(objects.len(), began.elapsed(), Duration::ZERO));
        objects
    }

    /// Greys every root for a marking, and returns the pinned objects.
    pub(crate) fn grey<const FULL: bool>(
        &self,
        tracer: &mut dyn Tracer<Marker<R, FULL>>,
        job: &Marker<R, FULL>,
        space: &mut Space,
        times: &mut RootsByKind,
    ) -> Vec<Object> {
        job.forget_grey();
        let mut pinned = self.pinned(space, Attributes::OLD | Attributes::LARGE, times);
        // In batches, so that the root worklist stays small.
        for batch in pinned.chunks_mut(1024) {
            batch.iter_mut().for_each(|object| tracer.add_root(LooseSlot::holding(object)));
            tracer.trace_roots_only(job);
        }
        let (map, mut state) = (self.heap.memory.map, (tracer, GreySet::default()));
        *times += self.walk(
            Filter::default(),
            &mut state,
            #[inline(always)]
            |(tracer, set), root| {
                // SAFETY: a root is valid until the next closure is called.
                if unsafe { Edge::Loose(root).target::<R>(map) }.is_some_and(|it| !set.try_add(map, it)) {
                    tracer.add_root(root);
                }
            },
            |(tracer, _)| tracer.trace_roots_only(job),
        );
        let (tracer, set) = state;
        job.grey_all(set, |task| tracer.leader().1.push(task));
        pinned
    }
}
