//! How a pause finds the references from old objects into the collection set, without tracing old space.
//!
//! The write barrier records them in one of two ways. A store into a slot in the heap sets that slot's bit in a card,
//! and queues the card if it was clean. An object whose slots lie outside the heap, such as in a vector, has no
//! cards. It is *logged* instead: put on a list before it changes, to be scanned whole.
//!
//! A pause visits the dirty cards and the logged objects. It remembers again what still refers to a young survivor,
//! and moves what refers to a candidate into that candidate's remembered set.
//!
//! Invariant: every slot of an old object that refers to a young object has a dirty card, or its owner is logged.
//! Once the search for them is done, the same or a remembered set covers the references to candidates.
//!
//! Remembered sets exist only for candidates. Keeping one for every old region would save that search, but the
//! barrier would then have to record every store from one old region into another.

mod candidates;

pub(crate) use candidates::{Candidates, Group, MOST_GROUPS, Referrers};

use gleaner_core::memory::Bytes;

use crate::Object;
use crate::segments::Segments;
use crate::weak::Registration;

/// What a thread or worker gathers for the next pause.
#[derive(Default)]
pub(crate) struct Queues {
    /// The dirty card queue. A card may be in it twice, or be clean again.
    pub(crate) cards: Vec<usize>,
    /// The objects whose header says logged, each once.
    pub(crate) logged: Vec<Object>,
    /// Every pause looks at the young, and only a finished marking at the old.
    pub(crate) young: Watched,
    pub(crate) old: Watched,
}

/// The *watched* objects are those whose death must be noticed: they have a destructor, or are registered for
/// finalization.
#[derive(Default)]
pub(crate) struct Watched {
    pub(crate) destructibles: Segments<Object>,
    pub(crate) finalizable: Segments<Registration>,
}

impl Watched {
    /// The memory that the lists take.
    pub(crate) fn size(&self) -> Bytes {
        self.destructibles.size() + self.finalizable.size()
    }

    /// Takes one segment of either list.
    pub(crate) fn take_segment(&mut self) -> Option<Self> {
        let destructibles =
            self.destructibles.take_segment().map(|destructibles| Self { destructibles, ..Self::default() });
        destructibles
            .or_else(|| Some(Self { finalizable: self.finalizable.take_segment()?, ..Self::default() }))
    }

    pub(crate) fn append(&mut self, other: &mut Self) {
        self.destructibles.append(&mut other.destructibles);
        self.finalizable.append(&mut other.finalizable);
    }
}

impl Queues {
    pub(crate) fn append(&mut self, other: &mut Self) {
        self.cards.append(&mut other.cards);
        self.logged.append(&mut other.logged);
        self.young.append(&mut other.young);
        self.old.append(&mut other.old);
    }

    /// Empties the log, and returns what was in it.
    ///
    /// # Safety
    /// The world must be stopped, and no logged object may have been freed or moved.
    pub(crate) unsafe fn unlog_all(&mut self) -> Vec<Object> {
        for object in &self.logged {
            // SAFETY: each logged object is still at its address, and no other thread changes headers in a stopped
            // world.
            unsafe { object.set_header(object.header().without(crate::object::Header::LOGGED)) }
        }
        std::mem::take(&mut self.logged)
    }
}
