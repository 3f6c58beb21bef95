//! How a pause finds the references from old objects into what it evacuates.
//!
//! A store into an old object dirties that slot's bit in a card, or logs the whole object. A pause
//! visits those, remembers again what still refers to a survivor, and files what refers to a candidate
//! in that candidate's set.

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

/// Objects whose death must be noticed.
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
            // SAFETY: the caller's promise.
            unsafe { object.set_header(object.header().without(crate::object::Header::LOGGED)) }
        }
        std::mem::take(&mut self.logged)
    }
}
