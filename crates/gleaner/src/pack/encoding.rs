//! The arithmetic of the encoding that the parent module describes.

use super::Pack;

/// The low bits of an address, which hold a variant's number.
pub(crate) const TAG_MASK: u64 = 7;
const REFERENCE_TAGS: u64 = TAG_MASK + 1;
/// The least word that is not a reference.
pub(super) const IMMEDIATE: u64 = 1 << 48;
/// Says, in a type of two words, that the payload is the second.
const WIDE: u64 = IMMEDIATE << 1;
/// Says of such a payload that it was stored under a lock. See `Field`.
const GUARDED: u64 = IMMEDIATE << 2;
const NARROW_BITS: u32 = 32;
const MOST_VARIANTS: usize = 60_000;

/// A value as it is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packed {
    pub(crate) word: u64,
    /// An enum's 64-bit payload.
    pub(crate) plain: u64,
}

impl Packed {
    #[inline(always)]
    pub(crate) const fn one(word: u64) -> Self {
        Self { word, plain: 0 }
    }

    /// Whether the first `word` of a type of two words is to be read with the second.
    #[inline(always)]
    pub(crate) const fn is_wide(word: u64) -> bool {
        word & WIDE != 0
    }

    #[inline(always)]
    pub(crate) const fn is_guarded(word: u64) -> bool {
        word & GUARDED != 0
    }

    #[inline(always)]
    pub(crate) const fn guarded(word: u64) -> u64 {
        word | GUARDED
    }
}

#[derive(Clone, Copy, Debug)]
enum Form {
    /// An address with no tag.
    Reference,
    /// Up to 32 raw bits.
    Narrow,
    /// 64 raw bits.
    Wide,
    /// A word whose top 16 bits are 0 or 1.
    Tagged,
    /// A word that uses the whole encoding.
    Boxed,
}

/// How a type uses its first word. A type that cannot be encoded fails to compute one.
#[derive(Clone, Copy, Debug)]
pub struct Encoding {
    form: Form,
    /// Whether the word may be a reference. If not, it is no slot and needs no barrier.
    pub(crate) refers: bool,
    /// Whether the zero word is a value.
    pub(crate) has_zero: bool,
}

impl Encoding {
    pub(crate) const REFERENCE: Self = Self { form: Form::Reference, refers: true, has_zero: false };
    pub(super) const NARROW: Self = Self { form: Form::Narrow, refers: false, has_zero: true };
    pub(super) const WIDE: Self = Self { form: Form::Wide, refers: false, has_zero: true };

    /// The encoding of an enum with these payloads.
    pub const fn of_enum(payloads: &[Self]) -> Self {
        assert!(payloads.len() <= MOST_VARIANTS, "a packed enum has at most 60,000 variants");
        let references = count_references(payloads);
        assert!(
            references <= REFERENCE_TAGS,
            "at most 8 variants of a packed enum hold a `Gc`: let the rarer ones share a variant that \
             points to an enum, a trait object or `Erased`"
        );
        Self { form: Form::Tagged, refers: references > 0, has_zero: false }
    }

    pub(super) const fn optional(self) -> Self {
        let form = match self.form {
            Form::Reference | Form::Narrow | Form::Wide => Form::Tagged,
            Form::Tagged | Form::Boxed => {
                assert!(!self.has_zero, "an `Option` of an `Option` cannot be packed: derive an enum");
                self.form
            }
        };
        Self { form, refers: self.refers, has_zero: true }
    }

    /// Whether this option must tag its payload to tell it from `None`.
    pub(super) const fn tags_some(self, payload: Self) -> bool {
        payload.is_scalar()
    }

    pub(super) const fn boxed(self) -> Self {
        assert!(
            matches!(self.form, Form::Reference | Form::Tagged),
            "a `NanBox` holds a `Gc`, an `Option` or an enum that derives `Pack`"
        );
        Self { form: Form::Boxed, ..self }
    }

    const fn is_scalar(self) -> bool {
        matches!(self.form, Form::Narrow | Form::Wide)
    }
}

const fn count_references(mut payloads: &[Encoding]) -> u64 {
    let mut count = 0;
    while let [payload, rest @ ..] = payloads {
        assert!(
            payload.is_scalar() || matches!(payload.form, Form::Reference),
            "a variant of a packed enum holds nothing, one `Gc` or one scalar, not an option or another enum"
        );
        count += payload.refers as u64;
        payloads = rest;
    }
    count
}

/// Which variant a word is. Those that hold a reference are numbered from 0, and the others from 8.
#[derive(Clone, Copy, Debug)]
pub struct Tag(u64);

impl Tag {
    pub(super) const SOME: Self = Self(REFERENCE_TAGS);

    /// The tag of variant `index` of an enum with these payloads.
    pub const fn of_variant(payloads: &[Encoding], index: usize) -> Self {
        Encoding::of_enum(payloads);
        let references = count_references(payloads.split_at(index).0);
        Self(if payloads[index].refers { references } else { REFERENCE_TAGS + index as u64 - references })
    }

    /// The tag of a packed enum.
    #[inline(always)]
    pub fn of(Packed { word, .. }: Packed) -> Self {
        Self(if word < IMMEDIATE {
            word & TAG_MASK
        } else {
            REFERENCE_TAGS + u64::from((word >> NARROW_BITS) as u16)
        })
    }

    /// Whether the tags are equal.
    #[inline(always)]
    pub fn is(self, other: Self) -> bool {
        self.0 == other.0
    }

    /// Packs a variant with this tag.
    #[inline(always)]
    pub fn attach<P: Pack>(self, payload: P) -> Packed {
        let bits = payload.pack().word;
        let immediate = || IMMEDIATE | (self.0 - REFERENCE_TAGS) << NARROW_BITS;
        match P::ENCODING.form {
            Form::Narrow => Packed::one(immediate() | bits),
            Form::Wide => Packed { word: immediate() | WIDE, plain: bits },
            _ => Packed::one(bits + self.0),
        }
    }

    /// The payload of a variant with this tag.
    ///
    /// # Safety
    /// The first word came from `attach` with the same tag and type.
    #[inline(always)]
    pub unsafe fn detach<P: Pack>(self, packed: Packed) -> P {
        let bits = match P::ENCODING.form {
            Form::Narrow => u64::from(packed.word as u32),
            Form::Wide => packed.plain,
            // A subtraction, unlike a mask, folds into the offsets of the loads that follow.
            _ => packed.word - self.0,
        };
        // SAFETY: these are the bits that `attach` was given or, for a wide payload, some other number.
        unsafe { P::unpack(Packed::one(bits)) }
    }
}
