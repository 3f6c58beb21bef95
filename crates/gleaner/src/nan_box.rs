//! The one-word value of a dynamic language.

use std::fmt;
use std::marker::PhantomData;

use crate::pack::{Encoding, IMMEDIATE, OneWord, Pack, Packed};
use crate::trace::{Shape, Trace, Tracer};

const INT: u64 = 2 * IMMEDIATE;
/// Added to a float's bits, to put it above every other kind of word. Only a NaN could overflow, so every NaN is first
/// replaced by one that does not.
const FLOAT: u64 = 3 * IMMEDIATE;

/// An `f64`, an `i32` or an `E`, in one word.
///
/// `E` is usually an enum that derives [`Pack`](trait@Pack) and holds no 64-bit number. A NaN loses its
/// sign and payload.
///
/// ```
/// use gleaner::{Gc, NanBox, Pack, Trace, Unboxed};
///
/// #[derive(Clone, Copy, Trace, Pack)]
/// enum Other<'m> {
///     Nil,
///     Bool(bool),
///     Text(Gc<'m, str>),
/// }
/// type Value<'m> = NanBox<Other<'m>>;
///
/// assert_eq!(Value::float(0.5).as_float(), Some(0.5));
/// assert!(matches!(Value::new(Other::Bool(true)).unbox(), Unboxed::Other(Other::Bool(true))));
/// ```
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct NanBox<E> {
    word: u64,
    other: PhantomData<E>,
}

/// What a [`NanBox`] holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unboxed<E> {
    /// A float.
    Float(f64),
    /// An integer.
    Int(i32),
    /// Anything else.
    Other(E),
}

impl<E: Pack<Width = OneWord>> NanBox<E> {
    #[inline(always)]
    const fn from_word(word: u64) -> Self {
        const { Self::ENCODING };
        Self { word, other: PhantomData }
    }

    /// Boxes anything but a number.
    #[inline(always)]
    pub fn new(other: E) -> Self {
        Self::from_word(other.pack().word)
    }

    /// Boxes a float.
    #[inline(always)]
    pub const fn float(value: f64) -> Self {
        if value.is_nan() {
            // With a well-predicted branch, the result does not have to wait for the NaN test.
            cold_path();
            return Self::from_word(0x7ff8_0000_0000_0000 + FLOAT);
        }
        Self::from_word(value.to_bits() + FLOAT)
    }

    /// Boxes an integer.
    #[inline(always)]
    pub const fn int(value: i32) -> Self {
        Self::from_word(INT | value.cast_unsigned() as u64)
    }

    /// What it holds.
    #[inline(always)]
    pub fn unbox(self) -> Unboxed<E> {
        match self.word {
            // SAFETY: only `new` makes such a word, and the collector keeps it up to date.
            ..INT => Unboxed::Other(unsafe { E::unpack(Packed::one(self.word)) }),
            INT..FLOAT => Unboxed::Int(self.word as i32),
            FLOAT.. => Unboxed::Float(f64::from_bits(self.word - FLOAT)),
        }
    }

    /// The float, if it holds one. An integer is not converted.
    #[inline(always)]
    pub fn as_float(self) -> Option<f64> {
        self.word.checked_sub(FLOAT).map(f64::from_bits)
    }

    /// The integer, if it holds one.
    #[inline(always)]
    pub fn as_int(self) -> Option<i32> {
        if let Unboxed::Int(value) = self.unbox() { Some(value) } else { None }
    }

    /// What it holds, unless that is a number.
    #[inline(always)]
    pub fn as_other(self) -> Option<E> {
        if let Unboxed::Other(other) = self.unbox() { Some(other) } else { None }
    }

    /// Whether both hold the same object, the same variant and scalar, or a number with the same bits.
    #[inline(always)]
    pub fn is_identical(self, other: Self) -> bool {
        self.word == other.word
    }
}

impl<E: Pack<Width = OneWord>> From<f64> for NanBox<E> {
    #[inline(always)]
    fn from(value: f64) -> Self {
        Self::float(value)
    }
}

impl<E: Pack<Width = OneWord>> From<i32> for NanBox<E> {
    #[inline(always)]
    fn from(value: i32) -> Self {
        Self::int(value)
    }
}

impl<E: Pack<Width = OneWord> + fmt::Debug> fmt::Debug for NanBox<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.unbox().fmt(f)
    }
}

// SAFETY: the word is already in the encoding, with numbers above every word of `E`.
unsafe impl<E: Pack> Pack for NanBox<E> {
    type Width = OneWord;
    type TaggedWidth = OneWord;
    const ENCODING: Encoding = E::ENCODING.boxed();

    #[inline(always)]
    fn pack(self) -> Packed {
        Packed::one(self.word)
    }

    #[inline(always)]
    unsafe fn unpack(packed: Packed) -> Self {
        Self { word: packed.word, other: PhantomData }
    }
}

// SAFETY: the one word is a slot whenever `E` may refer, and only `E` carries the brand.
unsafe impl<'m, E: Trace<'m> + Pack> Trace<'m> for NanBox<E> {
    type At<'a> = NanBox<E::At<'a>>;
    const BRANDED: bool = E::BRANDED;
    const SHAPE: Shape = Shape::word(E::ENCODING.refers);

    #[inline(always)]
    fn trace(this: &Self, tracer: &mut Tracer<'_, '_>) {
        // SAFETY: the field is an aligned word in the encoding of `pack`. During `trace` the collector only reads it.
        unsafe { tracer.slot((&raw const this.word).cast_mut()) }
    }

    #[inline(always)]
    fn update(this: &mut Self, tracer: &mut Tracer<'_, '_>) {
        // SAFETY: the field is an aligned word in the encoding of `pack`, and is borrowed uniquely.
        unsafe { tracer.slot(&raw mut this.word) }
    }
}

/// Calling it marks a branch as unlikely.
#[cold]
#[inline]
const fn cold_path() {}
