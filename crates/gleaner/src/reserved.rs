//! How much memory this thread has reserved lately.
//!
//! A program calls `Mutator::reserve` before it grows a container by a large amount. A `Lock` measures the items of
//! its contents after only some writes, so it takes a reservation as a sign that the next write is worth measuring.

use std::cell::Cell;

use gleaner_precise::Bytes;

thread_local! {
    static RESERVED: Cell<usize> = const { Cell::new(0) };
}

/// The bytes that the thread has reserved, less what measurements have found or cost since.
#[inline(always)]
pub(crate) fn get() -> usize {
    RESERVED.get()
}

#[inline]
pub(crate) fn add(size: Bytes) {
    // No measurement finds reserved memory that went into objects. Without a cap it would pile up, and cause
    // measurements long afterwards.
    const MOST: usize = 1 << 30;
    RESERVED.set(RESERVED.get().saturating_add(size.get()).min(MOST));
}

#[inline]
pub(crate) fn subtract(bytes: usize) {
    RESERVED.set(RESERVED.get().saturating_sub(bytes));
}
