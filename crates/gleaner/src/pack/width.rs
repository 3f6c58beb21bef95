//! The second word of a `Field`, which takes no room in the fields that do not need it.

use std::sync::atomic::{AtomicU64, Ordering::Acquire, Ordering::Release};

/// Storage for [`Packed::plain`](super::Packed). Release and Acquire keep it in order with the first word.
pub trait Width: Send + Sync + 'static {
    /// The wider of the two.
    type Max<Other: Width>: Width;

    /// Whether there is a second word.
    const IS_TWO: bool;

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
    const IS_TWO: bool = false;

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
    const IS_TWO: bool = true;

    #[inline(always)]
    fn new(plain: u64) -> Self {
        Self(AtomicU64::new(plain))
    }

    #[inline(always)]
    fn load(&self) -> u64 {
        self.0.load(Acquire)
    }

    #[inline(always)]
    fn store(&self, plain: u64) {
        self.0.store(plain, Release);
    }
}
