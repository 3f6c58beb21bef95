//! The arithmetic of the encoding that the parent module describes.

use super::Pack;

/// The low bits of an address, which hold a variant's number.
const TAG_MASK: u64 = 7;
const REFERENCE_TAGS: u64 = TAG_MASK + 1;
/// The least word that is not a reference.
pub(crate) const IMMEDIATE: u64 = 1 << 48;
/// In a type of two words, this flag says that the payload is in the second word.
const WIDE: u64 = IMMEDIATE << 1;
/// This flag says that the second word was stored under a sequence lock. See the `field` module.
const GUARDED: u64 = IMMEDIATE << 2;
const NARROW_BITS: u32 = 32;
const MOST_VARIANTS: u64 = 60_000;

/// The address that `word` refers to. If it is not a reference, the result lies outside every heap.
#[inline(always)]
pub(crate) fn address_in(word: u64) -> usize {
    (word & !TAG_MASK) as usize
}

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

/// How a type uses its first word. For a type that cannot be packed, evaluating this constant fails the build.
#[derive(Clone, Copy, Debug)]
pub struct Encoding {
    form: Form,
    /// Whether the word may be a reference. If not, it is not a slot and needs no barrier.
    pub(crate) refers: bool,
    /// Whether the zero word is a value.
    pub(crate) has_zero: bool,
    /// How many tags it takes as an enum's payload.
    tags: Tags,
}

/// How many tags are used by variants that hold a reference, and how many by the others, which are *immediates*.
#[derive(Clone, Copy, Debug)]
struct Tags {
    references: u64,
    immediates: u64,
}

impl Tags {
    const REFERENCE: Self = Self { references: 1, immediates: 0 };
    const IMMEDIATE: Self = Self { references: 0, immediates: 1 };

    const fn sum(mut payloads: &[Encoding]) -> Self {
        let mut sum = Self { references: 0, immediates: 0 };
        while let [payload, rest @ ..] = payloads {
            assert!(
                payload.is_scalar() || !payload.has_zero && !matches!(payload.form, Form::Boxed),
                "a variant of a packed enum cannot hold an `Option` or a `NanBox`: give each case its own variant"
            );
            sum.references += payload.tags.references;
            sum.immediates += payload.tags.immediates;
            payloads = rest;
        }
        sum
    }
}

impl Encoding {
    pub(crate) const REFERENCE: Self =
        Self { form: Form::Reference, refers: true, has_zero: false, tags: Tags::REFERENCE };
    pub(super) const NARROW: Self =
        Self { form: Form::Narrow, refers: false, has_zero: true, tags: Tags::IMMEDIATE };
    pub(super) const WIDE: Self = Self { form: Form::Wide, ..Self::NARROW };

    /// The encoding of an enum with these payloads.
    pub const fn of_enum(payloads: &[Self]) -> Self {
        let tags = Tags::sum(payloads);
        assert!(tags.immediates <= MOST_VARIANTS, "a packed enum has at most 60,000 variants");
        assert!(
            tags.references <= REFERENCE_TAGS,
            "at most 8 variants of a packed enum hold a `Gc`, counting those of the enums in it: let the rarer ones \
             share a variant that points to an enum, a trait object or `Erased`"
        );
        Self { form: Form::Tagged, refers: tags.references > 0, has_zero: false, tags }
    }

    pub(super) const fn optional(self) -> Self {
        let form = match self.form {
            Form::Reference | Form::Narrow | Form::Wide => Form::Tagged,
            Form::Tagged | Form::Boxed => {
                assert!(!self.has_zero, "an `Option` of an `Option` cannot be packed: derive an enum");
                self.form
            }
        };
        Self { form, has_zero: true, ..self }
    }

    /// Whether this option must tag its payload to tell it from `None`.
    pub(super) const fn tags_some(self, payload: Self) -> bool {
        payload.is_scalar()
    }

    pub(crate) const fn boxed(self) -> Self {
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

/// The tag in a packed enum's word. Those of references are numbered from 0, and the others from 8.
#[derive(Clone, Copy, Debug)]
pub struct Tag(u64);

impl Tag {
    /// The tag of a packed enum.
    #[inline(always)]
    pub fn of(Packed { word, .. }: Packed) -> Self {
        Self(if word < IMMEDIATE {
            word & TAG_MASK
        } else {
            REFERENCE_TAGS + u64::from((word >> NARROW_BITS) as u16)
        })
    }
}

/// One variant of a packed enum, identified by how many tags the variants before it use. A variant that holds another
/// enum uses one tag for each variant of that enum.
#[derive(Clone, Copy, Debug)]
pub struct Variant(Tags);

impl Variant {
    pub(super) const SOME: Self = Self(Tags::sum(&[]));

    /// Variant `index` of an enum with these payloads.
    pub const fn at(payloads: &[Encoding], index: usize) -> Self {
        Encoding::of_enum(payloads);
        Self(Tags::sum(payloads.split_at(index).0))
    }

    /// Whether `tag` is one of this variant's, given that it holds a `P`.
    #[inline(always)]
    pub fn has<P: Pack>(self, Tag(tag): Tag) -> bool {
        tag.wrapping_sub(self.0.references) < P::ENCODING.tags.references
            || tag.wrapping_sub(REFERENCE_TAGS + self.0.immediates) < P::ENCODING.tags.immediates
    }

    /// Packs this variant.
    #[inline(always)]
    pub fn attach<P: Pack>(self, payload: P) -> Packed {
        let Packed { word, plain } = payload.pack();
        let immediate = IMMEDIATE | self.0.immediates << NARROW_BITS;
        match P::ENCODING.form {
            Form::Narrow => Packed::one(immediate | word),
            Form::Wide => Packed { word: immediate | WIDE, plain: word },
            _ => Packed { word: word + self.shift::<P>(word), plain },
        }
    }

    /// The payload of this variant.
    ///
    /// # Safety
    /// The first word came from `attach` with the same variant and type.
    #[inline(always)]
    pub unsafe fn detach<P: Pack>(self, Packed { word, plain }: Packed) -> P {
        let payload = match P::ENCODING.form {
            Form::Narrow => Packed::one(u64::from(word as u32)),
            Form::Wide => Packed::one(plain),
            // A subtraction, unlike a mask, folds into the offsets of the loads that follow.
            _ => Packed { word: word - self.shift::<P>(word), plain },
        };
        // SAFETY: these are the bits that `attach` was given. A wide payload may come from another store, but every bit
        // pattern is valid for it.
        unsafe { P::unpack(payload) }
    }

    /// What to add to the word of a reference or an inner enum to give it the outer enum's tag. `word` may be the word
    /// before or after that addition.
    #[inline(always)]
    fn shift<P: Pack>(self, word: u64) -> u64 {
        let is_reference = P::ENCODING.tags.immediates == 0 || word < IMMEDIATE;
        if is_reference { self.0.references } else { self.0.immediates << NARROW_BITS }
    }
}
