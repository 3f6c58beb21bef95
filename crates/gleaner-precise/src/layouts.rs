//! Counting the layouts of scanned objects. It exists only with the feature `layout-stats`.

use std::sync::Arc;

use gleaner_core::memory::Bytes;
use gleaner_core::observe::{Layout, LayoutCounts};
use gleaner_core::sync::Mutex;
use gleaner_core::trace::BatchStorage;

use crate::object::for_each_edge;
use crate::region::Memory;
use crate::runtime::Word;
use crate::{Object, Runtime, Visit};

/// One worker's counts, which join the heap's when it is dropped.
pub(crate) struct LayoutTally {
    counts: LayoutCounts,
    total: Arc<Mutex<LayoutCounts>>,
    batch: Box<BatchStorage>,
}

impl LayoutTally {
    pub(crate) fn new(memory: &Memory) -> Self {
        Self { counts: LayoutCounts::default(), total: Arc::clone(&memory.layouts), batch: Box::default() }
    }

    /// # Safety
    /// The caller must be about to scan `object`, with the right to visit its slots.
    pub(crate) unsafe fn count<R: Runtime>(&mut self, object: Object) {
        // SAFETY: the caller's promise.
        let info = unsafe { object.type_info() };
        let has_traced_elements = info.element_references() != 0 || info.is_custom() && info.has_elements();
        let layout = if !has_traced_elements {
            let (first, mut bitmap) = (object.addr().bits() + Bytes::WORD.get(), Some(0_u16));
            // SAFETY: the caller's promise.
            unsafe {
                let end = object.addr() + object.size(object.header());
                for_each_edge::<R>(
                    object,
                    info,
                    Visit { elements: 0..0, in_pause: false },
                    &mut self.batch,
                    |edge| {
                        let word = edge.address().bits().wrapping_sub(first) / Bytes::WORD.get();
                        bitmap =
                            bitmap.filter(|_| word < 16 && edge.address() < end).map(|bits| bits | 1 << word);
                    },
                );
            }
            bitmap.map_or(Layout::Overflow, Layout::Bitmap)
        } else if info.element_size() == R::Slot::SIZE {
            Layout::ReferenceArray
        } else {
            Layout::StructArray
        };
        self.counts.add(layout);
    }
}

impl Drop for LayoutTally {
    fn drop(&mut self) {
        self.total.lock().merge(&self.counts);
    }
}
