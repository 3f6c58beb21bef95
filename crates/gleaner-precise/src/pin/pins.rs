//! Explicit pins.

use std::collections::HashMap;
use std::fmt;

use gleaner_core::sync::{Arc, Mutex};

use crate::region::Memory;
use crate::{Heap, Object, Runtime};

/// The number of pins on each object. The old are kept apart, so that a young pause does not visit them.
#[derive(Default)]
struct Counts {
    young: HashMap<Object, usize>,
    old: HashMap<Object, usize>,
}

pub(crate) struct Pins {
    counts: Mutex<Counts>,
    /// A pin may outlive its heap, and its object must stay readable.
    memory: Arc<Memory>,
}

impl Pins {
    pub(crate) fn new(memory: &Arc<Memory>) -> Self {
        Self { counts: Mutex::default(), memory: Arc::clone(memory) }
    }

    pub(crate) fn pin(self: &Arc<Self>, object: Object) -> Pin {
        let counts = &mut *self.counts.lock();
        *if self.memory.is_old(object.addr()) { &mut counts.old } else { &mut counts.young }
            .entry(object)
            .or_default() += 1;
        Pin { pins: Arc::clone(self), object }
    }

    /// The young pinned objects, and the old ones too if asked. Only in a pause.
    pub(crate) fn objects(&self, with_old: bool) -> Vec<Object> {
        let Counts { young, old } = &mut *self.counts.lock();
        for (object, count) in young.extract_if(|object, _| self.memory.is_old(object.addr())) {
            *old.entry(object).or_default() += count;
        }
        young.shrink_to(young.len() * 2);
        young.keys().chain(with_old.then(|| old.keys()).into_iter().flatten()).copied().collect()
    }

    /// Runs `fork` while no other thread holds the lock.
    pub(crate) fn around_fork<T>(&self, fork: impl FnOnce() -> T) -> T {
        let _counts = self.counts.lock();
        fork()
    }
}

/// Keeps an object alive and in place, for I/O or a foreign call, until it is dropped.
///
/// It holds off no collection, and may be dropped on any thread at any time.
#[must_use = "the object is unpinned when this is dropped"]
pub struct Pin {
    pins: Arc<Pins>,
    object: Object,
}

impl Pin {
    /// The object, which is never stale while the pin and the heap last.
    pub fn object(&self) -> Object {
        self.object
    }

    /// Whether the object is in `heap`.
    pub fn belongs_to<R: Runtime>(&self, heap: &Heap<R>) -> bool {
        Arc::ptr_eq(&self.pins, &heap.shared().pins)
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        let Counts { young, old } = &mut *self.pins.counts.lock();
        let counts = if young.contains_key(&self.object) { young } else { old };
        let count = counts.get_mut(&self.object).expect("a pin is counted");
        *count -= 1;
        if *count == 0 {
            counts.remove(&self.object);
        }
    }
}

impl fmt::Debug for Pin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pin").field(&self.object).finish()
    }
}
