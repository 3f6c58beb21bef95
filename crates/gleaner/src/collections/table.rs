//! The nodes of a [`GcMap`](super::GcMap), which is a [hash trie](gleaner_core::trie).

use std::mem::offset_of;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use gleaner_core::trie::{FANOUT, Level, MOST_DEPTH, probe, with_slack};

use super::{Element, Items, Node, Part};
use crate::trace::{Shape, Tracer};
use crate::{Field, Full, Mutator, Pack};

/// States of a bucket. `REMOVED` is a tombstone. An occupied bucket has the top bit set, and 32 bits of its key's hash.
pub(super) const NEVER_USED: u64 = 0;
const REMOVED: u64 = 1;
pub(super) const OCCUPIED: u64 = 1 << 63;
/// The bits between the hash and the top bit count the bucket's removals. A reader that sees the same state before and
/// after it reads the key and the value knows that they belong to one entry.
pub(super) const REMOVALS: u64 = OCCUPIED - ONE_REMOVAL;
const ONE_REMOVAL: u64 = 1 << 32;

/// A *position* names a bucket of the trie, for iteration. Its low bits are the bucket's index in its leaf. Above them
/// is one digit for each branch on the path to that leaf.
const BUCKET_BITS: u32 = 32;
const DIGIT_BITS: u32 = FANOUT.ilog2() + 1;

/// A hash, a key and its value.
pub(super) type Entry<K, V> = (u64, K, V);

/// A leaf or a branch. A leaf's count is the number of its occupied buckets and tombstones, since both lengthen a
/// search.
pub(super) type Table<'m, K, V> = Part<'m, (K, V)>;

pub struct Bucket<K: Pack, V: Pack> {
    /// Stored last with Release and loaded first with Acquire, so a new entry is seen whole.
    state: AtomicU64,
    pub(super) key: Field<K>,
    pub(super) value: Field<V>,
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
    pub(super) fn state(&self) -> u64 {
        self.state.load(Acquire)
    }

    #[inline]
    pub(super) fn entry(&self) -> Option<Entry<K, V>> {
        let state = Some(self.state()).filter(|&state| state >= OCCUPIED)?;
        let entry = (state & !REMOVALS, self.key.try_get()?, self.value.try_get()?);
        (self.state() == state).then_some(entry)
    }

    #[inline]
    pub(super) fn fill<S>(&self, m: &Mutator<S>, (hash, key, value): Entry<K, V>) {
        self.key.set(m, key);
        self.value.set(m, value);
        self.state.store(hash | self.state() & REMOVALS, Release);
    }

    pub(super) fn empty<S>(&self, m: &Mutator<S>) {
        self.state.store(REMOVED | self.state().wrapping_add(ONE_REMOVAL) & REMOVALS, Release);
        self.key.vacate(m);
        self.value.vacate(m);
    }
}

#[inline]
pub(super) fn first_free<K: Pack, V: Pack>(buckets: &[Bucket<K, V>], hash: u64) -> Option<&Bucket<K, V>> {
    probe(buckets, hash as u32).find(|bucket| bucket.state() < OCCUPIED)
}

/// How many entries a new table must have room for, beyond those that it starts with.
#[derive(Clone, Copy, Default)]
pub(super) struct Reserve {
    /// The number for the whole map.
    pub(super) total: usize,
    /// The share of them that would come to this table, if hashes were perfectly even.
    pub(super) expected: usize,
}

impl Reserve {
    /// The expected share plus seven standard deviations, which random hashes exceed once in a trillion times.
    fn room(self) -> usize {
        self.expected.saturating_add(7 * self.expected.isqrt() + 16).min(self.total)
    }
}

impl<'m, K: Pack + 'm, V: Pack + 'm> Table<'m, K, V> {
    /// The leaf for `hash`, with its level and its buckets.
    #[inline(always)]
    pub(super) fn leaf_for(&self, hash: u64) -> (&Self, Level, &'m [Bucket<K, V>]) {
        let (mut table, mut level) = (self, Level::ROOT);
        loop {
            match table.node() {
                Node::Leaf(buckets) => return (table, level, buckets),
                Node::Branch(children) => {
                    (table, level) = (&children[level.child(hash as u32)], level.below())
                }
            }
        }
    }

    /// A table for `level` with `entries`, of which there are `len`, and room for more.
    pub(super) fn build<S>(
        m: &'m Mutator<S>,
        level: Level,
        (entries, len): (impl Iterator<Item = Entry<K, V>>, usize),
        reserve: Reserve,
    ) -> Result<Self, Full> {
        let Some(capacity) = level.buckets_for(with_slack(len).max(len.saturating_add(reserve.room())))
        else {
            let mut shares = level.deal(entries, |entry| entry.0 as u32);
            let reserve = Reserve { expected: reserve.expected.div_ceil(FANOUT), ..reserve };
            return Self::branch(m, FANOUT, |child| {
                let share = std::mem::take(&mut shares[child]);
                let len = share.len();
                Self::build(m, level.below(), (share.into_iter(), len), reserve)
            });
        };
        let (table, buckets) = Self::leaf(m, capacity, |_| Bucket::vacant())?;
        let placed = entries.filter_map(|entry| first_free(buckets, entry.0).map(|free| free.fill(m, entry)));
        table.count.set(placed.count());
        Ok(table)
    }

    /// Fails, as one allocation would, if so many buckets are more than the heap's limit.
    pub(super) fn check_limit<S>(m: &'m Mutator<S>, buckets: usize) -> Result<(), Full> {
        Self::check_size(m, buckets, |_| Bucket::vacant())
    }
}

/// Returns the buckets from `position` to the end of their leaf, and the position of the first. If that leaf has none
/// left, returns those of the next leaf.
pub(super) fn buckets_from<'m, K: Pack + 'm, V: Pack + 'm>(
    node: Node<'m, (K, V)>,
    position: usize,
    depth: u32,
) -> Option<(&'m [Bucket<K, V>], usize)> {
    // The bits of a position that are for this node and those below.
    let bits = BUCKET_BITS + DIGIT_BITS * (MOST_DEPTH - depth);
    let (above, within) = (position >> bits << bits, position & ((1 << bits) - 1));
    match node {
        Node::Leaf(buckets) => buckets.get(within..).filter(|rest| !rest.is_empty()).zip(Some(position)),
        Node::Branch(children) => {
            let shift = bits - DIGIT_BITS;
            children.iter().enumerate().skip(within >> shift).find_map(|(digit, child)| {
                buckets_from(child.node(), position.max(above | digit << shift), depth + 1)
            })
        }
    }
}

/// Every bucket of a trie at or after `position`, each with its own position.
pub(super) fn walk<'m, K: Pack + 'm, V: Pack + 'm>(
    root: Node<'m, (K, V)>,
    position: usize,
) -> impl Iterator<Item = (&'m Bucket<K, V>, usize)> + use<'m, K, V> {
    let is_valid = position >> (BUCKET_BITS + DIGIT_BITS * MOST_DEPTH) == 0;
    let first = buckets_from(root, position, 0).filter(|_| is_valid);
    std::iter::successors(first, move |&(buckets, first)| buckets_from(root, first + buckets.len(), 0))
        .flat_map(|(buckets, first)| buckets.iter().zip(first..))
}
