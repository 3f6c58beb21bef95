//! Scanning a huge new array at the cost of what was written to it.
//!
//! Initialising stores have no barrier, so no card says where they were. But such an array begins as untouched
//! pages, and the kernel knows which have been touched since.

use gleaner_core::memory::Span;
use gleaner_core::os;

use crate::task::Chunk;
use crate::{Object, TypeInfo};

/// Gives `queue` chunks that cover all of `array` that may hold a reference. Returns false, and does nothing, if
/// the array is small or there is no telling.
///
/// # Safety
/// `array` must be of type `info`, and the world stopped.
#[inline(always)]
pub(super) unsafe fn queue_touched(array: Object, info: &TypeInfo, mut queue: impl FnMut(Chunk)) -> bool {
    // SAFETY: the caller says that the array has this type.
    let length = unsafe { array.element_count(info) };
    info.element_size() * length >= Chunk::SPARSE && !info.is_custom() && ask(array, info, length, &mut queue)
}

#[cold]
fn ask(array: Object, info: &TypeInfo, length: usize, queue: &mut dyn FnMut(Chunk)) -> bool {
    let element = info.element_size();
    let address_of = |index: usize| array.addr() + info.fixed_size() + element * index;
    let Some(touched) = os::touched_parts(Span { start: array.addr(), end: address_of(length) }) else {
        return false;
    };
    let mut pending = vec![Chunk::whole(array)];
    while let Some(chunk) = pending.pop() {
        let elements = chunk.elements(length);
        // The first chunk also stands for the slots before the elements.
        let start = if elements.start == 0 { array.addr() } else { address_of(elements.start) };
        let end = address_of(elements.end);
        let next = touched.get(touched.partition_point(|part| part.end <= start));
        let Some(part) = next.filter(|part| part.start < end) else { continue };
        match chunk.halves(length, element).filter(|_| part.start > start || part.end < end) {
            Some(halves) => pending.extend(halves),
            None => queue(chunk),
        }
    }
    true
}
