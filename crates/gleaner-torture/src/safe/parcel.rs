//! Objects that threads pass around and write to at the same time.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use fastrand::Rng;
use gleaner::{Bytes, Field, Full, Gc, Leaf, Lock, Root, Trace};

use super::Mutator;
use super::witness::{Ledger, Witness};

const MAILBOXES: usize = 96;
const LONGEST_NOTE: u64 = 12;
const MOST_DRAFTS: usize = 2;
/// The most that a parcel and its notes take in the heap.
pub const PARCEL_SIZE: Bytes = Bytes::new(128 + (1 + MOST_DRAFTS) * 8 * (2 + LONGEST_NOTE as usize));

/// Words that follow from the first, so that any thread can check any note.
type Note<'m> = Gc<'m, [u64]>;
type Mailbox<'m> = Field<Option<Gc<'m, Parcel<'m>>>>;

#[derive(Trace)]
pub struct Parcel<'m> {
    pub serial: u64,
    note: Field<Note<'m>>,
    /// Every thread that writes to it races to log it, and races the marker to trace it.
    drafts: Gc<'m, Lock<Vec<Note<'m>>>>,
    /// The first identity hash that any thread saw, or 0.
    hash: Leaf<AtomicU64>,
    witness: Leaf<Witness>,
}

fn note_length(first: u64) -> usize {
    (1 + first % LONGEST_NOTE) as usize
}

fn note(m: &Mutator, first: u64) -> Result<Note<'_>, Full> {
    m.alloc_slice(note_length(first), |index| first.rotate_left(index as u32))
}

impl<'m> Parcel<'m> {
    pub fn check(&self, m: &Mutator, serial: u64) {
        assert!(self.serial == serial, "expected parcel {serial:x}, found {:x}", self.serial);
        let expected = |first: u64| (0..note_length(first)).map(move |index| first.rotate_left(index as u32));
        for note in self.drafts.read(m).iter().chain([&self.note.get()]) {
            let is_whole = note.first().is_some_and(|&first| expected(first).eq(note.iter().copied()));
            assert!(is_whole, "parcel {serial:x} has a damaged note of {} words", note.len());
        }
        self.witness.0.check(serial)
    }

    pub fn check_hash(&self, hash: u64) {
        // Relaxed: only this word matters.
        let first = self.hash.0.compare_exchange(0, hash, Ordering::Relaxed, Ordering::Relaxed).err();
        assert!(first.is_none_or(|first| first == hash), "parcel {:x} has two identity hashes", self.serial);
    }

    pub fn rewrite(&self, m: &'m Mutator, random: &mut Rng) -> Result<(), Full> {
        let draft = note(m, random.u64(..))?;
        let mut drafts = self.drafts.write(m);
        drafts.push(draft);
        if drafts.len() > MOST_DRAFTS {
            self.note.set(m, drafts.remove(0));
            drafts.shrink_to_fit();
        }
        Ok(())
    }
}

pub struct Mailboxes(Root<Gc<'static, [Mailbox<'static>]>>);

impl Mailboxes {
    pub fn new(m: &Mutator) -> Self {
        Self(m.root(m.alloc_slice(MAILBOXES, |_| Mailbox::new(None)).expect("the heap is empty")))
    }

    /// Returns what is in some mailbox, which keeps it or gets a new parcel.
    pub fn visit<'m>(
        &'m self,
        m: &'m Mutator,
        ledger: &Arc<Ledger>,
        random: &mut Rng,
    ) -> Result<Option<Gc<'m, Parcel<'m>>>, Full> {
        // Most visits go to the first few, where threads collide; the rest hold parcels that grow old.
        let busy = random.usize(1..=MAILBOXES);
        let mailbox = &self.0.get(m)[random.usize(..busy) * busy / MAILBOXES];
        if random.bool() {
            return Ok(mailbox.get());
        }
        let serial = random.u64(..);
        let note = Field::new(note(m, serial)?);
        let drafts = m.try_alloc(Lock::new(Vec::new()))?;
        let witness = Leaf(ledger.witness(serial));
        let parcel =
            Some(m.try_alloc(Parcel { serial, note, drafts, hash: Leaf(AtomicU64::new(0)), witness })?);
        if random.bool() {
            return Ok(mailbox.swap(m, parcel));
        }
        Ok(mailbox.compare_exchange(m, mailbox.get(), parcel).unwrap_or_else(|winner| winner))
    }
}
