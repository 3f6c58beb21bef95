//! The header word.
//!
//! ```text
//!     63-57        56      55     54         53          52     51-48      47-3         2       1        0
//! | hash epoch | awaited | busy | logged | carries hash | hashed | age | type address | filler | kept | forwarded |
//! ```
//!
//! A forwarded header is the copy's address and bit 0; a filler's is its size and bit 2. "Kept", which
//! means forwarded to itself, has a bit of its own, so that no header needs saving.
//! Outside pauses, flags change only atomically.

use gleaner_core::memory::{Addr, Bytes};

use super::TypeInfo;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Header(pub(crate) u64);

const FILLER: u64 = 1 << 2;
const TYPE: u64 = crate::fast_path::TYPE_MASK;
const AGE_SHIFT: u32 = 48;
const EPOCH_SHIFT: u32 = 57;
const EPOCH: u64 = u64::MAX << EPOCH_SHIFT;

impl Header {
    pub(crate) const FORWARDED: u64 = 1;
    pub(crate) const KEPT: u64 = 1 << 1;
    pub(crate) const HASHED: u64 = 1 << 52;
    pub(crate) const CARRIES_HASH: u64 = 1 << 53;
    pub(crate) const LOGGED: u64 = 1 << 54;
    pub(crate) const BUSY: u64 = 1 << 55;
    /// An ephemeron may be waiting for this object to be reached. Whoever reaches it clears the bit.
    pub(crate) const AWAITED: u64 = 1 << 56;
    pub(crate) const OLDEST: u8 = 15;

    #[inline(always)]
    pub(crate) fn new(info: &'static TypeInfo) -> Self {
        Self(std::ptr::from_ref(info).expose_provenance() as u64)
    }

    #[inline(always)]
    pub(crate) fn forwarding(copy: Addr) -> Self {
        Self(copy.bits() as u64 | Self::FORWARDED)
    }

    #[inline(always)]
    pub(crate) fn filler(size: Bytes) -> Self {
        Self(size.get() as u64 | FILLER)
    }

    /// Whether any of `flags` is set.
    #[inline(always)]
    pub(crate) fn has(self, flags: u64) -> bool {
        self.0 & flags != 0
    }

    #[inline(always)]
    pub(crate) fn with(self, flags: u64) -> Self {
        Self(self.0 | flags)
    }

    #[inline(always)]
    pub(crate) fn without(self, flags: u64) -> Self {
        Self(self.0 & !flags)
    }

    /// Where the object at `original` is now, if this pause has copied or kept it.
    #[inline(always)]
    pub(crate) fn destination(self, original: Addr) -> Option<Addr> {
        if self.has(Self::FORWARDED) {
            Some(original.with_bits((self.0 ^ Self::FORWARDED) as usize))
        } else {
            self.has(Self::KEPT).then_some(original)
        }
    }

    #[inline(always)]
    pub(crate) fn filler_size(self) -> Option<Bytes> {
        self.has(FILLER).then_some(Bytes::new((self.0 & TYPE) as usize))
    }

    /// The flags of an object that is first hashed in `epoch`.
    #[inline(always)]
    pub(crate) fn hashed_in(epoch: u64) -> u64 {
        Self::HASHED | epoch << EPOCH_SHIFT
    }

    /// The low bits of that epoch, in the high bits of the result.
    #[inline(always)]
    pub(crate) fn hash_epoch(self) -> u64 {
        self.0 & EPOCH
    }

    /// Whether moving the object adds a word, to carry the hash of its present address.
    #[inline(always)]
    pub(crate) fn grows_when_moved(self) -> bool {
        self.0 & (Self::HASHED | Self::CARRIES_HASH) == Self::HASHED
    }

    #[inline(always)]
    pub(crate) fn age(self) -> u8 {
        (self.0 >> AGE_SHIFT) as u8 & Self::OLDEST
    }

    /// The age must be below `OLDEST`.
    #[inline(always)]
    pub(crate) fn older(self) -> Self {
        Self(self.0 + (1 << AGE_SHIFT))
    }

    /// Whether an object could have this header between pauses.
    pub(crate) fn is_plausible(self) -> bool {
        let allowed = TYPE
            | EPOCH
            | u64::from(Self::OLDEST) << AGE_SHIFT
            | Self::HASHED
            | Self::CARRIES_HASH
            | Self::LOGGED
            | Self::AWAITED;
        self.0 & !allowed == 0 && self.0 & TYPE >= 4096
    }

    /// # Safety
    /// This must be an object's header, and not forwarded.
    #[inline(always)]
    pub(crate) unsafe fn type_info(self) -> &'static TypeInfo {
        // SAFETY: these bits came from a `&'static TypeInfo` in `new`. User addresses fit in 48 bits.
        unsafe { &*std::ptr::with_exposed_provenance((self.0 & TYPE) as usize) }
    }
}
