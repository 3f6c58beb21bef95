//! The concurrent work that is waiting, and doing a slice of it.
//!
//! A thread does a slice while it counts as running, and hands back what is unfinished before it parks.
//! So a pause finds all the work here, and the stage changes under nobody's feet.

use std::time::Instant;

use gleaner_core::fatal;
use gleaner_core::memory::{Addr, Bytes};
use gleaner_core::sync::{Arc, AtomicBool, AtomicUsize, Mutex, Ordering::Relaxed, Padded};
use gleaner_core::trace::{SerialTracer, Tracer, Worklist};

use super::job::prefetch_mark;
use super::{Chore, Marker};
use crate::Runtime;
use crate::region::{Attributes, Memory};
use crate::remember::{Candidates, Referrers};
use crate::task::Task;
use crate::weak::WeakJob;

/// The most grey objects that a slice takes at once.
const BATCH: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// The marks are clear, and any candidates are ready for mixed pauses.
    Idle,
    Marking,
    /// Nothing is grey, but mutators may hold more: it is time for a remark.
    Drained,
    Chores,
}

/// How a slice ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Progress {
    Worked,
    /// Other threads hold all the work that there is.
    Waiting,
    Finished,
}

struct Backlog<R: Runtime> {
    grey: Worklist<Task>,
    chores: Vec<Chore>,
    /// Slices in progress.
    active: usize,
    is_marking: bool,
    /// Whether the weak objects that were set aside have had their second look, which spares the remark
    /// all those whose keys turned out to be live.
    looked_again: bool,
    spare_tracers: Vec<Box<SerialTracer<Marker<R, false>>>>,
}

pub(crate) struct Cycle<R: Runtime> {
    memory: Arc<Memory>,
    pub(crate) marker: Marker<R, false>,
    pub(crate) candidates: Mutex<Candidates>,
    backlog: Mutex<Backlog<R>>,
    /// Bytes of work done in this stage. Relaxed: until a pause reads it, it only sets the pace.
    done: Padded<AtomicUsize>,
    /// Whether a thread found no work. Relaxed: it is a hint to end a slice and share.
    wanted: Padded<AtomicBool>,
}

impl<R: Runtime> Cycle<R> {
    pub(crate) fn new(memory: &Arc<Memory>) -> Self {
        let backlog = Backlog {
            grey: Worklist::new(),
            chores: Vec::new(),
            active: 0,
            is_marking: false,
            looked_again: false,
            spare_tracers: Vec::new(),
        };
        Self {
            memory: Arc::clone(memory),
            marker: Marker::new(memory),
            candidates: Mutex::default(),
            backlog: Mutex::new(backlog),
            done: Padded::default(),
            wanted: Padded::default(),
        }
    }

    pub(crate) fn stage(&self) -> Stage {
        let backlog = self.backlog.lock();
        let has_work = backlog.active > 0 || !backlog.grey.is_empty() || !backlog.chores.is_empty();
        match (backlog.is_marking, has_work) {
            (true, true) => Stage::Marking,
            (true, false) => Stage::Drained,
            (false, true) => Stage::Chores,
            (false, false) => Stage::Idle,
        }
    }

    pub(crate) fn done(&self) -> Bytes {
        Bytes::new(self.done.load(Relaxed))
    }

    pub(crate) fn add_done(&self, work: Bytes) {
        self.done.fetch_add(work.get(), Relaxed);
    }

    /// Only in a pause, with no chores left.
    pub(crate) fn start_marking(&self) {
        self.memory.set_marking(true);
        let mut backlog = self.backlog.lock();
        (backlog.is_marking, backlog.looked_again) = (true, false);
        self.done.store(0, Relaxed);
    }

    /// Drops what is grey, and queues `chores`. Only in a pause.
    pub(crate) fn end_marking(&self, chores: Vec<Chore>) {
        self.memory.set_marking(false);
        let mut backlog = self.backlog.lock();
        backlog.is_marking = false;
        backlog.grey.clear();
        self.marker.discoveries().take();
        backlog.chores.extend(chores);
        self.done.store(0, Relaxed);
    }

    /// Only in a pause.
    pub(crate) fn take_chores(&self) -> Vec<Chore> {
        std::mem::take(&mut self.backlog.lock().chores)
    }

    /// Greys the old, unmarked ones among the `objects` that the barrier saved, empties that, and
    /// returns how many they were.
    /// Sifting them here, many at a time, lets the cache misses on their marks overlap.
    #[inline(never)]
    pub(crate) fn add_saved(&self, objects: &mut Vec<Addr>) -> usize {
        let (memory, map, marks) = (&*self.memory, self.memory.map, &**self.memory.marks().words());
        objects.retain(|&object| map.at(object).has(Attributes::OLD | Attributes::LARGE));
        objects.iter().for_each(|&object| prefetch_mark(marks, map, object));
        let mut unmarked = 0;
        for index in 0..objects.len() {
            // No branch on the mark, which would be a guess that waits for the miss.
            let object = objects[index];
            objects[unmarked] = object;
            unmarked += (!marks[map.bit(object) / 64].load(Relaxed) >> (map.bit(object) % 64) & 1) as usize;
        }
        objects.truncate(unmarked);
        objects.retain(|&object| memory.is_old(object));
        let count = objects.len();
        if count > 0 {
            let grey = &mut self.backlog.lock().grey;
            objects.drain(..).for_each(|object| grey.push(Task::plain(object)));
        }
        count
    }

    /// Trades all that is grey for `tasks`. Only in a pause.
    pub(crate) fn swap_grey(&self, tasks: &mut Worklist<Task>) {
        std::mem::swap(&mut self.backlog.lock().grey, tasks);
    }

    /// Works until `deadline`, or until `interrupt`. The caller counts as running and holds no object.
    pub(crate) fn work(&self, deadline: Instant, mut interrupt: impl FnMut() -> bool) -> Progress {
        gleaner_core::faults::delay_point();
        let mut backlog = self.backlog.lock();
        if let Some(chore) = backlog.chores.pop() {
            backlog.active += 1;
            drop(backlog);
            fatal::abort_on_panic("concurrent work", || self.run_chore(chore));
            self.backlog.lock().active -= 1;
            return Progress::Worked;
        }
        if backlog.grey.is_empty() {
            // Here, and not in the remark, since unmapping a long list takes a while.
            if !backlog.is_marking {
                backlog.grey.release();
            }
            self.wanted.store(backlog.active > 0, Relaxed);
            return if backlog.active > 0 { Progress::Waiting } else { Progress::Finished };
        }
        backlog.active += 1;
        let mut tracer = backlog.spare_tracers.pop().unwrap_or_default();
        drop(backlog);
        fatal::abort_on_panic("marking", || {
            self.mark(&mut tracer, &mut || interrupt() || Instant::now() >= deadline)
        });
        let mut backlog = self.backlog.lock();
        backlog.active -= 1;
        backlog.spare_tracers.push(tracer);
        if backlog.active == 0
            && backlog.grey.is_empty()
            && !std::mem::replace(&mut backlog.looked_again, true)
        {
            self.marker.discoveries().requeue(&mut backlog.grey);
        }
        Progress::Worked
    }

    fn mark(&self, tracer: &mut SerialTracer<Marker<R, false>>, stop: &mut dyn FnMut() -> bool) {
        tracer.prepare(&self.marker);
        let mut stopped = false;
        while self.rebalance(tracer.leader().1, stopped) {
            // Some work is done whatever `stop` says, so that there is always progress.
            let mut rounds = 0;
            tracer.trace_until(&self.marker, &mut || {
                rounds += 1;
                stopped = rounds > 1 && stop();
                stopped || rounds > 4 && self.wanted.load(Relaxed)
            });
            stopped = stopped || stop();
        }
        tracer.release(&mut |worker, _| self.add_done(self.marker.finish(&worker)));
    }

    /// Hands all `tasks` back if `stopped`, half if they are many, or takes more if there are none.
    /// Says whether the caller now has any.
    fn rebalance(&self, tasks: &mut Worklist<Task>, stopped: bool) -> bool {
        let grey = &mut self.backlog.lock().grey;
        self.wanted.store(false, Relaxed);
        if stopped || !tasks.is_empty() {
            tasks.give_oldest(if stopped { usize::MAX } else { tasks.len() / 2 }, grey);
        } else {
            // Half, so that the next thread finds some too.
            let count = grey.len().div_ceil(2).min(BATCH);
            grey.as_slice()[grey.len() - count..].iter().for_each(|&task| tasks.push(task));
            (0..count).for_each(|_| _ = grey.pop());
        }
        !tasks.is_empty()
    }

    fn run_chore(&self, chore: Chore) {
        let (weight, mut found) = (chore.weight(&self.memory), Referrers::default());
        // SAFETY: our caller counts as running, and a pause that drops candidates takes the chores too.
        unsafe { chore.run::<R>(&self.memory, &mut found) };
        self.candidates.lock().file(&mut found);
        self.add_done(weight);
    }
}
