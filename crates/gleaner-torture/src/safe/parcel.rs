//! Parcels: objects that threads pass to each other through mailboxes, and write to at the same time.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use gleaner::{Bytes, Ephemeron, Field, FinalizationQueue, Full, Gc, Leaf, Lock, Pinned, Root, Trace, Weak};

use super::Mutator;
use super::witness::{Ledger, Witness};

const MAILBOXES: usize = 96;
const LONGEST_NOTE: u64 = 12;
const MOST_DRAFTS: usize = 2;
/// The most that a parcel and its notes take in the heap.
pub const PARCEL_SIZE: Bytes = Bytes::new(192 + (2 + MOST_DRAFTS) * 8 * (2 + LONGEST_NOTE as usize));

/// An array whose words are computed from the first, so that any thread can check any note.
type Note<'m> = Gc<'m, [u64]>;
type Mailbox<'m> = Field<Option<Gc<'m, Parcel<'m>>>>;

#[derive(Trace)]
pub struct Parcel<'m> {
    pub serial: u64,
    note: Field<Note<'m>>,
    /// Every thread that writes to it races to log it, and races the marker to trace it.
    drafts: Gc<'m, Lock<Vec<Note<'m>>>>,
    /// The note before the present one. A thread that finds it alive may bring it back.
    former: Field<Weak<'m, [u64]>>,
    /// Its key is `drafts`, so it is never cleared while the parcel is held.
    annex: Ephemeron<'m, Lock<Vec<Note<'m>>>, Note<'m>>,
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

pub fn check_note(note: &[u64]) {
    let expected = |first: u64| (0..note_length(first)).map(move |index| first.rotate_left(index as u32));
    let is_whole = note.first().is_some_and(|&first| expected(first).eq(note.iter().copied()));
    assert!(is_whole, "a note of {} words is damaged", note.len());
}

impl<'m> Parcel<'m> {
    pub fn check(&self, m: &Mutator, serial: u64) {
        assert!(self.serial == serial, "expected parcel {serial:x}, found {:x}", self.serial);
        let (key, annex) = self.annex.get(m).expect("an ephemeron with a live key was cleared");
        assert!(Gc::ptr_eq(key, self.drafts), "parcel {serial:x} has an ephemeron with another key");
        self.drafts.read(m).iter().chain([&self.note.get(), &annex]).for_each(|note| check_note(note));
        self.witness.0.check(serial)
    }

    pub fn check_hash(&self, hash: u64) {
        // Relaxed: only this word matters.
        let first = self.hash.0.compare_exchange(0, hash, Ordering::Relaxed, Ordering::Relaxed).err();
        assert!(first.is_none_or(|first| first == hash), "parcel {:x} has two identity hashes", self.serial);
    }

    pub fn rewrite(&self, m: &'m Mutator, random: &mut Rng) -> Result<(), Full> {
        let revived = self.former.get().upgrade(m).filter(|_| random.bool());
        let draft = revived.map_or_else(|| note(m, random.u64(..)), Ok)?;
        check_note(&draft);
        if random.bool() {
            self.annex.replace(m, draft).expect("an ephemeron with a live key was cleared");
            return Ok(());
        }
        self.former.set(m, Weak::new(m, self.note.get())?);
        let mut drafts = self.drafts.write(m);
        drafts.push(draft);
        if drafts.len() > MOST_DRAFTS {
            self.note.set(m, drafts.remove(0));
            drafts.shrink_to_fit();
        }
        Ok(())
    }
}

pub struct Mailboxes {
    boxes: Root<Gc<'static, [Mailbox<'static>]>>,
    /// Any thread may take back a dead parcel that another registered.
    returned: FinalizationQueue<Parcel<'static>>,
    /// The serial numbers of the registered parcels that have not been taken back.
    registered: Mutex<HashSet<u64>>,
}

impl Mailboxes {
    pub fn new(m: &Mutator) -> Self {
        let boxes = m.root(m.alloc_slice(MAILBOXES, |_| Mailbox::new(None)).expect("the heap is empty"));
        Self { boxes, returned: FinalizationQueue::new(m), registered: Mutex::default() }
    }

    /// Pins a note that other threads may be using.
    pub fn pin_a_note(&self, m: &Mutator, random: &mut Rng) -> Option<Pinned<[u64]>> {
        Some(m.pin(self.boxes.get(m)[random.usize(..MAILBOXES)].get()?.note.get()))
    }

    /// Returns a parcel from the finalization queue if there is one. Otherwise returns the contents of a random
    /// mailbox, and may put a new parcel there.
    pub fn visit<'m>(
        &'m self,
        m: &'m Mutator,
        ledger: &Arc<Ledger>,
        random: &mut Rng,
    ) -> Result<Option<Gc<'m, Parcel<'m>>>, Full> {
        if let Some(parcel) = self.returned.pop(m) {
            assert!(self.registered.lock().unwrap().remove(&parcel.serial), "a parcel came back twice");
            return Ok(Some(parcel));
        }
        // Most visits go to the first few, where threads collide; the rest hold parcels that grow old.
        let busy = random.usize(1..=MAILBOXES);
        let mailbox = &self.boxes.get(m)[random.usize(..busy) * busy / MAILBOXES];
        if random.bool() {
            return Ok(mailbox.get());
        }
        let serial = random.u64(..);
        let (first, drafts) = (note(m, serial)?, m.try_alloc(Lock::new(Vec::new()))?);
        let parcel = m.try_alloc(Parcel {
            serial,
            note: Field::new(first),
            drafts,
            former: Field::new(Weak::new(m, first)?),
            annex: Ephemeron::new(m, drafts, note(m, !serial)?)?,
            hash: Leaf(AtomicU64::new(0)),
            witness: Leaf(ledger.witness(serial)),
        })?;
        if random.u32(..8) == 0 {
            self.registered.lock().unwrap().insert(serial);
            self.returned.register(m, parcel);
        }
        let parcel = Some(parcel);
        if random.bool() {
            return Ok(mailbox.swap(m, parcel));
        }
        Ok(mailbox.compare_exchange(m, mailbox.get(), parcel).unwrap_or_else(|winner| winner))
    }
}
