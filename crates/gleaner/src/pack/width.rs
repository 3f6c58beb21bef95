//! The second word of a `Field`, which takes no room in the fields that do not need it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Storage for [`Packed::plain`](super::Packed). Relaxed, since the first word's ordering publishes it.
pub trait Width: Send + Sync + 'static {
    /// The wider of the two.
    type Max<Other: Width>: Width;

    /// Storage that holds `plain`.
    fn new(plain: u64) -> Self;
    /// What it holds.
    fn load(&self) -> u64;
    /// Replaces what it holds.
    fn store(&self, plain: u64);
}

/// No second word.
pub struct OneWord;

impl Width for OneWord {
    type Max<Other: Width> = Other;

    #[inline(always)]
    fn new(_: u64) -> Self {
        Self
    }

    #[inline(always)]
    fn load(&self) -> u64 {
        0
    }

    #[inline(always)]
    fn store(&self, _: u64) {}
}

/// A second word.
pub struct TwoWords(AtomicU64);

impl Width for TwoWords {
    type Max<Other: Width> = Self;

    #[inline(always)]
    fn new(plain: u64) -> Self {
        Self(AtomicU64::new(plain))
    }

    #[inline(always)]
    fn load(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline(always)]
    fn store(&self, plain: u64) {
        self.0.store(plain, Relaxed);
    }
}
