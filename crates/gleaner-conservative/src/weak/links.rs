//! Links, which are words that are zeroed when an object dies.

use gleaner_core::memory::Addr;

use crate::cells::Space;
use crate::map::{AddrMap, shrink_if_sparse, try_insert};

/// When a link is zeroed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strength {
    /// Before finalizers can revive its object.
    Short,
    /// Once not even a finalizer can reach its object.
    Long,
}

/// Why a link was not added or moved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkError {
    /// There is a link at that place already.
    Duplicate,
    /// There is no link to move.
    NotFound,
    /// The system refused the table more memory.
    NoMemory,
}

/// The links.
#[derive(Default)]
pub struct Links {
    /// From each link's place to its object, by `Strength`.
    tables: [AddrMap<Addr>; 2],
}

impl Links {
    /// The place and object of each link.
    pub fn all(&self, strength: Strength) -> impl Iterator<Item = (Addr, Addr)> {
        self.tables[strength as usize].iter().map(|(&place, &object)| (place, object))
    }

    /// Zeroes and removes the links to unreached objects.
    pub(crate) fn clear_dead(&mut self, strength: Strength, space: &Space) {
        let table = &mut self.tables[strength as usize];
        // It keeps room for as many as this cycle made, which the next is likely to make again.
        shrink_if_sparse(table, table.len());
        table.retain(|&place, &mut object| {
            let is_dead = space.is_dead(object);
            // The object that held the link may have been freed by the program.
            if is_dead && !space.is_free(place) {
                // SAFETY: whoever added the link vouched for the place, which has not been reclaimed.
                unsafe { place.as_ptr::<usize>().write_volatile(0) };
            }
            !is_dead
        });
    }

    /// Has the word at `place` zeroed when `object` dies. A link that is there already gets the new object.
    ///
    /// # Safety
    /// `place` must be aligned, and stay writable until the link is removed or an object that holds it dies.
    pub unsafe fn add(&mut self, strength: Strength, place: Addr, object: Addr) -> Result<(), LinkError> {
        let table = &mut self.tables[strength as usize];
        try_insert(table, place, object)
            .or(Err(LinkError::NoMemory))?
            .map_or(Ok(()), |_| Err(LinkError::Duplicate))
    }

    /// Moves a link, leaving both words as they are.
    ///
    /// # Safety
    /// `to` must be aligned, and stay writable until the link is removed or an object that holds it dies.
    pub unsafe fn relocate(&mut self, strength: Strength, from: Addr, to: Addr) -> Result<(), LinkError> {
        let table = &mut self.tables[strength as usize];
        let object = *table.get(&from).ok_or(LinkError::NotFound)?;
        if from != to {
            if table.contains_key(&to) {
                return Err(LinkError::Duplicate);
            }
            try_insert(table, to, object).or(Err(LinkError::NoMemory))?;
            table.remove(&from);
        }
        Ok(())
    }

    /// Removes a link, and says whether there was one.
    pub fn remove(&mut self, strength: Strength, place: Addr) -> bool {
        self.tables[strength as usize].remove(&place).is_some()
    }

    /// Removes the links that lie in objects which are about to be reclaimed.
    pub(crate) fn remove_in_dead(&mut self, space: &Space) {
        for table in &mut self.tables {
            table.retain(|&place, _| !space.is_dead(place));
        }
    }
}
