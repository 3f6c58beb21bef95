//! Greying millions of objects at once, as the roots or one logged object may need.
//!
//! Nobody can go on until such a scan is over, and a task for each object would spend most of that time
//! waiting for the kernel to supply the worklist's pages. So where the objects lie close together they are
//! noted in bitmaps, each of which is one task until a marker comes to it.

use gleaner_core::memory::Addr;

use crate::region::{Attributes, RegionMap};

/// The words of the heap that one bitmap covers.
const SECTION_WORDS: usize = 32 << 10;
/// A set is not worth setting up for fewer objects.
const FEWEST_OBJECTS: usize = 4096;
/// A section gets its bitmap after this many objects, so that a sparse one never takes much more than tasks.
const FEWEST_IN_SECTION: u32 = 256;

/// The grey objects of one section of the heap.
pub(crate) struct GreyBitmap {
    section: usize,
    bits: Box<[u64; SECTION_WORDS / 64]>,
}

impl GreyBitmap {
    /// Visits the objects, highest first, so that they come off a worklist in the order of their addresses.
    pub(super) fn for_each(&self, map: RegionMap, mut visit: impl FnMut(Addr)) {
        for (index, mut word) in self.bits.iter().copied().enumerate().rev() {
            while let Some(bit) = word.checked_ilog2() {
                word ^= 1 << bit;
                visit(map.address(self.section * SECTION_WORDS + index * 64 + bit as usize));
            }
        }
    }
}

/// Gathers the objects of one scan.
#[derive(Default)]
pub(crate) struct GreySet {
    offered: usize,
    /// For each section, the objects offered so far or, from `FEWEST_IN_SECTION` up, the place of its bitmap.
    sections: Vec<u32>,
    pub(super) bitmaps: Vec<GreyBitmap>,
}

impl GreySet {
    /// Takes `object` if that is worthwhile. If not, the caller must grey it.
    #[inline(always)]
    pub(crate) fn try_add(&mut self, map: RegionMap, object: Addr) -> bool {
        if self.offered < FEWEST_OBJECTS || !map.at(object).has(Attributes::OLD) {
            self.offered += 1;
            return false;
        }
        let (section, bit) = (map.bit(object) / SECTION_WORDS, map.bit(object) % SECTION_WORDS);
        let place = self.sections.get(section).and_then(|entry| entry.checked_sub(FEWEST_IN_SECTION));
        let Some(bitmap) = place.and_then(|place| self.bitmaps.get_mut(place as usize)) else {
            self.count(section);
            return false;
        };
        bitmap.bits[bit / 64] |= 1 << (bit % 64);
        true
    }

    #[inline(never)]
    fn count(&mut self, section: usize) {
        self.sections.resize(self.sections.len().max(section + 1), 0);
        self.sections[section] += 1;
        if self.sections[section] == FEWEST_IN_SECTION {
            self.sections[section] += self.bitmaps.len() as u32;
            self.bitmaps.push(GreyBitmap { section, bits: Box::new([0; SECTION_WORDS / 64]) });
        }
    }
}
