//! Passing over the empty parts of a huge new array.
//!
//! Initialising stores have no barrier, so no card says where they were, and the first pause must look at the whole
//! array. Most of a huge array is still zeros then, and testing for zeros is many times faster than scanning slots.

use gleaner_core::memory::Bytes;
use gleaner_core::sync::Ordering::Relaxed;

use crate::region::RegionMap;
use crate::runtime::Word;
use crate::task::Chunk;
use crate::{Runtime, TypeInfo};

/// A larger chunk is split first, so that workers can share it.
const LARGEST: Bytes = Bytes::mib(1);
/// The slots that are read between two branches.
const STRIDE: usize = 32;

/// Whether `chunk` is known to refer to nothing.
///
/// # Safety
/// Its array must be initialised, and of type `info`.
#[inline(always)]
pub(super) unsafe fn is_blank<R: Runtime>(chunk: Chunk, info: &TypeInfo, map: RegionMap) -> bool {
    // SAFETY: the caller says that the array has this type.
    let elements = chunk.elements(unsafe { chunk.array.element_count(info) });
    // The first chunk also covers the slots of the body. Bytes that are not slots may be uninitialised.
    let is_only_slots = elements.start > 0
        && !info.is_custom()
        && R::Slot::SIZE * info.element_references().count_ones() as usize == info.element_size();
    let size = info.element_size() * elements.len();
    if !is_only_slots || size > LARGEST || map.target::<R, _>(R::Slot::default()).is_some() {
        return false;
    }
    let first = chunk.array.addr() + info.fixed_size() + info.element_size() * elements.start;
    let bits = |index: usize| -> u64 {
        // SAFETY: each index below `count` is that of a slot of the chunk. Relaxed: it is not followed.
        let word = unsafe { R::Slot::load(first + R::Slot::SIZE * index, Relaxed) };
        word.into()
    };
    let count = size.get() / R::Slot::SIZE.get();
    let is_zero =
        |stride: usize| (0..STRIDE).fold(0_u64, |all, index| all | bits(stride * STRIDE + index)) == 0;
    (0..count / STRIDE).all(is_zero) && (count / STRIDE * STRIDE..count).all(|index| bits(index) == 0)
}
