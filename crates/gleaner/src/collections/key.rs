//! How a map hashes and compares its keys.

use std::hash::{Hash, Hasher};

use crate::{ByIdentity, Gc, Mutator};

/// A key of a [`GcMap`](crate::GcMap) or, as `Key<Stored>`, something to look such a key up by.
///
/// Integers, `bool`, `char`, `Gc<str>` and `Gc<[u8]>` are keys by value, and the last two can be looked up
/// by `&str` and `&[u8]`. [`ByIdentity`] makes a key of any object.
///
/// Keys that match must hash alike, and go on doing so while they are in a map. If not, the map gives
/// wrong answers, but memory stays safe. The collector never calls these methods.
pub trait Key<Stored = Self> {
    /// Feeds the key to `state`. For an object's identity, write [`Gc::identity_hash`].
    fn hash_key<K>(&self, m: &Mutator<K>, state: &mut impl Hasher);

    /// Whether this is the same key as `stored`.
    fn matches(&self, stored: Stored) -> bool;
}

macro_rules! by_value {
    ($($query:ty => $stored:ty),* ; |$this:ident, $other:ident| $matches:expr) => {$(
        impl Key<$stored> for $query {
            #[inline(always)]
            fn hash_key<K>(&self, _: &Mutator<K>, state: &mut impl Hasher) {
                (*self).hash(state);
            }

            #[inline(always)]
            fn matches(&self, $other: $stored) -> bool {
                let $this = *self;
                $matches
            }
        }
    )*};
    ($($scalar:ty),*) => { by_value!($($scalar => $scalar),*; |this, stored| this == stored); };
}

by_value!(bool, char, i8, i16, i32, i64, isize, u8, u16, u32, u64, usize);
by_value!(&str => Gc<'_, str>, &[u8] => Gc<'_, [u8]>; |this, stored| *this == *stored);
by_value!(Gc<'_, str> => Self, Gc<'_, [u8]> => Self; |this, stored| Gc::ptr_eq(this, stored) || *this == *stored);

impl<T: ?Sized> Key for ByIdentity<'_, T> {
    #[inline]
    fn hash_key<K>(&self, m: &Mutator<K>, state: &mut impl Hasher) {
        state.write_u64(Gc::identity_hash(self.0, m));
    }

    #[inline]
    fn matches(&self, stored: Self) -> bool {
        Gc::ptr_eq(self.0, stored.0)
    }
}
