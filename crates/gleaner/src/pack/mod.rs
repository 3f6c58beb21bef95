//! Values that change in one atomic store.
//!
//! The write barrier remembers only the address of a slot, and not its type. So the collector must be able to tell from
//! any word alone whether it is a reference, and every word that may hold one uses the same encoding:
//!
//! | Top 16 bits | The rest |
//! |---|---|
//! | 0 | zero for `None`, or an object's address with a variant's number in its low three bits |
//! | 1 | another variant's number, then up to 32 bits of payload |
//! | 2 | a `NanBox`'s `i32` |
//! | 3 and up | a `NanBox`'s `f64`, offset |
//!
//! Invariant: a word is a reference only if its top 16 bits are zero. Any other word decodes to an address outside
//! every heap, so the collector needs only a mask and its usual range check. Rust's own layout of an enum would not do:
//! it is unspecified, and its tag and payload cannot be changed in one store.
//!
//! A 64-bit payload goes in a second word, which the collector never reads, and in which every bit pattern is valid. A
//! flag in the first word says so. The flag uses bits that otherwise only a [`NanBox`](crate::NanBox) sets, and there
//! is no clash because a `NanBox` never has a second word.

mod encoding;
mod width;

pub use encoding::{Encoding, Packed, Tag, Variant};
pub(crate) use encoding::{IMMEDIATE, address_in};
pub use width::{OneWord, TwoWords, Width};

/// A small `Copy` value that fits a [`Field`](crate::Field) or a [`Handle`](crate::Handle). Derive it.
///
/// It is implemented for `Gc`, numbers, `bool`, `char`, [`NanBox`](crate::NanBox) and an `Option` of any of these. It
/// can be derived for a struct of one packed field, and for an enum each of whose variants holds nothing, one `Gc`, one
/// scalar or another such enum. At most eight variants in all hold a `Gc`. An enum packs into one word, or into two if
/// a variant holds a 64-bit number.
///
/// ```
/// use gleaner::{Field, Gc, Pack, Trace};
///
/// #[derive(Clone, Copy, Trace, Pack)]
/// enum Value<'m> {
///     Nil,
///     Int(i32),
///     Text(Gc<'m, str>),
///     Pair(Gc<'m, [Field<Value<'m>>; 2]>),
/// }
/// assert_eq!(size_of::<Field<Value>>(), 8);
/// ```
///
/// # Safety
/// Implementations other than the derived ones are not supported. `pack` must follow `ENCODING`, and the
/// type may hold nothing but a `Gc` or a scalar.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not fit in a `Field` or a `Handle`",
    note = "derive `Pack` for an enum of references and scalars, or use a `Lock` or a `Root`"
)]
pub unsafe trait Pack: Copy {
    /// The words that the value takes alone.
    #[doc(hidden)]
    type Width: Width;

    /// The words that it takes as an enum's payload.
    #[doc(hidden)]
    type TaggedWidth: Width;

    #[doc(hidden)]
    const ENCODING: Encoding;

    #[doc(hidden)]
    fn pack(self) -> Packed;

    /// # Safety
    /// The first word came from `pack`, and the collector has kept it up to date.
    #[doc(hidden)]
    unsafe fn unpack(packed: Packed) -> Self;
}

macro_rules! scalars {
    ($encoding:ident, $tagged:ty, |$value:ident, $word:ident| $($ty:ty: $pack:expr, $unpack:expr;)*) => {$(
        // SAFETY: a narrow value packs into the low 32 bits, and a wide one unpacks from any word.
        unsafe impl Pack for $ty {
            type Width = OneWord;
            type TaggedWidth = $tagged;
            const ENCODING: Encoding = Encoding::$encoding;

            #[inline(always)]
            fn pack(self) -> Packed {
                let $value = self;
                Packed::one($pack)
            }

            #[inline(always)]
            unsafe fn unpack(Packed { word: $word, .. }: Packed) -> Self {
                $unpack
            }
        }
    )*};
}

scalars! { NARROW, OneWord, |_value, _word|
    (): 0, {};
    bool: _value.into(), _word != 0;
    char: _value.into(), char::from_u32(_word as u32).unwrap_or_default();
    f32: _value.to_bits().into(), f32::from_bits(_word as u32);
    u8: _value.into(), _word as u8;
    u16: _value.into(), _word as u16;
    u32: _value.into(), _word as u32;
    i8: _value.cast_unsigned().into(), _word as i8;
    i16: _value.cast_unsigned().into(), _word as i16;
    i32: _value.cast_unsigned().into(), _word as i32;
}

scalars! { WIDE, TwoWords, |value, word|
    f64: value.to_bits(), f64::from_bits(word);
    u64: value, word;
    i64: value as u64, word as i64;
    usize: value as u64, word as usize;
    isize: value as u64, word as isize;
}

// SAFETY: `None` is the zero word, and `Encoding::optional` checks that no `Some` packs to zero.
unsafe impl<V: Pack> Pack for Option<V> {
    type Width = V::TaggedWidth;
    type TaggedWidth = V::TaggedWidth;
    const ENCODING: Encoding = V::ENCODING.optional();

    #[inline(always)]
    fn pack(self) -> Packed {
        match self {
            None => Packed::one(0),
            Some(value) if const { Self::ENCODING.tags_some(V::ENCODING) } => Variant::SOME.attach(value),
            Some(value) => value.pack(),
        }
    }

    #[inline(always)]
    unsafe fn unpack(packed: Packed) -> Self {
        // SAFETY: a word other than zero came from the matching arm of `pack`.
        (packed.word != 0).then(|| unsafe {
            if const { Self::ENCODING.tags_some(V::ENCODING) } {
                Variant::SOME.detach(packed)
            } else {
                V::unpack(packed)
            }
        })
    }
}
