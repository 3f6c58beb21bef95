//! Sizes in bytes. Their `Display` is in `os/float.rs`, since it must protect the program's floating-point state.

use std::iter::Sum;
use std::ops::{Add, AddAssign, Div, Mul, Sub, SubAssign};
use std::str::FromStr;

/// A size in bytes.
///
/// It parses from text such as `512m`, `512 MiB` or `0.5G`. Every unit is a power of 1,024.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct Bytes(usize);

impl Bytes {
    /// No bytes.
    pub const ZERO: Self = Self(0);
    /// One machine word.
    #[doc(hidden)]
    pub const WORD: Self = Self(8);

    /// `count` bytes.
    #[inline(always)]
    pub const fn new(count: usize) -> Self {
        Self(count)
    }

    /// `count` times 1,024 bytes, or the largest size if that overflows.
    pub const fn kib(count: usize) -> Self {
        Self(count.saturating_mul(1 << 10))
    }

    /// `count` times 1,024 KiB, or the largest size if that overflows.
    pub const fn mib(count: usize) -> Self {
        Self(count.saturating_mul(1 << 20))
    }

    /// `count` times 1,024 MiB, or the largest size if that overflows.
    pub const fn gib(count: usize) -> Self {
        Self(count.saturating_mul(1 << 30))
    }

    /// The number of bytes.
    #[inline(always)]
    pub const fn get(self) -> usize {
        self.0
    }

    /// The number of whole machine words.
    #[inline(always)]
    #[doc(hidden)]
    pub const fn words(self) -> usize {
        self.0 / Self::WORD.0
    }

    /// The next multiple of `unit`, which is a power of two.
    #[inline(always)]
    #[doc(hidden)]
    pub const fn round_up(self, unit: Self) -> Self {
        Self(self.0 + (unit.0 - 1)).round_down(unit)
    }

    /// The previous multiple of `unit`, which is a power of two.
    #[inline(always)]
    #[doc(hidden)]
    pub const fn round_down(self, unit: Self) -> Self {
        Self(self.0 & !(unit.0 - 1))
    }

    /// The difference, or zero if `other` is larger.
    pub const fn saturating_sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }

    /// This size times `factor`, rounded down.
    #[doc(hidden)]
    pub fn scale(self, factor: f64) -> Self {
        Self((self.0 as f64 * factor) as usize)
    }

    /// This size as a fraction of `whole`, which counts as at least one byte.
    #[doc(hidden)]
    pub fn fraction_of(self, whole: Self) -> f64 {
        self.0 as f64 / whole.0.max(1) as f64
    }
}

impl From<usize> for Bytes {
    fn from(count: usize) -> Self {
        Self(count)
    }
}

impl FromStr for Bytes {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match parse_size::Config::new().with_binary().parse_size(text.trim()) {
            Ok(count) => Ok(Self(count as usize)),
            Err(parse_size::Error::PosOverflow) => Err("that size overflows 64 bits".into()),
            Err(_) => Err("expected a size such as 512m or 2 GiB".into()),
        }
    }
}

impl Add for Bytes {
    type Output = Self;
    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}

impl Sub for Bytes {
    type Output = Self;
    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        Self(self.0 - other.0)
    }
}

impl AddAssign for Bytes {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        self.0 += other.0;
    }
}

impl SubAssign for Bytes {
    #[inline(always)]
    fn sub_assign(&mut self, other: Self) {
        self.0 -= other.0;
    }
}

impl Mul<usize> for Bytes {
    type Output = Self;
    #[inline(always)]
    fn mul(self, factor: usize) -> Self {
        Self(self.0 * factor)
    }
}

impl Div<usize> for Bytes {
    type Output = Self;
    #[inline(always)]
    fn div(self, divisor: usize) -> Self {
        Self(self.0 / divisor)
    }
}

impl Sum for Bytes {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self::ZERO, Add::add)
    }
}
