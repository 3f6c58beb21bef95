//! Addresses and ranges of them.
//!
//! An `Addr` keeps the provenance of the pointer that it was made from. Holding one promises nothing:
//! every access through it is `unsafe`.

use std::fmt;
use std::ops::{Add, Sub};

use super::Bytes;

/// The address of a byte.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct Addr(*mut u8);

// SAFETY: an address gives no access by itself.
unsafe impl Send for Addr {}
// SAFETY: a shared `Addr` can only be copied or compared. Every access through it is `unsafe` in its own right.
unsafe impl Sync for Addr {}

impl Addr {
    /// Address zero.
    pub const NULL: Self = Self(std::ptr::null_mut());

    /// The address that `pointer` holds.
    #[inline(always)]
    pub const fn new<T>(pointer: *mut T) -> Self {
        Self(pointer.cast())
    }

    /// The address `bits`, in memory that foreign code or a `Mapping` has exposed.
    #[inline(always)]
    pub fn exposed(bits: usize) -> Self {
        Self(std::ptr::with_exposed_provenance_mut(bits))
    }

    /// This address as a pointer.
    #[inline(always)]
    pub const fn as_ptr<T>(self) -> *mut T {
        self.0.cast()
    }

    /// This address as a number.
    #[inline(always)]
    pub fn bits(self) -> usize {
        self.0.addr()
    }

    /// The address `bits`, in the same allocation as this one.
    #[inline(always)]
    pub fn with_bits(self, bits: usize) -> Self {
        Self(self.0.with_addr(bits))
    }

    /// The next multiple of `unit`, which is a power of two.
    #[inline(always)]
    pub fn round_up(self, unit: Bytes) -> Self {
        self.with_bits(Bytes::new(self.bits()).round_up(unit).get())
    }
}

impl Default for Addr {
    fn default() -> Self {
        Self::NULL
    }
}

impl Add<Bytes> for Addr {
    type Output = Self;
    #[inline(always)]
    fn add(self, distance: Bytes) -> Self {
        Self(self.0.wrapping_add(distance.get()))
    }
}

impl Sub<Bytes> for Addr {
    type Output = Self;
    #[inline(always)]
    fn sub(self, distance: Bytes) -> Self {
        Self(self.0.wrapping_sub(distance.get()))
    }
}

impl Sub for Addr {
    type Output = Bytes;
    #[inline(always)]
    fn sub(self, lower: Self) -> Bytes {
        Bytes::new(self.bits() - lower.bits())
    }
}

impl fmt::Debug for Addr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Pointer::fmt(&self.0, f)
    }
}

/// The bytes from `start` up to, but without, `end`. It doubles as a bump allocator.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Span {
    /// The first byte.
    pub start: Addr,
    /// One past the last byte.
    pub end: Addr,
}

impl Span {
    /// No bytes.
    pub const EMPTY: Self = Self { start: Addr::NULL, end: Addr::NULL };

    /// The `size` bytes at `start`.
    #[inline(always)]
    pub fn new(start: Addr, size: Bytes) -> Self {
        Self { start, end: start + size }
    }

    /// The number of bytes.
    #[inline(always)]
    pub fn size(self) -> Bytes {
        self.end - self.start
    }

    /// Whether there are no bytes.
    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.start == self.end
    }

    /// Takes `size` bytes off the front, if there are that many. `size` is below 2^63, so nothing wraps.
    #[inline(always)]
    pub fn bump(&mut self, size: Bytes) -> Option<Addr> {
        let next = self.start + size;
        (next <= self.end).then(|| std::mem::replace(&mut self.start, next))
    }

    /// Takes up to `size` bytes off the front.
    pub fn take_up_to(&mut self, size: Bytes) -> Self {
        let front = Self::new(self.start, size.min(self.size()));
        self.start = front.end;
        front
    }
}
