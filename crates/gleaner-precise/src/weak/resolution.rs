//! Deciding weak slots and ephemerons.
//!
//! A worker that meets a weak object whose key has not been reached sets it aside. When the trace runs dry
//! the workers look at the ephemerons again. Those still undecided then wait on their keys: a bit in the
//! key's header makes whoever reaches it say so. Each is thus looked at a fixed number of times, in
//! whatever order a chain of them lies. Last, the workers clear what is left.

use gleaner_core::memory::Addr;
use gleaner_core::sync::{AtomicBool, Mutex, Ordering::Relaxed};
use gleaner_core::trace::{Job, Tracer, Worklist};

use super::waiters::Waiters;
use crate::object::{Edge, Header, LooseSlot, for_each_slot_in};
use crate::region::RegionMap;
use crate::runtime::Word;
use crate::task::Task;
use crate::{Object, Runtime};

/// A job that gives `Work::Weak` tasks to [`examine`], and reports the awaited keys that it reaches.
pub(crate) trait WeakJob: Job<Root = LooseSlot, Task = Task> {
    type Runtime: Runtime;
    fn map(&self) -> RegionMap;
    fn discoveries(&self) -> &Discoveries;

    /// Whether the trace has reached the object, or does not decide on it. While other workers run, a
    /// `false` may be out of date.
    ///
    /// # Safety
    /// `object` must be the address that an object had when the trace began.
    unsafe fn is_live(&self, object: Addr) -> bool;
}

/// What one worker has set aside.
#[derive(Default)]
pub(crate) struct Discovered {
    /// Weak objects whose keys were not live, and that hold nothing that depends on them.
    plain: Vec<Object>,
    ephemerons: Vec<Object>,
    /// Awaited keys that have been reached.
    pub(crate) woken: Vec<Object>,
}

impl Discovered {
    #[inline(always)]
    fn is_empty(&self) -> bool {
        self.plain.is_empty() && self.ephemerons.is_empty() && self.woken.is_empty()
    }

    fn append(&mut self, other: &mut Self) {
        self.plain.append(&mut other.plain);
        self.ephemerons.append(&mut other.ephemerons);
        self.woken.append(&mut other.woken);
    }
}

/// What all the workers of one trace have set aside.
#[derive(Default)]
pub(crate) struct Discoveries {
    all: Mutex<Discovered>,
    /// Whether keys that are not live by now are dead. Relaxed: it changes between traces.
    is_final: AtomicBool,
}

impl Discoveries {
    /// A job calls this before it returns to its tracer.
    #[inline(always)]
    pub(crate) fn publish(&self, found: &mut Discovered) {
        if !found.is_empty() {
            self.all.lock().append(found);
        }
    }

    /// Turns everything set aside into tasks again.
    pub(crate) fn requeue(&self, tasks: &mut Worklist<Task>) {
        let Discovered { plain, ephemerons, .. } = self.take();
        queue(plain.into_iter().chain(ephemerons), tasks);
    }

    pub(crate) fn take(&self) -> Discovered {
        std::mem::take(&mut self.all.lock())
    }
}

fn queue(objects: impl IntoIterator<Item = Object>, tasks: &mut Worklist<Task>) {
    objects.into_iter().for_each(|object| tasks.push(Task::weak(object)));
}

/// The address of the key or value that the slot at this `index` of a weak object refers to, if that is
/// not live.
///
/// # Safety
/// `object` must be a weak object with such a slot, which the trace has reached and not yet decided.
unsafe fn unreached<J: WeakJob>(job: &J, object: Object, index: usize) -> Option<Addr> {
    // SAFETY: the caller's promise.
    unsafe {
        let slot = Addr::new(object.body()) + <J::Runtime as Runtime>::Slot::SIZE * index;
        Edge::Fixed(slot).target::<J::Runtime>(job.map()).filter(|&target| !job.is_live(target))
    }
}

/// Gives the weak slots of `object` to `trace` if its key is live. Otherwise sets the object aside or, at
/// the end, clears them.
///
/// # Safety
/// `object` must be a weak object that the trace has reached, and this worker the only one looking at it.
pub(crate) unsafe fn examine<J: WeakJob>(
    job: &J,
    object: Object,
    found: &mut Discovered,
    trace: impl FnMut(Addr),
) {
    // SAFETY: the caller's promise. Slots are cleared only in a pause.
    unsafe {
        let (body, weak) = (Addr::new(object.body()), object.type_info().weak_references());
        if unreached(job, object, 0).is_none() {
            for_each_slot_in::<J::Runtime>(body, weak, trace);
        } else if job.discoveries().is_final.load(Relaxed) {
            let null = <J::Runtime as Runtime>::Slot::default();
            for_each_slot_in::<J::Runtime>(body, weak, |slot| null.store(slot, Relaxed));
        } else if weak > 1 && unreached(job, object, 1).is_some() {
            found.ephemerons.push(object);
        } else {
            found.plain.push(object);
        }
    }
}

/// Finishes the trace, deciding every weak object, and returns true; or returns false when `stop` says so,
/// with nothing cleared and the undecided still set aside. The world is stopped.
pub(crate) fn resolve<J: WeakJob>(
    job: &J,
    tracer: &mut dyn Tracer<J>,
    stop: &mut dyn FnMut() -> bool,
) -> bool {
    let discoveries = job.discoveries();
    if !tracer.trace_until(job, stop) {
        return false;
    }
    if discoveries.all.lock().is_empty() {
        return true;
    }
    queue(std::mem::take(&mut discoveries.all.lock().ephemerons), tracer.leader().1);

    let (mut waiters, mut news) = (Waiters::default(), Discovered::default());
    let mut finished = tracer.trace_until(job, stop);
    while finished {
        let tasks = tracer.leader().1;
        let mut all = discoveries.all.lock();
        news.woken.append(&mut all.woken);
        news.ephemerons.append(&mut all.ephemerons);
        drop(all);
        news.woken
            .drain(..)
            .for_each(|key| waiters.remove(key, |ephemeron| tasks.push(Task::weak(ephemeron))));
        for ephemeron in news.ephemerons.drain(..) {
            // SAFETY: it was set aside by `examine`. No worker is running, so the key's header is ours.
            unsafe {
                match unreached(job, ephemeron, 0).map(Object::at) {
                    Some(key) => {
                        key.set_header(key.header().with(Header::AWAITED));
                        waiters.add(key, ephemeron);
                    }
                    None => tasks.push(Task::weak(ephemeron)),
                }
            }
        }
        if tasks.is_empty() {
            break;
        }
        finished = tracer.trace_until(job, stop);
    }

    let mut all = discoveries.all.lock();
    all.woken.clear();
    for (key, ephemeron) in waiters.remaining() {
        // SAFETY: as above. A key that was reached has lost the bit already.
        unsafe { key.set_header(key.header().without(Header::AWAITED)) };
        all.ephemerons.push(ephemeron);
    }
    drop(all);
    if finished {
        discoveries.requeue(tracer.leader().1);
        discoveries.is_final.store(true, Relaxed);
        tracer.trace_all(job);
        discoveries.is_final.store(false, Relaxed);
    }
    finished
}
