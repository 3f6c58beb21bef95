//! A hash table of ephemerons, for runtimes that own their layout.
//!
//! The collector only clears entries. The table drops them when it would otherwise grow, so its size stays
//! in proportion to the most that were alive at once.

use std::fmt;
use std::iter::successors;

use gleaner_core::memory::Addr;
use gleaner_core::sync::Ordering::Acquire;

use crate::runtime::Word;
use crate::{Full, Mutator, Object, Runtime, TypeInfo};

const FEWEST_BUCKETS: usize = 8;

#[repr(C)]
struct Entry<S> {
    key: S,
    value: S,
    next: S,
    hash: u32,
}

/// A hash table whose entries last only while their keys are alive.
///
/// With [`identity_hash`](Mutator::identity_hash) it is a weak-keyed map; with a hash of the contents and
/// [`find`](Self::find) it is an intern table. Keys and values are words as slots hold them. A value may
/// refer to its own key or to others.
///
/// This is a view. The table lives in the first slot of one of the runtime's objects, where zero is an
/// empty one, and the references to its storage carry the tags of a key.
pub struct WeakTable<'m, R: Runtime> {
    mutator: &'m Mutator<R>,
    /// Refers to the buckets, whose body counts the entries, cleared ones included.
    slot: *mut R::Slot,
}

impl<'m, R: Runtime> WeakTable<'m, R> {
    const ENTRY: &'static TypeInfo = &TypeInfo::new("weak table entry", size_of::<Entry<R::Slot>>())
        .with_references(0b100)
        .with_ephemeron();
    const BUCKETS: &'static TypeInfo = &TypeInfo::new("weak table buckets", size_of::<usize>())
        .with_elements(size_of::<R::Slot>())
        .with_element_references(1);

    /// The table in `holder`.
    ///
    /// # Safety
    /// `holder` must be initialised and not stale, and its body must start with an ordinary slot that is
    /// used for nothing else. No other thread may use the table while this one changes it.
    pub unsafe fn of(mutator: &'m Mutator<R>, holder: Object) -> Self {
        // SAFETY: the caller's promise.
        Self { mutator, slot: unsafe { holder.body() }.cast() }
    }

    /// A key with this hash that `matches`.
    pub fn find(&self, hash: u64, mut matches: impl FnMut(R::Slot) -> bool) -> Option<R::Slot> {
        let alike = self.with_hash(hash).filter_map(|(_, entry)| self.read(entry));
        alike.map(|(key, _)| key).find(|&key| matches(key))
    }

    /// The value for `key`, which is compared as a word.
    pub fn get(&self, hash: u64, key: R::Slot) -> Option<R::Slot> {
        Some(self.read(self.locate(hash, key)?.1)?.1)
    }

    /// Sets the value for `key`. It never collects, and changes nothing if the heap is full.
    ///
    /// # Safety
    /// Neither word may be stale.
    ///
    /// # Panics
    /// If `key` is not a reference.
    pub unsafe fn insert(&self, hash: u64, key: R::Slot, value: R::Slot) -> Result<(), Full> {
        let target = self.mutator.referent(key).expect("the key of a weak table is a reference").addr();
        let refer_to = |object: Object| key.moved::<R>(target, object.addr());
        // SAFETY: the table's objects are current and ours to change, and the new one is initialised at once.
        unsafe {
            if let Some((_, entry)) = self.locate(hash, key) {
                self.mutator.store(&raw mut (*entry).value, value);
                return Ok(());
            }
            let roomy = self.follow(self.slot).filter(|&buckets| *count_of(buckets) < buckets.length());
            let buckets = roomy.map_or_else(|| self.rebuild(refer_to), Ok)?;
            let (entry, hash) = (self.mutator.try_allocate_uninit(Self::ENTRY, 0)?, shorten(hash));
            entry.body().cast::<Entry<R::Slot>>().write(Entry { key, value, next: R::Slot::default(), hash });
            self.link(buckets, entry.body().cast(), refer_to(entry));
        }
        Ok(())
    }

    /// Takes out the entry for `key`, and returns its value.
    pub fn remove(&self, hash: u64, key: R::Slot) -> Option<R::Slot> {
        let (link, entry) = self.locate(hash, key)?;
        // SAFETY: the table's objects are current and ours to change.
        unsafe {
            self.mutator.store(link, self.load(&raw mut (*entry).next));
            *count_of(self.follow(self.slot)?) -= 1;
        }
        Some(self.read(entry)?.1)
    }

    /// The keys that have not been found dead, with their values, in no order.
    pub fn entries(&self) -> impl Iterator<Item = (R::Slot, R::Slot)> {
        self.all().filter_map(|(_, entry)| self.read(entry))
    }

    /// Moves the entries that are not cleared to new buckets, which they at most half fill.
    fn rebuild(&self, refer_to: impl Fn(Object) -> R::Slot) -> Result<Object, Full> {
        let uncleared = self.all().filter(|&(_, entry)| self.load(entry.cast()) != R::Slot::default());
        let kept: Vec<_> = uncleared.map(|(link, entry)| (entry, self.load(link))).collect();
        let length = (2 * kept.len()).next_power_of_two().max(FEWEST_BUCKETS);
        // SAFETY: the buckets are initialised at once, and the entries are current.
        unsafe {
            let buckets = self.mutator.try_allocate_uninit(Self::BUCKETS, length)?;
            count_of(buckets).write(0);
            buckets.elements().cast::<R::Slot>().write_bytes(0, length);
            kept.into_iter().for_each(|(entry, reference)| self.link(buckets, entry, reference));
            self.mutator.store(self.slot, refer_to(buckets));
            Ok(buckets)
        }
    }

    /// # Safety
    /// `buckets` must be such an object, and `reference` must refer to `entry`.
    unsafe fn link(&self, buckets: Object, entry: *mut Entry<R::Slot>, reference: R::Slot) {
        // SAFETY: the caller's promise.
        unsafe {
            let head = self.head(buckets, (*entry).hash);
            self.mutator.store(&raw mut (*entry).next, self.load(head));
            self.mutator.store(head, reference);
            *count_of(buckets) += 1;
        }
    }

    fn locate(&self, hash: u64, key: R::Slot) -> Option<Link<R>> {
        self.with_hash(hash).find(|&(_, entry)| self.load(entry.cast()) == key)
    }

    fn with_hash(&self, hash: u64) -> impl Iterator<Item = Link<R>> {
        let hash = shorten(hash);
        let chain = self.follow(self.slot).into_iter().flat_map(move |it| self.chain(self.head(it, hash)));
        // SAFETY: a chain holds entries.
        chain.filter(move |&(_, entry)| unsafe { (*entry).hash } == hash)
    }

    fn all(&self) -> impl Iterator<Item = Link<R>> {
        self.follow(self.slot).into_iter().flat_map(move |buckets| {
            // SAFETY: the table's slot refers to buckets.
            let (first, length) = unsafe { (buckets.elements().cast::<R::Slot>(), buckets.length()) };
            (0..length).flat_map(move |index| self.chain(first.wrapping_add(index)))
        })
    }

    fn chain(&self, head: *mut R::Slot) -> impl Iterator<Item = Link<R>> {
        // SAFETY: a bucket and an entry's `next` refer to entries.
        let at = |link| Some((link, unsafe { self.follow(link)?.body() }.cast::<Entry<R::Slot>>()));
        // SAFETY: as above.
        successors(at(head), move |&(_, entry)| at(unsafe { &raw mut (*entry).next }))
    }

    fn head(&self, buckets: Object, hash: u32) -> *mut R::Slot {
        // SAFETY: callers pass buckets, whose length is a power of two.
        unsafe { buckets.elements().cast::<R::Slot>().add(hash as usize & (buckets.length() - 1)) }
    }

    fn read(&self, entry: *mut Entry<R::Slot>) -> Option<(R::Slot, R::Slot)> {
        // SAFETY: callers pass current entries.
        let [key, value] = unsafe {
            [&raw mut (*entry).key, &raw mut (*entry).value].map(|slot| self.mutator.load_weak(slot))
        };
        (key != R::Slot::default()).then_some((key, value))
    }

    fn follow(&self, slot: *mut R::Slot) -> Option<Object> {
        self.mutator.referent(self.load(slot))
    }

    fn load(&self, slot: *mut R::Slot) -> R::Slot {
        // SAFETY: callers pass slots of the table. Acquire pairs with the Release in `Mutator::store`.
        unsafe { R::Slot::load(Addr::new(slot), Acquire) }
    }
}

/// The slot that refers to an entry, and the entry.
type Link<R> = (*mut <R as Runtime>::Slot, *mut Entry<<R as Runtime>::Slot>);

/// # Safety
/// `buckets` must be such an object.
unsafe fn count_of(buckets: Object) -> *mut usize {
    // SAFETY: the caller's promise.
    unsafe { buckets.body().cast() }
}

/// Mixes first, so that a hash with regular low bits does no harm.
fn shorten(hash: u64) -> u32 {
    ((hash ^ hash >> 32).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) as u32
}

impl<R: Runtime> fmt::Debug for WeakTable<'_, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WeakTable").finish_non_exhaustive()
    }
}
