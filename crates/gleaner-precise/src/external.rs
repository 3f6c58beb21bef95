//! Memory that objects own outside the heap.

use gleaner_core::memory::Bytes;
use gleaner_core::sync::{Arc, AtomicUsize, Ordering::Relaxed};

/// The sum of a heap's [`External`]s. Relaxed: it only paces collection.
#[derive(Debug, Default)]
pub(crate) struct ExternalTotal(AtomicUsize);

impl ExternalTotal {
    pub(crate) fn get(&self) -> Bytes {
        Bytes::new(self.0.load(Relaxed))
    }
}

/// Counts memory outside the heap until it is dropped, so that collections come as often as if that
/// memory were inside. Keep it beside the memory, in an object with a destructor.
///
/// It does not count against the heap's limit.
#[derive(Debug)]
#[must_use = "the memory stops counting when this is dropped"]
pub struct External {
    total: Arc<ExternalTotal>,
    size: Bytes,
}

impl External {
    /// No machine has more, and the total of very many such sizes still fits in a word.
    const LARGEST: Bytes = Bytes::gib(1024);

    pub(crate) fn new(total: &Arc<ExternalTotal>) -> Self {
        Self { total: Arc::clone(total), size: Bytes::ZERO }
    }

    /// The size that is being counted, which is at most 1 TiB.
    pub fn size(&self) -> Bytes {
        self.size
    }

    /// Returns how much it grew.
    pub(crate) fn resize(&mut self, size: Bytes) -> Bytes {
        let old = std::mem::replace(&mut self.size, size.min(Self::LARGEST));
        self.total.0.fetch_add(self.size.get().wrapping_sub(old.get()), Relaxed);
        self.size.saturating_sub(old)
    }
}

impl Drop for External {
    fn drop(&mut self) {
        self.resize(Bytes::ZERO);
    }
}
