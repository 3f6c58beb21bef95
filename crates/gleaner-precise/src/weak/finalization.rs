//! Queues that hand dead objects back to the program.
//!
//! What waits in a queue is a root, but a long queue must not make every pause long. So an old object that is
//! waiting is *settled*: its region is never a candidate, no pause but a full collection looks at it, and
//! marking finds it beside the program.

use std::collections::HashSet;
use std::fmt;
use std::sync::Weak;

use gleaner_core::sync::{Arc, Mutex};
use gleaner_core::trace::{Tracer, Worklist};

use super::WeakJob;
use crate::Object;
use crate::region::{Attributes, Memory, RegionId};
use crate::scan::RawSlot;
use crate::segments::Segments;
use crate::task::Task;

#[derive(Default)]
struct Waiting {
    /// Settled, and yet to be found by the marking that is under way.
    unmarked: Segments<Object>,
    settled: Segments<Object>,
    /// Not settled: the next pause may move them.
    recent: Segments<Object>,
    /// Found dead by the marking that is under way, whose end lets the program see all of them at once.
    arriving: Segments<Object>,
    /// The length of the first three together.
    count: usize,
}

type Ready = Mutex<Waiting>;

/// Where registered objects arrive, alive again, once nothing else refers to them.
///
/// Weak slots that referred to them have been cleared by then. Clones are handles to the same queue; when
/// the last goes, its registrations and the objects waiting in it are forgotten.
#[derive(Clone)]
pub struct FinalizationQueue {
    ready: Arc<Ready>,
    list: Arc<QueueList>,
}

impl FinalizationQueue {
    /// The number of objects that are waiting.
    pub fn len(&self) -> usize {
        self.ready.lock().count
    }

    /// Whether no object is waiting.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(crate) fn is_in(&self, list: &Arc<QueueList>) -> bool {
        Arc::ptr_eq(&self.list, list)
    }

    /// Marking may not have found the object yet, so the caller must tell it.
    pub(crate) fn pop(&self) -> Option<Object> {
        let Waiting { unmarked, settled, recent, count, .. } = &mut *self.ready.lock();
        let object = unmarked.pop().or_else(|| settled.pop()).or_else(|| recent.pop())?;
        *count -= 1;
        Some(object)
    }

    pub(crate) fn register(&self, object: Object) -> Registration {
        Registration { object, queue: Arc::downgrade(&self.ready) }
    }
}

impl fmt::Debug for FinalizationQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FinalizationQueue").field("len", &self.len()).finish_non_exhaustive()
    }
}

/// The queues of one heap. Lock order: this, then a queue.
#[derive(Default)]
pub(crate) struct QueueList(Mutex<Listed>);

#[derive(Default)]
struct Listed {
    queues: Vec<Weak<Ready>>,
    /// Those that may have unmarked objects.
    unmarked: Vec<Weak<Ready>>,
    regions: SettledRegions,
}

/// The regions that have held a settled object since marking last started.
#[derive(Default)]
struct SettledRegions {
    all: HashSet<RegionId>,
    last: Option<RegionId>,
}

impl SettledRegions {
    fn add(&mut self, memory: &Memory, object: Object) {
        let region = memory.map.region_of(object.addr());
        if self.last.replace(region) != Some(region) {
            self.all.insert(region);
        }
    }
}

impl Listed {
    fn for_each(&mut self, mut visit: impl FnMut(&mut Waiting, &mut SettledRegions)) {
        let regions = &mut self.regions;
        self.queues.retain(|queue| {
            let Some(ready) = queue.upgrade() else { return false };
            visit(&mut ready.lock(), regions);
            true
        });
    }
}

impl QueueList {
    pub(crate) fn add(self: &Arc<Self>) -> FinalizationQueue {
        let ready = Arc::default();
        self.0.lock().queues.push(Arc::downgrade(&ready));
        FinalizationQueue { ready, list: Arc::clone(self) }
    }

    /// Gives `process` the waiting objects that are not settled, some at a time.
    pub(crate) fn for_each_ready(&self, mut process: impl FnMut(&mut [Object])) {
        self.0.lock().for_each(|waiting, _| waiting.recent.slices_mut().for_each(&mut process));
    }

    /// Visits the settled objects, and those that are about to arrive.
    pub(crate) fn for_each_settled(&self, mut visit: impl FnMut(Object)) {
        self.0.lock().for_each(|Waiting { unmarked, settled, arriving, .. }, _| {
            unmarked.iter().chain(settled.iter()).chain(arriving.iter()).copied().for_each(&mut visit);
        });
    }

    /// Whether a settled object may lie in `region`, which therefore must not become a candidate.
    pub(crate) fn has_settled_in(&self, region: RegionId) -> bool {
        self.0.lock().regions.all.contains(&region)
    }

    /// Settles the waiting objects that are old and in no candidate. Only at the end of a pause.
    pub(crate) fn settle(&self, memory: &Memory) {
        self.0.lock().for_each(|waiting, regions| {
            let stays = |object: &Object| {
                memory.is_old(object.addr()) && !memory.map.at(object.addr()).has(Attributes::CANDIDATE)
            };
            let mut settled = waiting.recent.extract(stays);
            settled.iter().for_each(|&object| regions.add(memory, object));
            waiting.settled.append(&mut settled);
        });
    }

    /// Makes every waiting object a root again, for a full collection, which may move anything.
    pub(crate) fn unsettle(&self) {
        self.0.lock().for_each(|Waiting { unmarked, settled, recent, .. }, _| {
            unmarked.append(settled);
            unmarked.append(recent);
            std::mem::swap(unmarked, recent);
        });
    }

    /// Leaves the settled objects for [`mark_some`](Self::mark_some). Only in the pause that starts marking.
    pub(crate) fn start_marking(&self) {
        let listed = &mut *self.0.lock();
        listed.for_each(|waiting, _| waiting.unmarked.append(&mut waiting.settled));
        (listed.unmarked, listed.regions) = (listed.queues.clone(), SettledRegions::default());
    }

    /// Queues some of the settled objects for marking. Returns false if none is left.
    pub(crate) fn mark_some(&self, memory: &Memory, tasks: &mut Worklist<Task>) -> bool {
        let Listed { unmarked, regions, .. } = &mut *self.0.lock();
        let Some(queue) = unmarked.pop() else { return false };
        let Some(ready) = queue.upgrade() else { return true };
        let waiting = &mut *ready.lock();
        if let Some(mut segment) = waiting.unmarked.take_segment() {
            for &object in segment.iter() {
                regions.add(memory, object);
                tasks.push(Task::plain(object.addr()));
            }
            waiting.settled.append(&mut segment);
            unmarked.push(queue);
        }
        true
    }

    /// Puts marked old objects in their queues, to be seen after [`admit_arrivals`](Self::admit_arrivals).
    pub(crate) fn deliver_later(&self, memory: &Memory, dead: Segments<Registration>) {
        let regions = &mut self.0.lock().regions;
        for Registration { object, queue } in dead {
            regions.add(memory, object);
            if let Some(ready) = queue.upgrade() {
                ready.lock().arriving.push(object);
            }
        }
    }

    pub(crate) fn admit_arrivals(&self) {
        self.0.lock().for_each(|waiting, _| {
            waiting.count += waiting.arriving.len();
            waiting.settled.append(&mut waiting.arriving);
        });
    }

    /// Runs `fork` while no other thread holds a queue's lock.
    pub(crate) fn around_fork<T>(&self, fork: impl FnOnce() -> T) -> T {
        let list = self.0.lock();
        let queues: Vec<_> = list.queues.iter().filter_map(Weak::upgrade).collect();
        let _locks: Vec<_> = queues.iter().map(|ready| ready.lock()).collect();
        fork()
    }
}

/// An object that goes to a queue when it dies.
pub(crate) struct Registration {
    pub(crate) object: Object,
    queue: Weak<Ready>,
}

/// Takes the objects that a finished trace did not reach out of `registered`, and returns those whose queues
/// still exist. All must be judged before any is traced, so that the members of a dead cycle go together.
pub(crate) fn take_dead<J: WeakJob>(
    job: &J,
    registered: &mut Segments<Registration>,
) -> Segments<Registration> {
    // SAFETY: registered objects were valid when the trace began.
    let mut unreached = registered.extract(|each| !unsafe { job.is_live(each.object.addr()) });
    unreached.extract(|each| each.queue.strong_count() > 0)
}

/// In a pause, gives the dead among `registered` to the trace as roots, and puts them in their queues.
pub(crate) fn resurrect<J: WeakJob>(
    job: &J,
    tracer: &mut dyn Tracer<J>,
    registered: &mut Segments<Registration>,
) {
    let mut dead = take_dead(job, registered);
    dead.iter_mut().for_each(|each| tracer.add_root(RawSlot::holding(&mut each.object)));
    tracer.trace_roots_only(job);
    for Registration { object, queue } in dead {
        if let Some(ready) = queue.upgrade() {
            let waiting = &mut *ready.lock();
            waiting.recent.push(object);
            waiting.count += 1;
        }
    }
}
