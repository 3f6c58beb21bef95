//! Which old regions to evacuate, and how many at a time.

use gleaner_core::memory::Bytes;

use crate::remember::MOST_GROUPS;

/// A region fuller than this frees too little for what it costs to copy.
pub(super) const DENSEST: f64 = 0.85;

/// The sparsest of `regions` that together free `wanted`, in groups of about `group` live bytes.
pub(super) fn choose<T: Copy>(
    regions: &[(T, Bytes)],
    region: Bytes,
    wanted: Bytes,
    group: Bytes,
    densest: f64,
) -> Vec<Vec<T>> {
    if wanted == Bytes::ZERO {
        return Vec::new();
    }
    let mut sparse: Vec<_> = regions.iter().filter(|(_, live)| *live <= region.scale(densest)).collect();
    sparse.sort_by_key(|(_, live)| *live);
    let mut groups: Vec<Vec<T>> = Vec::new();
    let (mut freed, mut in_group) = (Bytes::ZERO, Bytes::ZERO);
    for &(id, live) in sparse {
        // Even an almost empty region takes time to sweep.
        let cost = live + region / 64;
        if freed >= wanted {
            break;
        } else if groups.is_empty() || in_group + cost > group {
            if groups.len() == MOST_GROUPS {
                break;
            }
            groups.push(Vec::new());
            in_group = Bytes::ZERO;
        }
        groups.last_mut().expect("one was just added").push(id);
        in_group += cost;
        freed += region - live;
    }
    groups
}

/// How many of `groups` fit in `room`, and at least one, so that there is progress; or `None` if the
/// first is above `hopeless`.
pub(super) fn affordable(groups: impl Iterator<Item = Bytes>, room: Bytes, hopeless: Bytes) -> Option<usize> {
    let mut groups = groups.peekable();
    groups.peek().filter(|&&first| first <= hopeless)?;
    let totals = groups.scan(Bytes::ZERO, |total, work| {
        *total += work;
        Some(*total)
    });
    Some(totals.take_while(|&total| total <= room).count().max(1))
}
