//! Where an object's references are, for layout statistics.

use gleaner_core::memory::Bytes;
use gleaner_core::observe::Layout;
use gleaner_core::trace::BatchStorage;

use crate::runtime::Word;
use crate::scan::for_each_edge;
use crate::{Object, Runtime, Visit};

/// # Safety
/// The world must be stopped, and `object` be alive, whole and not forwarded.
pub(crate) unsafe fn layout_of<R: Runtime>(object: Object, batch: &mut BatchStorage) -> Layout {
    // SAFETY: the object is whole and not forwarded, so its header names its type.
    let info = unsafe { object.type_info() };
    if info.element_references() != 0 || info.is_custom() && info.has_elements() {
        return if info.element_size() == R::Slot::SIZE {
            Layout::ReferenceArray
        } else {
            Layout::StructArray
        };
    }
    let (first, mut bitmap) = (object.addr().bits() + Bytes::WORD.get(), Some(0_u16));
    // SAFETY: nothing else uses the object, and its slots are only located.
    unsafe {
        let end = object.addr() + object.size(object.header());
        for_each_edge::<R>(object, info, Visit { elements: 0..0, in_pause: false }, batch, |edge| {
            let word = edge.address().bits().wrapping_sub(first) / Bytes::WORD.get();
            bitmap = bitmap.filter(|_| word < 16 && edge.address() < end).map(|bits| bits | 1 << word);
        });
    }
    bitmap.map_or(Layout::Overflow, Layout::Bitmap)
}
