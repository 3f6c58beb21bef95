//! Links, which are words that are zeroed when an object dies, and toggle references.

use gleaner_core::memory::Addr;
use gleaner_core::trace::Worklist;

use crate::block::Space;
use crate::map::{AddrMap, shrink_if_sparse};
use crate::{Locked, Toggle};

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
}

#[derive(Default)]
pub(crate) struct Links {
    /// From each link's place to its object, by `Strength`.
    tables: [AddrMap<Addr>; 2],
    toggles: Worklist<(Addr, Toggle)>,
}

impl Links {
    pub(crate) fn for_each_root(&self, visit: impl FnMut(Addr)) {
        self.toggles
            .as_slice()
            .iter()
            .filter(|toggle| toggle.1 == Toggle::Strong)
            .map(|toggle| toggle.0)
            .for_each(visit);
    }

    pub(crate) fn all(&self, strength: Strength) -> &AddrMap<Addr> {
        &self.tables[strength as usize]
    }

    fn clear_dead(&mut self, strength: Strength, space: &Space) {
        self.tables[strength as usize].retain(|&place, &mut object| {
            let is_dead = space.is_dead(object);
            // The object that held the link may have been freed by the program.
            if is_dead && !space.is_free(place) {
                // SAFETY: whoever added the link vouched for the place, which has not been reclaimed.
                unsafe { place.as_ptr::<usize>().write_volatile(0) };
            }
            !is_dead
        });
    }
}

impl Locked {
    /// Has the word at `place` zeroed when `object` dies. A link that is there already gets the new object.
    ///
    /// # Safety
    /// `place` must be aligned, and stay writable until the link is removed or an object that holds it dies.
    pub unsafe fn add_link(&self, strength: Strength, place: Addr, object: Addr) -> Result<(), LinkError> {
        let table = &mut self.links.borrow_mut().tables[strength as usize];
        table.insert(place, object).map_or(Ok(()), |_| Err(LinkError::Duplicate))
    }

    /// Moves a link, leaving both words as they are.
    ///
    /// # Safety
    /// `to` must be as for [`add_link`](Self::add_link).
    pub unsafe fn move_link(&self, strength: Strength, from: Addr, to: Addr) -> Result<(), LinkError> {
        let table = &mut self.links.borrow_mut().tables[strength as usize];
        let object = *table.get(&from).ok_or(LinkError::NotFound)?;
        if from != to {
            if table.contains_key(&to) {
                return Err(LinkError::Duplicate);
            }
            table.remove(&from);
            table.insert(to, object);
        }
        Ok(())
    }

    /// Removes a link, and says whether there was one.
    pub fn remove_link(&self, strength: Strength, place: Addr) -> bool {
        self.links.borrow_mut().tables[strength as usize].remove(&place).is_some()
    }

    /// Adds a reference whose strength the host decides before each collection.
    pub fn add_toggle(&self, object: Addr, toggle: Toggle) {
        self.links.borrow_mut().toggles.push((object, toggle));
    }

    pub(crate) fn update_toggles(&self) {
        self.revise_toggles(|object, _| self.heap.host.toggle(object));
    }

    fn revise_toggles(&self, revise: impl Fn(Addr, Toggle) -> Toggle) {
        let toggles = std::mem::take(&mut self.links.borrow_mut().toggles);
        for &(object, toggle) in toggles.as_slice() {
            match revise(object, toggle) {
                Toggle::Drop => {}
                toggle => self.add_toggle(object, toggle),
            }
        }
    }

    pub(crate) fn clear_short_links(&self) {
        self.links.borrow_mut().clear_dead(Strength::Short, &self.heap.space);
    }

    /// Also drops what refers to, or lies in, the objects that are about to be reclaimed.
    pub(crate) fn clear_long_links(&self) {
        let space = &self.heap.space;
        self.revise_toggles(|object, toggle| if space.is_dead(object) { Toggle::Drop } else { toggle });
        let mut links = self.links.borrow_mut();
        links.clear_dead(Strength::Long, space);
        for table in &mut links.tables {
            table.retain(|&place, _| !space.is_dead(place));
            shrink_if_sparse(table);
        }
    }
}
