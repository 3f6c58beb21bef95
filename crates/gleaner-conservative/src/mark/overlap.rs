//! How often a worker looks at the marks of the other side.
//!
//! A look usually fetches a cache line that another core has just written, and takes longer than all the rest
//! of marking an object. In most programs it finds nothing, since workers are in different parts of the graph.
//! So a worker that has found little goes without looking for more and more rounds. If it strays into a part
//! that is done, it repeats about as much work as it had just done usefully, and then looks every time again.

/// The most rounds from one look to the next.
const LONGEST_GAP: u8 = 32;
/// Repeating one task in this many costs less than looking.
const TOLERATED: usize = 16;

#[derive(Default)]
pub(crate) struct Overlap {
    gap: u8,
    left: u8,
}

impl Overlap {
    /// Whether to look in the round that begins now.
    pub(super) fn should_check(&mut self) -> bool {
        self.left.checked_sub(1).map(|left| self.left = left).is_none()
    }

    /// Learns from a round of `steps` tasks, which `met` so many objects that the other side had marked.
    pub(super) fn record(&mut self, met: usize, steps: usize) {
        self.gap = if met > steps / TOLERATED { 0 } else { (2 * self.gap).clamp(1, LONGEST_GAP) };
        self.left = self.gap;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_worker_looks_seldom_while_it_is_apart_and_always_once_it_is_not() {
        let mut overlap = Overlap::default();
        let mut looks = |rounds, met| {
            (0..rounds).filter(|_| overlap.should_check().then(|| overlap.record(met, 256)).is_some()).count()
        };
        assert!(looks(1000, 3) < 40);
        assert!(looks(100, 100) >= 100 - usize::from(LONGEST_GAP));
        assert_eq!(looks(100, 100), 100);
    }
}
