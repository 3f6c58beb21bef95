//! Queues that hand dead objects back to the program.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Weak;

use gleaner_core::sync::{Arc, Mutex};
use gleaner_core::trace::Tracer;

use super::WeakJob;
use crate::object::LooseSlot;
use crate::{Heap, Object, Runtime};

type Ready = Mutex<VecDeque<Object>>;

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
        self.ready.lock().len()
    }

    /// Whether no object is waiting.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether `heap` made this queue.
    pub fn belongs_to<R: Runtime>(&self, heap: &Heap<R>) -> bool {
        Arc::ptr_eq(&self.list, &heap.shared().finalization)
    }

    pub(crate) fn pop(&self) -> Option<Object> {
        self.ready.lock().pop_front()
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

/// The queues of one heap. What waits in them is a root.
#[derive(Default)]
pub(crate) struct QueueList(Mutex<Vec<Weak<Ready>>>);

impl QueueList {
    pub(crate) fn add(self: &Arc<Self>) -> FinalizationQueue {
        let ready = Arc::default();
        self.0.lock().push(Arc::downgrade(&ready));
        FinalizationQueue { ready, list: Arc::clone(self) }
    }

    /// Gives `process` the waiting objects, a queue at a time.
    pub(crate) fn for_each_ready(&self, mut process: impl FnMut(&mut [Object])) {
        self.0
            .lock()
            .retain(|queue| queue.upgrade().map(|ready| process(ready.lock().make_contiguous())).is_some());
    }

    /// Runs `fork` while no other thread holds a queue's lock.
    pub(crate) fn around_fork<T>(&self, fork: impl FnOnce() -> T) -> T {
        let list = self.0.lock();
        let queues: Vec<_> = list.iter().filter_map(Weak::upgrade).collect();
        let _locks: Vec<_> = queues.iter().map(|ready| ready.lock()).collect();
        fork()
    }
}

/// An object that goes to a queue when it dies.
pub(crate) struct Registration {
    pub(crate) object: Object,
    queue: Weak<Ready>,
}

/// Takes the objects that a finished trace did not reach out of `registered`, and gives them to it as
/// roots. They must then be [`deliver`]ed.
pub(crate) fn resurrect<J: WeakJob>(
    job: &J,
    tracer: &mut dyn Tracer<J>,
    registered: &mut Vec<Registration>,
) -> Vec<Registration> {
    // SAFETY: registered objects were valid when the trace began. All are judged before any is traced, so
    // the members of a dead cycle go together.
    let unreached = registered.extract_if(.., |each| !unsafe { job.is_live(each.object.addr()) });
    let mut dead: Vec<_> = unreached.filter(|each| each.queue.strong_count() > 0).collect();
    dead.iter_mut().for_each(|each| tracer.add_root(LooseSlot::holding(&mut each.object)));
    tracer.trace_roots_only(job);
    dead
}

pub(crate) fn deliver(dead: Vec<Registration>) {
    for Registration { object, queue } in dead {
        queue.upgrade().inspect(|ready| ready.lock().push_back(object));
    }
}
