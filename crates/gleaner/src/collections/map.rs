//! A hash table in the heap: open addressing, with linear probing.

use std::fmt;
use std::hash::{BuildHasher, Hasher};
use std::mem::offset_of;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::{Count, Element, Items, Key, Storage, trace_collection};
use crate::trace::{Shape, Tracer};
use crate::{Field, Full, Mutator, Pack, Trace};

const FIRST_CAPACITY: usize = 4;
/// States of a bucket. An occupied one has its key's hash, with the top bit set.
const NEVER_USED: u64 = 0;
const REMOVED: u64 = 1;
const OCCUPIED: u64 = 1 << 63;

/// A hash map from [`Key`]s to [packed](trait@Pack) values, whose storage is in the heap.
///
/// It changes through `&self` and, like a [`Field`], sits inline in an object or a root. A pause visits
/// only the entries that were written, and never rehashes. A call that returns [`Full`] changes nothing.
/// Each heap hashes with a random seed, so the order of entries differs from run to run.
///
/// Threads may read it at once. If they race to change it then entries may be lost, repeated or given
/// another's value, but memory stays safe.
pub struct GcMap<'m, K, V> {
    storage: Storage<'m, (K, V)>,
    len: Count,
    /// The buckets that are occupied or were: those that lengthen a search.
    used: Count,
}

trace_collection!(GcMap<K, V>);

pub struct Bucket<K: Pack, V: Pack> {
    /// Stored last with Release and loaded first with Acquire, so a new entry is seen whole.
    state: AtomicU64,
    key: Field<K>,
    value: Field<V>,
}

impl<K: Pack, V: Pack> Items for (K, V) {
    type Element = Bucket<K, V>;
}

// SAFETY: the two fields are the only slots.
unsafe impl<K: Pack, V: Pack> Element for Bucket<K, V> {
    const SHAPE: Shape = Shape::LEAF
        .with_member(offset_of!(Self, key), Field::<K>::SLOT)
        .with_member(offset_of!(Self, value), Field::<V>::SLOT);

    fn report(&self, tracer: &mut Tracer<'_, '_>) {
        self.key.report(tracer);
        self.value.report(tracer);
    }
}

impl<K: Pack, V: Pack> Bucket<K, V> {
    fn vacant() -> Self {
        Self { state: AtomicU64::new(NEVER_USED), key: Field::vacant(), value: Field::vacant() }
    }

    #[inline(always)]
    fn state(&self) -> u64 {
        self.state.load(Acquire)
    }

    #[inline]
    fn entry(&self) -> Option<(u64, K, V)> {
        let hash = Some(self.state()).filter(|&state| state >= OCCUPIED)?;
        Some((hash, self.key.try_get()?, self.value.try_get()?))
    }

    #[inline]
    fn fill<S>(&self, m: &Mutator<S>, (hash, key, value): (u64, K, V)) {
        self.key.set(m, key);
        self.value.set(m, value);
        self.state.store(hash, Release);
    }
}

impl<'m, K: Trace<'m> + Pack, V: Trace<'m> + Pack> GcMap<'m, K, V> {
    /// An empty map, which allocates nothing yet.
    #[inline]
    pub fn new() -> Self {
        Self { storage: Storage::new(), len: Count::default(), used: Count::default() }
    }

    /// The number of entries.
    #[inline]
    pub fn len(&self) -> usize {
        self.len.get()
    }

    /// Whether there are none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The value for `key`.
    #[inline]
    pub fn get<S>(&self, m: &Mutator<S>, key: impl Key<K>) -> Option<V> {
        self.find(hash(m, &key), |stored| key.matches(stored))?.value.try_get()
    }

    /// The stored key that `key` matches, and its value.
    #[inline]
    pub fn get_key_value<S>(&self, m: &Mutator<S>, key: impl Key<K>) -> Option<(K, V)> {
        self.find(hash(m, &key), |stored| key.matches(stored))?.entry().map(|(_, key, value)| (key, value))
    }

    /// Whether there is an entry for `key`.
    #[inline]
    pub fn contains_key<S>(&self, m: &Mutator<S>, key: impl Key<K>) -> bool {
        self.get(m, key).is_some()
    }

    /// The entries, in no order. It is fine to remove entries or replace values meanwhile.
    pub fn iter(&self) -> impl Iterator<Item = (K, V)> + use<'m, K, V> {
        self.storage.get().iter().filter_map(Bucket::entry).map(|(_, key, value)| (key, value))
    }

    /// The first entry at or after `position`, and the position after it. Starting from 0, this is
    /// [`iter`](Self::iter) for a loop that has safepoints.
    pub fn entry_from(&self, position: usize) -> Option<(K, V, usize)> {
        let mut rest = self.storage.get().get(position..)?.iter().zip(position + 1..);
        rest.find_map(|(bucket, next)| bucket.entry().map(|(_, key, value)| (key, value, next)))
    }

    /// Sets the value for `key`, and returns the one that it replaces.
    #[inline]
    pub fn insert<S>(&self, m: &'m Mutator<S>, key: K, value: V) -> Result<Option<V>, Full>
    where
        K: Key,
    {
        let hash = hash(m, &key);
        let Some(bucket) = self.find(hash, |stored| key.matches(stored)) else {
            return self.add(m, (hash, key, value)).map(|()| None);
        };
        let old = bucket.value.try_get();
        bucket.value.set(m, value);
        Ok(old)
    }

    /// Takes out the entry for `key`, and returns its value.
    pub fn remove<S>(&self, m: &'m Mutator<S>, key: impl Key<K>) -> Option<V> {
        self.remove_by(m, hash(m, &key), |stored| key.matches(stored)).map(|(_, value)| value)
    }

    /// Takes out the entries for which `keep` returns false.
    pub fn retain<S>(&self, m: &'m Mutator<S>, mut keep: impl FnMut(K, V) -> bool) {
        for bucket in self.storage.get() {
            if bucket.entry().is_some_and(|(_, key, value)| !keep(key, value)) {
                self.empty(m, bucket);
            }
        }
    }

    /// Drops every entry, and the storage.
    pub fn clear<S>(&self, m: &'m Mutator<S>) {
        self.storage.clear(m);
        self.len.set(0);
        self.used.set(0);
    }

    /// Makes room for `additional` more entries.
    pub fn reserve<S>(&self, m: &'m Mutator<S>, additional: usize) -> Result<(), Full> {
        if self.used.get().saturating_add(additional) > most_used(self.storage.get().len()) {
            self.rebuild(m, additional)?;
        }
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn find_key(&self, hash: u64, matches: impl Fn(K) -> bool) -> Option<K> {
        self.find(hash, matches)?.key.try_get()
    }

    pub(crate) fn remove_by<S>(
        &self,
        m: &Mutator<S>,
        hash: u64,
        matches: impl Fn(K) -> bool,
    ) -> Option<(K, V)> {
        let bucket = self.find(hash, matches)?;
        let entry = bucket.entry();
        self.empty(m, bucket);
        entry.map(|(_, key, value)| (key, value))
    }

    fn empty<S>(&self, m: &Mutator<S>, bucket: &Bucket<K, V>) {
        bucket.state.store(REMOVED, Release);
        bucket.key.vacate(m);
        bucket.value.vacate(m);
        self.len.set(self.len().saturating_sub(1));
    }

    #[inline(always)]
    fn find(&self, hash: u64, matches: impl Fn(K) -> bool) -> Option<&'m Bucket<K, V>> {
        for bucket in probe(self.storage.get(), hash) {
            let state = bucket.state();
            if state == hash && bucket.key.try_get().is_some_and(&matches) {
                return Some(bucket);
            }
            if state == NEVER_USED {
                break;
            }
        }
        None
    }

    fn add<S>(&self, m: &'m Mutator<S>, entry: (u64, K, V)) -> Result<(), Full> {
        let mut buckets = self.storage.get();
        loop {
            // Only a race can fill the table while the count says that there is room.
            if self.used.get() < most_used(buckets.len())
                && let Some(bucket) = first_free(buckets, entry.0)
            {
                self.used.set(self.used.get() + usize::from(bucket.state() == NEVER_USED));
                self.len.set(self.len() + 1);
                bucket.fill(m, entry);
                return Ok(());
            }
            buckets = self.rebuild(m, 1)?;
        }
    }

    /// Moves the entries to a table that has room for `additional` more, and has none removed.
    #[inline(never)]
    fn rebuild<S>(&self, m: &'m Mutator<S>, additional: usize) -> Result<&'m [Bucket<K, V>], Full> {
        let entries = || self.storage.get().iter().filter_map(Bucket::entry);
        let len = entries().count();
        // Room for half as many again keeps a map that adds and removes from rebuilding every time.
        let wanted = len.saturating_add(additional.max(len / 2));
        let capacity = wanted.saturating_add(wanted.div_ceil(3)).checked_next_power_of_two();
        let fill = |buckets: &[Bucket<K, V>]| {
            let placed = entries()
                .filter_map(|entry| first_free(buckets, entry.0).map(|free| free.fill(m, entry)))
                .count();
            self.len.set(placed);
            self.used.set(placed);
        };
        self.storage.replace(
            m,
            capacity.unwrap_or(usize::MAX).max(FIRST_CAPACITY),
            |_| Bucket::vacant(),
            fill,
        )
    }
}

impl<'m, K: Trace<'m> + Pack> GcMap<'m, K, ()> {
    /// Adds a key that is not there. If the table must be rebuilt, the cleared keys are left out.
    pub(crate) fn add_weak<S>(
        &self,
        m: &'m Mutator<S>,
        hash: u64,
        key: K,
        is_cleared: impl Fn(K) -> bool,
    ) -> Result<(), Full> {
        if self.used.get() >= most_used(self.storage.get().len()) {
            self.retain(m, |key, ()| !is_cleared(key));
        }
        self.add(m, (hash, key, ()))
    }
}

#[inline(always)]
pub(crate) fn hash<K, S>(m: &Mutator<S>, key: &impl Key<K>) -> u64 {
    let mut hasher = m.attachment().hasher.build_hasher();
    key.hash_key(m, &mut hasher);
    hasher.finish() | OCCUPIED
}

/// Three quarters.
#[inline(always)]
fn most_used(capacity: usize) -> usize {
    capacity - capacity / 4
}

/// Every bucket once, from where `hash` belongs. Their number is a power of two, or none.
#[inline(always)]
fn probe<B>(buckets: &[B], hash: u64) -> impl Iterator<Item = &B> {
    (0..buckets.len()).map(move |step| &buckets[(hash as usize).wrapping_add(step) & (buckets.len() - 1)])
}

#[inline]
fn first_free<K: Pack, V: Pack>(buckets: &[Bucket<K, V>], hash: u64) -> Option<&Bucket<K, V>> {
    probe(buckets, hash).find(|bucket| bucket.state() < OCCUPIED)
}

impl<'m, K: Trace<'m> + Pack, V: Trace<'m> + Pack> Default for GcMap<'m, K, V> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'m, K: Trace<'m> + Pack + fmt::Debug, V: Trace<'m> + Pack + fmt::Debug> fmt::Debug for GcMap<'m, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}
