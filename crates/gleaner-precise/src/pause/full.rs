//! A full collection: marking everything, then compacting. Until marking is complete nothing has changed
//! but the marks, so it can be abandoned.

use gleaner_core::memory::Bytes;
use gleaner_core::observe::{Kind, Phase};

use super::Pause;
use crate::compact::{Outside, compact};
use crate::mark::Marker;
use crate::object::for_each_loose_slot;
use crate::{Object, Runtime};

impl<R: Runtime> Pause<'_, R> {
    pub(super) fn collect_fully(&mut self, abandon: Option<&mut dyn FnMut() -> bool>) {
        self.finish_cycle_now();
        self.charge(Phase::Reclaim);
        let regions = self.heap.space.lock().pool.all_regions();
        let live = self.mark_everything(abandon.unwrap_or(&mut || false));
        if live.is_some() {
            self.compact_marked();
        }
        self.clear_marks(&regions);
        self.report.kind = live.map_or(Kind::Abandoned, |live| {
            self.collector.policy.record_marking(live, None, live);
            self.settle(false);
            self.restart_quiet_timer();
            Kind::Full
        });
        self.charge(Phase::Reclaim);
    }

    /// Returns the live bytes, unless it was abandoned.
    fn mark_everything(&mut self, abandon: &mut dyn FnMut() -> bool) -> Option<Bytes> {
        let (job, tracer) = (&Marker::new(&self.heap.memory), &mut *self.collector.full_tracer);
        tracer.prepare(job);
        self.report.roots += self.roots.feed(tracer, job);
        self.report.phases.charge(Phase::Roots, &mut self.clock);
        let finished = !abandon() && tracer.trace_until(job, abandon);
        let mut live = Bytes::ZERO;
        tracer.release(&mut |worker, _| live += job.finish(&worker));
        self.charge(Phase::Mark);
        finished.then_some(live)
    }

    fn compact_marked(&mut self) {
        let (heap, memory) = (self.heap, &*self.heap.memory);
        let (mut queues, mut space) = (heap.queues.lock(), heap.space.lock());
        // Everything that lives will be old, so nothing needs remembering.
        std::mem::take(&mut queues.cards).into_iter().for_each(|card| drop(memory.cards.take(card)));
        let mut destructibles = std::mem::take(&mut queues.old_destructibles);
        destructibles.append(&mut queues.young_destructibles);
        // SAFETY: marking is complete, and nothing has been freed or moved yet.
        unsafe {
            queues.unlog_all();
            Self::queue_unmarked(heap, &mut destructibles);
        }

        let young_large = space.take_young().large;
        let large = young_large.iter().chain(&space.old_large.runs).map(|run| Object::at(run.start));
        let large: Vec<Object> = large.filter(|object| memory.is_marked(object.addr())).collect();
        let outside = Outside {
            roots: &mut |visit| {
                self.report.roots += self.roots.walk(|batch| for_each_loose_slot(batch, &mut *visit))
            },
            objects: &mut destructibles,
        };
        // SAFETY: all that it requires was done above.
        unsafe { compact::<R>(memory, &heap.crew, &space.pool.small_regions(), &large, outside) };
        queues.old_destructibles = destructibles;
        self.charge(Phase::Compact);

        memory.swap_bitmaps();
        // SAFETY: the valid objects are now exactly the live ones, and every card is clean.
        let regions = unsafe {
            space.settle_large(young_large);
            space.free_dead()
        };
        regions.into_iter().rev().for_each(|(region, live)| space.old.add(memory, region, live));
    }
}
