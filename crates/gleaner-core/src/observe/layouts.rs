//! Counts of the layouts of scanned objects.

use std::collections::BTreeMap;

/// Where an object's references are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Layout {
    /// All are in the first 16 words after the header. Bit `i` is set if word `i` holds one.
    Bitmap(u16),
    /// One lies beyond those words.
    Overflow,
    /// Its elements are references.
    ReferenceArray,
    /// Its elements are structs with references.
    StructArray,
}

/// An estimate of how many objects of each layout were scanned.
#[derive(Clone, Debug, Default)]
pub struct LayoutCounts(BTreeMap<Layout, f64>);

impl LayoutCounts {
    /// Counts a sample that stands for `objects`.
    pub fn add(&mut self, layout: Layout, objects: f64) {
        *self.0.entry(layout).or_default() += objects;
    }

    /// Each bitmap that was seen, in decimal and in order, and then the other three layouts by name.
    pub(super) fn lines(&self) -> impl Iterator<Item = (String, u64)> {
        let bitmaps = self.0.iter().filter_map(|(layout, &count)| match layout {
            Layout::Bitmap(bits) => Some((bits.to_string(), count)),
            _ => None,
        });
        let others = [
            ("bitmap-overflow", Layout::Overflow),
            ("ref-array", Layout::ReferenceArray),
            ("vtype-array", Layout::StructArray),
        ];
        bitmaps
            .chain(
                others.map(|(name, layout)| (name.to_owned(), self.0.get(&layout).copied().unwrap_or(0.0))),
            )
            .map(|(name, count)| (name, (count + 0.5) as u64))
    }
}
