//! A hash map in the heap.
//!
//! The map is a hash trie whose leaves are open-addressed tables. A full leaf is rebuilt as a larger one or, past a
//! fixed size, as a branch of several leaves. So an insertion rehashes at most one leaf, where a single table would
//! rehash every entry. Lookups take no lock: each bucket has a state word that shows whether it changed while it was
//! being read.

use std::fmt;
use std::hash::{BuildHasher, Hasher};

use gleaner_core::trie::{Level, most_used, probe};

use super::table::{Bucket, Entry, NEVER_USED, OCCUPIED, REMOVALS, Reserve, Table, first_free, walk};
use super::{Count, Key, Node, Part, trace_collection};
use crate::seqlock::SeqLock;
use crate::trace::{Shape, Tracer};
use crate::{Full, Mutator, Pack, Trace};

/// A hash map from [`Key`]s to [packed](trait@Pack) values, whose storage is in the heap.
///
/// It changes through `&self` and, like a [`Field`](crate::Field), sits inline in an object or a root.
/// A pause visits only the entries that were written, and an insertion rehashes at most some 1,500, however
/// many there are. A call that returns [`Full`] changes nothing. Each heap hashes with a random seed, so the
/// order of entries differs from run to run.
///
/// The threads of a shared heap may use it at once. Each call on one entry takes effect as one step.
pub struct GcMap<'m, K, V> {
    /// If this is a branch, its count is how many more entries the last `reserve` has left room for.
    root: Table<'m, K, V>,
    len: Count,
    lock: SeqLock,
}

trace_collection!(GcMap<K, V>);

impl<'m, K: Trace<'m> + Pack, V: Trace<'m> + Pack> GcMap<'m, K, V> {
    /// An empty map, which allocates nothing yet.
    #[inline]
    pub fn new() -> Self {
        Self { root: Table::empty(), len: Count::default(), lock: SeqLock::new() }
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
        self.get_key_value(m, key).map(|(_, value)| value)
    }

    /// The stored key that `key` matches, and its value.
    #[inline]
    pub fn get_key_value<S>(&self, m: &Mutator<S>, key: impl Key<K>) -> Option<(K, V)> {
        self.find(hash(m, &key), |stored| key.matches(stored)).map(|(_, key, value)| (key, value))
    }

    /// Whether there is an entry for `key`.
    #[inline]
    pub fn contains_key<S>(&self, m: &Mutator<S>, key: impl Key<K>) -> bool {
        self.get(m, key).is_some()
    }

    /// The entries, in no order. It is fine to remove entries or replace values meanwhile.
    pub fn iter(&self) -> impl Iterator<Item = (K, V)> + use<'m, K, V> {
        self.entries().map(|(_, key, value)| (key, value))
    }

    /// The first entry at or after `position`, and the position after it. Starting from 0, this is
    /// [`iter`](Self::iter) for a loop that has safepoints.
    pub fn entry_from(&self, position: usize) -> Option<(K, V, usize)> {
        walk(self.root.node(), position)
            .find_map(|(bucket, at)| bucket.entry().map(|(_, key, value)| (key, value, at + 1)))
    }

    /// Sets the value for `key`, and returns the one that it replaces.
    #[inline]
    pub fn insert<S>(&self, m: &'m Mutator<S>, key: K, value: V) -> Result<Option<V>, Full>
    where
        K: Key,
    {
        let hash = hash(m, &key);
        let (found, _guard) =
            self.lock.search_then_write(m, || self.find(hash, |stored| key.matches(stored)));
        let Some((bucket, _, old)) = found else {
            return self.add(m, (hash, key, value)).map(|()| None);
        };
        bucket.value.set(m, value);
        Ok(Some(old))
    }

    /// Takes out the entry for `key`, and returns its value.
    pub fn remove<S>(&self, m: &'m Mutator<S>, key: impl Key<K>) -> Option<V> {
        let hash = hash(m, &key);
        let (found, _guard) =
            self.lock.search_then_write(m, || self.find(hash, |stored| key.matches(stored)));
        let (bucket, _, value) = found?;
        self.empty(m, bucket);
        Some(value)
    }

    /// Takes out the entries for which `keep` returns false. One whose value is replaced meanwhile stays.
    pub fn retain<S>(&self, m: &'m Mutator<S>, mut keep: impl FnMut(K, V) -> bool) {
        for (hash, key, value) in self.entries().filter(|&(_, key, value)| !keep(key, value)) {
            // The entry may have moved while `keep` ran.
            let _guard = self.lock.write_if_shared(m);
            if let Some((bucket, _, now)) = self.find(hash, |stored| stored.pack() == key.pack())
                && now.pack() == value.pack()
            {
                self.empty(m, bucket);
            }
        }
    }

    /// Drops every entry, and the storage.
    pub fn clear<S>(&self, m: &'m Mutator<S>) {
        let _guard = self.lock.write_if_shared(m);
        self.root.assign(m, &Table::empty());
        self.len.set(0);
    }

    /// Makes room for `additional` more entries. If there is too little, it rehashes the whole map.
    pub fn reserve<S>(&self, m: &'m Mutator<S>, additional: usize) -> Result<(), Full> {
        let _guard = self.lock.write_if_shared(m);
        let room = match self.root.node() {
            Node::Leaf(buckets) => most_used(buckets.len()).saturating_sub(self.root.count.get()),
            Node::Branch(_) => self.root.count.get(),
        };
        if additional <= room {
            return Ok(());
        }
        let len = self.entries().count();
        Table::<K, V>::check_limit(m, len.saturating_add(additional))?;
        let total = additional.max(len / 2);
        let table = Table::build(m, Level::ROOT, (self.entries(), len), Reserve { total, expected: total })?;
        if matches!(table.node(), Node::Branch(_)) {
            table.count.set(total);
        }
        self.root.assign(m, &table);
        Ok(())
    }

    fn entries(&self) -> impl Iterator<Item = Entry<K, V>> + use<'m, K, V> {
        walk(self.root.node(), 0).filter_map(|(bucket, _)| bucket.entry())
    }

    fn empty<S>(&self, m: &Mutator<S>, bucket: &Bucket<K, V>) {
        bucket.empty(m);
        self.len.set(self.len().saturating_sub(1));
    }

    #[inline(always)]
    fn find(&self, hash: u64, matches: impl Fn(K) -> bool) -> Option<(&'m Bucket<K, V>, K, V)> {
        for bucket in probe(self.root.leaf_for(hash).2, hash as u32) {
            let state = bucket.state();
            if state & !REMOVALS == hash
                && let Some((_, key, value)) = bucket.entry()
                && matches(key)
            {
                return Some((bucket, key, value));
            }
            if state == NEVER_USED {
                break;
            }
        }
        None
    }

    fn add<S>(&self, m: &'m Mutator<S>, entry: Entry<K, V>) -> Result<(), Full> {
        loop {
            let (leaf, level, buckets) = self.root.leaf_for(entry.0);
            if leaf.count.get() < most_used(buckets.len())
                && let Some(bucket) = first_free(buckets, entry.0)
            {
                leaf.count.set(leaf.count.get() + usize::from(bucket.state() == NEVER_USED));
                if !std::ptr::eq(leaf, &self.root) {
                    self.root.count.set(self.root.count.get().saturating_sub(1));
                }
                self.len.set(self.len() + 1);
                bucket.fill(m, entry);
                return Ok(());
            }
            Self::rebuild(m, leaf, level, buckets)?;
        }
    }

    /// Moves a leaf's entries to a new table, which has room for more and no tombstones.
    #[inline(never)]
    fn rebuild<S>(
        m: &'m Mutator<S>,
        leaf: &Table<'m, K, V>,
        level: Level,
        buckets: &[Bucket<K, V>],
    ) -> Result<(), Full> {
        let entries = || buckets.iter().filter_map(Bucket::entry);
        leaf.assign(m, &Table::build(m, level, (entries(), entries().count()), Reserve::default())?);
        Ok(())
    }
}

#[inline(always)]
pub(crate) fn hash<K, S>(m: &Mutator<S>, key: &impl Key<K>) -> u64 {
    let mut hasher = m.attachment().hasher.build_hasher();
    key.hash_key(m, &mut hasher);
    hasher.finish() & !REMOVALS | OCCUPIED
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
