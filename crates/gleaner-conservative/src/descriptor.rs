//! Descriptors, which say in one word where an object's pointers are. Programs build them with the
//! macros of `gc_mark.h`, so the encoding is fixed.

use gleaner_core::memory::{Addr, Bytes};

const TAG_BITS: u32 = 2;
const TAGS: usize = 3;
const LENGTH: usize = 0;
const BITMAP: usize = 1;
const PROC: usize = 2;
const PER_OBJECT: usize = 3;

const PROC_BITS: u32 = 6;
/// Indices below this are chosen by programs, not dealt out.
pub(crate) const RESERVED_PROCS: usize = 8;
pub(crate) const CLIENT_PROCS: usize = 1 << PROC_BITS;

/// Our own two forms look like per-object descriptors with a misaligned offset, which no program has.
const OWN_TAG_BITS: u32 = 4;
/// The rest is the address of a number of words, followed by as many words of bitmap.
const LONG_BITMAP: usize = 0b0100 | PER_OBJECT;
/// The rest is the first element that is still to be scanned.
const ARRAY: usize = 0b1100 | PER_OBJECT;

const BITMAP_WORDS: usize = 62;
/// Keeps the offsets of indirect descriptors negative.
const INDIRECT_BIAS: usize = 16;

/// Where an object's pointers are: a length, a bitmap, a procedure, or where to find one of those.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Descriptor(pub usize);

/// A descriptor, decoded.
pub(crate) enum Form {
    /// Any word of this many bytes may be a pointer.
    Length(Bytes),
    /// Bit `n` stands for word `n`.
    Bitmap(usize),
    /// A number of words, followed by as many words of bitmap.
    LongBitmap(*const usize),
    /// The elements from this one on are each scanned as the array's [`ArrayShape`] says.
    Array { first: usize },
    /// One of the program's mark procedures knows.
    Procedure { index: usize, environment: usize },
    /// The real descriptor is this far into the object.
    InObject(Bytes),
    /// It is this far into what the object's first word points to.
    InType(Bytes),
}

/// The bytes from the start of an object to the end of the last word that a [`Form::Bitmap`] names.
#[inline(always)]
pub(crate) fn bitmap_length(bitmap: usize) -> Bytes {
    Bytes::WORD * (usize::BITS - bitmap.leading_zeros()) as usize
}

/// Kept at the end of an array, before its descriptor.
#[derive(Clone, Copy)]
pub(crate) struct ArrayShape {
    pub(crate) count: usize,
    pub(crate) stride: Bytes,
    pub(crate) element: Descriptor,
}

impl Descriptor {
    /// No pointers.
    pub const NOTHING: Self = Self(0);
    /// With the object's size added, it says that the descriptor is in the last word.
    pub(crate) const IN_LAST_WORD: Self = Self(8_usize.wrapping_neg() | PER_OBJECT);

    /// The descriptor is `offset` bytes into what the object's first word points to.
    pub fn in_type(offset: Bytes) -> Self {
        Self((offset.get() + INDIRECT_BIAS).wrapping_neg() | PER_OBJECT)
    }

    /// Calls mark procedure `index` with `environment`.
    pub fn procedure(index: usize, environment: usize) -> Self {
        Self((environment << PROC_BITS | index) << TAG_BITS | PROC)
    }

    /// Describes pointers in the words whose bits are set among the first `words` of `bitmap`. A layout
    /// that does not fit in a descriptor takes a little memory for good, and without that every word counts.
    pub fn from_bitmap(bitmap: &[usize], words: usize) -> Self {
        let is_pointer = |word: &usize| bitmap[word / 64] >> (word % 64) & 1 != 0;
        let words = (0..words).rfind(is_pointer).map_or(0, |last| last + 1);
        if (0..words).all(|word| is_pointer(&word)) {
            Self::length(Bytes::WORD * words)
        } else if words <= BITMAP_WORDS {
            Self((bitmap[0] & ((1 << words) - 1)).reverse_bits() | BITMAP)
        } else {
            let mut layout = Vec::new();
            if layout.try_reserve_exact(1 + words.div_ceil(64)).is_err() {
                return Self::length(Bytes::WORD * words);
            }
            layout.resize(1 + words.div_ceil(64), 0);
            layout[0] = layout.len() - 1;
            (0..words).filter(is_pointer).for_each(|word| layout[1 + word / 64] |= 1 << (word % 64));
            Self(layout.leak().as_ptr().expose_provenance() << OWN_TAG_BITS | LONG_BITMAP)
        }
    }

    #[inline(always)]
    pub(crate) fn form(self) -> Form {
        let (untagged, own) = (self.0 & !TAGS, self.0 >> OWN_TAG_BITS);
        match (self.0 & TAGS, self.0 % (1 << OWN_TAG_BITS)) {
            (LENGTH, _) => Form::Length(Bytes::new(untagged)),
            (BITMAP, _) => Form::Bitmap(untagged.reverse_bits()),
            (PROC, _) => Form::Procedure {
                index: (self.0 >> TAG_BITS) % CLIENT_PROCS,
                environment: self.0 >> (TAG_BITS + PROC_BITS),
            },
            (_, LONG_BITMAP) => Form::LongBitmap(Addr::exposed(own).as_ptr()),
            (_, ARRAY) => Form::Array { first: own },
            _ if untagged.cast_signed() >= 0 => Form::InObject(Bytes::new(untagged)),
            _ => Form::InType(Bytes::new(untagged.wrapping_neg().wrapping_sub(INDIRECT_BIAS))),
        }
    }

    pub(crate) fn array_from(element: usize) -> Self {
        Self(element << OWN_TAG_BITS | ARRAY)
    }

    #[inline(always)]
    pub(crate) fn length(length: Bytes) -> Self {
        Self(length.round_down(Bytes::WORD).get())
    }

    #[inline(always)]
    pub(crate) fn as_length(self) -> Option<Bytes> {
        (self.0 & TAGS == LENGTH).then_some(Bytes::new(self.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bitmaps_get_the_encodings_that_programs_expect() {
        assert_eq!(Descriptor::from_bitmap(&[0b101], 3), Descriptor(0xa000_0000_0000_0001));
        assert_eq!(Descriptor::from_bitmap(&[0b1011], 3), Descriptor(16));
        assert_eq!(Descriptor::from_bitmap(&[0], 64), Descriptor::NOTHING);
    }
}
