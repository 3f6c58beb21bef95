//! Finding the lowest row of clear bits in a bitmap, in logarithmic time.
//!
//! A binary tree has a leaf for each word. Each node knows the clear rows at both ends of its part of the bitmap, and
//! the longest one. A change only marks nodes as stale, and the next search recomputes them. So changes stay cheap.

use std::ops::Range;

use gleaner_core::memory::{Table, Zeroable};
use gleaner_core::os::MapError;

const BITS: usize = 64;
/// As many leaves as fill a page with nodes.
const FEWEST_LEAVES: usize = 128;

/// Invariant: the ancestors of a stale node are stale.
#[derive(Clone, Copy, Default)]
struct Node {
    is_current: bool,
    first: u32,
    last: u32,
    longest: u32,
}

// SAFETY: it holds only integers and a flag.
unsafe impl Zeroable for Node {}

#[derive(Default)]
pub(super) struct FirstFit {
    /// The root is node 1, and the second half are the leaves.
    nodes: Option<Table<Node>>,
}

impl FirstFit {
    /// Notes that these bits may have changed.
    #[inline]
    pub(super) fn invalidate(&mut self, bits: Range<usize>) {
        let Some(nodes) = self.nodes.as_deref_mut() else { return };
        let leaves = nodes.len() / 2;
        for word in bits.start / BITS..bits.end.div_ceil(BITS).min(leaves) {
            let mut at = leaves + word;
            while std::mem::take(&mut nodes[at].is_current) {
                at /= 2;
            }
        }
    }

    /// The start of the lowest row of `count` clear bits. `word` gives the bitmap, of which all from bit
    /// `end` on is clear.
    pub(super) fn find(
        &mut self,
        count: usize,
        end: usize,
        word: &impl Fn(usize) -> u64,
    ) -> Result<usize, MapError> {
        let needed = end.div_ceil(BITS).next_power_of_two().max(FEWEST_LEAVES);
        let nodes = match &mut self.nodes {
            Some(nodes) if nodes.len() >= 2 * needed => &mut **nodes,
            place => &mut **place.insert(Table::new(2 * needed)?),
        };
        let leaves = nodes.len() / 2;
        let root = refresh(nodes, 1, leaves * BITS, word);
        if (root.longest as usize) < count {
            return Ok(leaves * BITS - root.last as usize);
        }
        let (mut at, mut start, mut size) = (1, 0, leaves * BITS);
        while at < leaves {
            let (low, high) = (nodes[2 * at], nodes[2 * at + 1]);
            (at, size) = (2 * at, size / 2);
            if (low.longest as usize) < count {
                (at, start) = (at + 1, start + size);
                if (low.last + high.first) as usize >= count {
                    return Ok(start - low.last as usize);
                }
            }
        }
        let starts = (1..count).fold(!word(at - leaves), |clear, _| clear & clear >> 1);
        Ok(start + starts.trailing_zeros() as usize)
    }
}

/// Brings node `at`, which stands for `size` bits, up to date. It recurses no deeper than the tree is high.
fn refresh(nodes: &mut [Node], at: usize, size: usize, word: &impl Fn(usize) -> u64) -> Node {
    if nodes[at].is_current {
        return nodes[at];
    }
    let (first, last, longest) = if size == BITS {
        let bits = word(at - nodes.len() / 2);
        let (mut longest, mut rest) = (0, !bits);
        while rest != 0 {
            rest >>= rest.trailing_zeros();
            longest = rest.trailing_ones().max(longest);
            rest = rest.unbounded_shr(rest.trailing_ones());
        }
        (bits.trailing_zeros(), bits.leading_zeros(), longest)
    } else {
        let half = size / 2;
        let (low, high) = (refresh(nodes, 2 * at, half, word), refresh(nodes, 2 * at + 1, half, word));
        let joined = |near: u32, far: u32| if near as usize == half { near + far } else { near };
        let longest = low.longest.max(high.longest).max(low.last + high.first);
        (joined(low.first, high.first), joined(high.last, low.last), longest)
    };
    nodes[at] = Node { is_current: true, first, last, longest };
    nodes[at]
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn a_search_past_many_holes_reads_only_the_words_that_changed() {
        let (mut tree, reads) = (FirstFit::default(), Cell::new(0));
        let word = |index: usize| {
            reads.set(reads.get() + 1);
            if index < 10_000 { 0xf0f0_f0f0_f0f0_f0f0 } else { 0 }
        };
        assert_eq!(tree.find(38, 10_000 * BITS, &word), Ok(10_000 * BITS));
        reads.set(0);
        tree.invalidate(100..104);
        assert_eq!(tree.find(5, 10_000 * BITS, &word), Ok(10_000 * BITS));
        assert!(reads.get() <= 2);
    }
}
