//! A mutable part of an object.
//!
//! Most values are one word, which changes in one step. A 64-bit payload is a second word. If another thread may be
//! using the field, a writer stores those two under one of a few sequence locks, and says so in the first word, which
//! it stores first. So a reader that finds no such mark, before or after it reads the second word, needs no lock.

use std::cell::UnsafeCell;
use std::fmt;
use std::marker::PhantomData;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use crate::Mutator;
use crate::pack::{OneWord, Pack, Packed, Width};
use crate::seqlock::SeqLock;
use crate::trace::{Shape, Trace, Tracer};

#[repr(align(64))]
struct CacheLine(SeqLock);

static LOCKS: [CacheLine; 61] = [const { CacheLine(SeqLock::new()) }; 61];

/// Has the child of a `fork` start with every lock free. Another heap's thread may have been holding one.
#[cfg(unix)]
pub(crate) fn prepare_for_forks() {
    extern "C" fn nothing() {}
    extern "C" fn in_child() {
        LOCKS.iter().for_each(|line| line.0.reset());
    }
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| gleaner_core::os::on_fork(nothing, nothing, in_child));
}

/// A [packed](trait@Pack) value that can be changed through a shared reference.
///
/// Stores release and loads acquire. Threads may race on a field: each read gives a value that was stored.
///
/// A field that can hold a `Gc` sits inline in its object: behind a `Box`, a `Vec` or a
/// [`Lock`](crate::Lock) it is refused.
#[repr(C)]
pub struct Field<V: Pack> {
    word: AtomicU64,
    plain: V::Width,
    /// Invariant in `V`, like any cell.
    value: PhantomData<UnsafeCell<V>>,
}

// SAFETY: every access is atomic, and passes a copy of a `V` from one thread to another.
unsafe impl<V: Pack + Send> Sync for Field<V> {}

impl<V: Pack> Field<V> {
    /// A field that holds `value`.
    #[inline(always)]
    pub fn new(value: V) -> Self {
        Self::from_packed(value.pack())
    }

    /// The value.
    #[inline(always)]
    pub fn get(&self) -> V {
        // SAFETY: the words came from `pack`. Only the collections have vacant fields, and they use `try_get`.
        unsafe { V::unpack(self.load()) }
    }

    /// Replaces the value.
    #[inline(always)]
    pub fn set<K>(&self, m: &Mutator<K>, value: V) {
        self.store(m, value.pack());
    }

    /// The value of an ephemeron whose key is not cleared.
    #[inline(always)]
    pub(crate) fn get_weak<K>(&self, m: &Mutator<K>) -> V {
        if !V::ENCODING.refers {
            return self.get();
        }
        loop {
            // SAFETY: the word is an ephemeron's value.
            let word = unsafe { m.raw.load_weak(self.word.as_ptr()) };
            let packed = if Self::is_wide(word) { self.load_wide(word) } else { Packed::one(word) };
            // A reference that was stored meanwhile must be read as a weak slot too.
            if packed.word == word || Self::is_wide(packed.word) {
                // SAFETY: the words came from `pack`, since the key has not died.
                return unsafe { V::unpack(packed) };
            }
        }
    }

    #[inline(always)]
    fn from_packed(Packed { word, plain }: Packed) -> Self {
        Self { word: AtomicU64::new(word), plain: V::Width::new(plain), value: PhantomData }
    }

    #[inline(always)]
    fn load(&self) -> Packed {
        // Acquire pairs with the Release in `store`, to show the second word and the target's contents.
        let word = self.word.load(Acquire);
        if Self::is_wide(word) { self.load_wide(word) } else { Packed::one(word) }
    }

    #[inline(always)]
    fn is_wide(word: u64) -> bool {
        V::Width::IS_TWO && Packed::is_wide(word)
    }

    /// The value, given that the first word has just been `word`.
    #[inline(always)]
    fn load_wide(&self, word: u64) -> Packed {
        let plain = self.plain.load();
        if !Packed::is_guarded(word) && self.word.load(Acquire) == word {
            Packed { word, plain }
        } else {
            self.load_guarded()
        }
    }

    #[inline(never)]
    fn load_guarded(&self) -> Packed {
        self.guard().read(|| Packed { word: self.word.load(Acquire), plain: self.plain.load() })
    }

    #[inline(always)]
    fn store<K>(&self, m: &Mutator<K>, Packed { word, plain }: Packed) {
        if Self::is_wide(word) {
            // A field that can hold no `Gc` can be lent to another thread whatever its heap.
            if !V::ENCODING.refers || m.attachment().is_shared() {
                return self.store_guarded(m, word, plain);
            }
            self.plain.store(plain);
        }
        self.store_word(m, word);
    }

    #[inline(never)]
    fn store_guarded<K>(&self, m: &Mutator<K>, word: u64, plain: u64) {
        let _turn = self.guard().write();
        self.store_word(m, Packed::guarded(word));
        self.plain.store(plain);
    }

    /// The lock for this field, until it next moves.
    fn guard(&self) -> &'static SeqLock {
        &LOCKS[std::ptr::from_ref(self).addr() / size_of::<Self>() % LOCKS.len()].0
    }

    #[inline(always)]
    fn store_word<K>(&self, m: &Mutator<K>, word: u64) {
        if V::ENCODING.refers {
            // SAFETY: the word follows the encoding. A thread has one running mutator, so any reference
            // in reach is of its heap, and a field in that heap is a slot for as long as its object lives.
            unsafe { m.raw.store(self.word.as_ptr(), word) }
        } else {
            self.word.store(word, Release);
        }
    }
}

/// Vacancy, for the collections: the zero word, even where it is no value. Users never see such a field.
impl<V: Pack> Field<V> {
    #[inline(always)]
    pub(crate) fn vacant() -> Self {
        Self::from_packed(Packed::one(0))
    }

    #[inline(always)]
    pub(crate) fn vacate<K>(&self, m: &Mutator<K>) {
        self.store(m, Packed::one(0));
    }

    #[inline(always)]
    pub(crate) fn try_get(&self) -> Option<V> {
        let packed = self.load();
        // SAFETY: the words came from `pack`, or are zero and that is a value.
        (V::ENCODING.has_zero || packed.word != 0).then(|| unsafe { V::unpack(packed) })
    }

    #[inline(always)]
    pub(crate) fn duplicate(&self) -> Self {
        Self::from_packed(self.load())
    }

    #[inline(always)]
    pub(crate) fn copy_from<K>(&self, m: &Mutator<K>, source: &Self) {
        self.store(m, source.load());
    }
}

impl<V: Pack<Width = OneWord>> Field<V> {
    /// Replaces the value and returns the old one, atomically.
    #[inline]
    pub fn swap<K>(&self, m: &Mutator<K>, value: V) -> V {
        let word = value.pack().word;
        // SAFETY: as in `store` and `get`.
        unsafe {
            let old = if V::ENCODING.refers {
                m.raw.swap(self.word.as_ptr(), word)
            } else {
                self.word.swap(word, AcqRel)
            };
            V::unpack(Packed::one(old))
        }
    }

    /// Replaces the value if it is `current`, atomically. References are compared by identity and numbers
    /// by their bits. Either way the result holds the value that was there.
    #[inline]
    pub fn compare_exchange<K>(&self, m: &Mutator<K>, current: V, new: V) -> Result<V, V> {
        let (current, new) = (current.pack().word, new.pack().word);
        let outcome = if V::ENCODING.refers {
            // SAFETY: as in `store`.
            unsafe { m.raw.compare_exchange(self.word.as_ptr(), current, new) }
        } else {
            self.word.compare_exchange(current, new, AcqRel, Acquire)
        };
        // SAFETY: as in `get`.
        let unpack = |word| unsafe { V::unpack(Packed::one(word)) };
        outcome.map(unpack).map_err(unpack)
    }
}

impl<V: Pack + Default> Default for Field<V> {
    #[inline(always)]
    fn default() -> Self {
        Self::new(V::default())
    }
}

impl<V: Pack> From<V> for Field<V> {
    #[inline(always)]
    fn from(value: V) -> Self {
        Self::new(value)
    }
}

impl<V: Pack + fmt::Debug> fmt::Debug for Field<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get().fmt(f)
    }
}

impl<V: Pack> Field<V> {
    pub(crate) const SLOT: Shape = Shape { has_field: V::ENCODING.refers, ..Shape::word(V::ENCODING.refers) };

    /// The word that may be a slot.
    #[inline(always)]
    pub(crate) fn as_ptr(&self) -> *mut u64 {
        self.word.as_ptr()
    }

    #[inline(always)]
    pub(crate) fn report(&self, tracer: &mut Tracer<'_, '_>) {
        if V::ENCODING.refers {
            // SAFETY: the word of a type that refers follows the encoding.
            unsafe { tracer.slot(self.word.as_ptr()) }
        }
    }
}

// SAFETY: the first word is the only slot, and only `V` carries the brand.
unsafe impl<'m, V: Trace<'m> + Pack> Trace<'m> for Field<V>
where
    for<'a> V::At<'a>: Pack,
{
    type At<'a> = Field<V::At<'a>>;
    const BRANDED: bool = V::BRANDED;
    const SHAPE: Shape = Self::SLOT;
    // Asking for the shape refuses a value that cannot be packed.
    const MISUSE: Option<&'static str> = if Self::SLOT.is_leaf() { None } else { V::MISUSE };

    #[inline(always)]
    fn trace(this: &Self, tracer: &mut Tracer<'_, '_>) {
        this.report(tracer);
    }

    #[inline(always)]
    fn update(this: &mut Self, tracer: &mut Tracer<'_, '_>) {
        this.report(tracer);
    }
}

#[cfg(all(test, unix))]
mod tests {
    use crate::{Field, Heap, Options};

    #[test]
    fn a_lock_that_is_held_at_a_fork_is_free_in_the_child() {
        let (heap, field, mut status) = (Heap::new(Options::new()).unwrap(), Field::new(None), 0);
        heap.attach(|m| field.set(m, Some(7_u64))).unwrap();
        let _turn = field.guard().write();
        // SAFETY: the child uses only atomics, and never returns. The alarm turns a hang into a failure.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                libc::alarm(60);
                libc::_exit((field.get() != Some(7)).into());
            }
            assert_eq!(libc::waitpid(child, &mut status, 0), child);
        }
        assert_eq!(status, 0);
    }
}
