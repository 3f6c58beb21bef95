//! The extra byte that keeps a pointer just past the end of an object inside its cell.
//!
//! The setting is static, so that the fast path reads it with one load.

use gleaner_core::memory::Bytes;
use gleaner_core::sync::{AtomicUsize, Ordering::Relaxed};

use crate::kind::Kind;

/// 1 without the extra byte, else 0. Relaxed: a program that changes it must synchronise anyway.
static UNPADDED: AtomicUsize = AtomicUsize::new(0);

/// Says whether new objects need room for a pointer just past their end.
pub fn set_padding(padded: bool) {
    UNPADDED.store((!padded).into(), Relaxed);
}

/// The bytes that a request takes before it is rounded up.
#[inline]
pub fn padded(kind: Kind, size: Bytes) -> Bytes {
    let padding = if kind.is_uncollectable() { 0 } else { 1 - UNPADDED.load(Relaxed) };
    Bytes::new(size.get().saturating_add(padding))
}

/// The offset of the last byte that a collectable object takes. An unpadded size of zero wraps.
#[inline(always)]
pub(crate) fn last_byte(size: Bytes) -> Bytes {
    Bytes::new(size.get().wrapping_sub(UNPADDED.load(Relaxed)))
}
