//! What one profile says should change.

use super::read::Measure::{Alive, AliveAt25, AliveAt50, AliveAt75, Allocated, Copied, Objects};
use super::read::{HeapProfile, Measure, Names};
use super::sites::{Site, top};
use super::size;
use crate::report::document::Finding;
use crate::report::units::{count, percent};

/// A change of fewer samples than this may be chance.
const FEWEST_SAMPLES: f64 = 8.0;
const MOST_LEAKS: usize = 3;

pub(super) const LEAK_REMEDY: &str = "If its objects should die, find what holds them: `--snapshot` gives the path \
                                      from a root. If they are a cache, bound it.";

pub(super) fn all(heap: &HeapProfile, sites: &[&Site<'_>], names: &Names) -> Vec<Finding> {
    let share = |site: &Site<'_>, measure| percent(site.values[measure] / heap.total[measure]);
    let greatest = |measure: Measure| top(sites.iter().copied(), 1, |site| site.values[measure]).pop();
    let leaks = top(sites.iter().copied().filter(|site| keeps_growing(site, heap)), MOST_LEAKS, |it| {
        it.values[Alive]
    });
    let mut findings: Vec<_> = leaks.iter().map(|site| of_growth(site, heap, names)).collect();

    findings.extend(greatest(Copied).map(|site| Finding {
        claim: format!(
            "The objects of {} cause {} of the copying.",
            site.frame.describe(names),
            share(site, Copied)
        ),
        evidence: format!(
            "Pauses copied {} of them, out of {} in all.{}",
            size(site.values[Copied]),
            size(heap.total[Copied]),
            site.context(Copied, names)
        ),
        remedy:
            "An object is copied when it is alive at a pause. Let go of these sooner, or reuse them.".into(),
    }));
    findings.extend(greatest(Alive).filter(|_| leaks.is_empty()).map(|site| Finding {
        claim: format!("{} made {} of what is alive.", site.frame.describe(names), share(site, Alive)),
        evidence: format!(
            "That is {}. No site is seen to keep growing.{}",
            size(site.values[Alive]),
            site.context(Alive, names)
        ),
        remedy: "To need less memory, keep fewer of its objects or make them smaller.".into(),
    }));
    findings.extend(
        greatest(Allocated).map(|site| Finding {
            claim: format!(
                "{} allocates most, {} of all bytes.",
                site.frame.describe(names),
                share(site, Allocated)
            ),
            evidence: format!(
                "That is {} in {}.{}",
                size(site.values[Allocated]),
                count(site.values[Objects] as usize, "object"),
                site.context(Allocated, names)
            ),
            remedy:
                "Collections come in proportion to allocation. Allocate less here, as by reusing a buffer."
                    .into(),
        }),
    );
    if findings.is_empty() {
        findings.push(Finding {
            claim: "No allocation was sampled.".into(),
            evidence: format!(
                "A sample is taken about once in {}, and the program allocated less.",
                heap.period
            ),
            remedy: "Run it for longer, or sample more often, as with `--sample-every 1k`.".into(),
        });
    }
    findings
}

/// Whether the site's live bytes grow in both halves of the run, as a leak's do. That rules out a table built at the
/// start, which has stopped growing by the middle, and one built at the end, which has not begun by then. The bounds
/// are loose because collections grow rarer as a heap grows.
fn keeps_growing(site: &Site<'_>, heap: &HeapProfile) -> bool {
    let [first, second, third, last] =
        [AliveAt25, AliveAt50, AliveAt75, Alive].map(|measure| site.values[measure]);
    let never_shrinks = third >= 0.95 * second && last >= 0.95 * third;
    let grows_in_both_halves = second - first >= 0.05 * last && last - second >= 0.2 * last;
    never_shrinks && grows_in_both_halves && last - first >= FEWEST_SAMPLES * heap.period.get() as f64
}

fn of_growth(site: &Site<'_>, heap: &HeapProfile, names: &Names) -> Finding {
    let [first, second, third, last] =
        [AliveAt25, AliveAt50, AliveAt75, Alive].map(|it| size(site.values[it]));
    let doubt = match heap.collections {
        [_, Some(0..50)] => {
            " No collection examined the old objects in the second half, so some may be dead."
        }
        _ => "",
    };
    Finding {
        claim: format!(
            "{} keeps growing, and has {} of what is alive.",
            site.frame.describe(names),
            percent(site.values[Alive] / heap.total[Alive])
        ),
        evidence: format!(
            "After each quarter of the run's allocation it had {first}, {second}, {third} and {last} alive.{doubt}{}",
            site.context(Alive, names)
        ),
        remedy: LEAK_REMEDY.into(),
    }
}
