//! The report of what changed between two profiles.

use std::collections::{BTreeMap, BTreeSet};

use super::findings::LEAK_REMEDY;
use super::flame::{self, View};
use super::read::Measure::{Alive, Allocated, Copied};
use super::read::{Frame, HeapProfile, Measure, Names};
use super::sites::{Site, sites, top};
use super::{MOST_ROWS, size};
use crate::report::document::Column::{Figures, Words};
use crate::report::document::{Document, Finding, Section};

/// A change counts once it is this many standard deviations of the sampling error.
const SIGNIFICANT: f64 = 3.0;

#[derive(Clone, Copy)]
struct Change<'a> {
    /// The site in the later profile, or in the earlier one if the later lacks it.
    site: &'a Site<'a>,
    earlier: f64,
    later: f64,
}

impl Change<'_> {
    fn amount(&self) -> f64 {
        self.later - self.earlier
    }
}

fn signed(bytes: f64) -> String {
    format!("{}{}", if bytes < 0.0 { "-" } else { "+" }, size(bytes.abs()))
}

fn changes<'a>([earlier, later]: &'a [BTreeMap<Frame, Site<'a>>; 2], measure: Measure) -> Vec<Change<'a>> {
    let frames: BTreeSet<_> = earlier.keys().chain(later.keys()).collect();
    let change = |frame| {
        let [before, after] =
            [earlier, later].map(|sites| sites.get(frame).map_or(0.0, |it| it.values[measure]));
        Change { site: later.get(frame).unwrap_or_else(|| &earlier[frame]), earlier: before, later: after }
    };
    top(frames.into_iter().map(change), usize::MAX, |change| change.amount().abs())
}

pub(super) fn explain(earlier: &HeapProfile, later: &HeapProfile, names: &mut Names) -> Document {
    let both = [earlier, later].map(sites);
    let [alive, allocated, copied] = [Alive, Allocated, Copied].map(|measure| changes(&both, measure));
    // An estimate of x bytes from samples that are p apart has a variance of at most p times x.
    let is_significant = |change: &&Change<'_>| {
        let variance =
            change.earlier * earlier.period.get() as f64 + change.later * later.period.get() as f64;
        change.amount().abs() > SIGNIFICANT * variance.sqrt()
    };
    let mut findings = Vec::new();
    for (changes, measure, what, remedy) in [
        (&alive, Alive, "alive", LEAK_REMEDY),
        (
            &allocated,
            Allocated,
            "allocated",
            "If the two did the same work, see what changed in it or its callers.",
        ),
    ] {
        let greatest = |grows| changes.iter().filter(is_significant).find(|it| (it.amount() > 0.0) == grows);
        let directions = [(true, "more", remedy), (false, "less", "None is needed.")];
        findings.extend(directions.into_iter().filter_map(|(grows, direction, remedy)| {
            let change @ Change { site, earlier, later } = greatest(grows)?;
            Some(Finding {
                claim: format!(
                    "{} has {} {direction} {what}.",
                    site.frame.describe(names),
                    size(change.amount().abs())
                ),
                evidence: format!(
                    "It went from {} to {}.{}",
                    size(*earlier),
                    size(*later),
                    site.context(measure, names)
                ),
                remedy: remedy.into(),
            })
        }));
    }
    if findings.is_empty() {
        findings.push(Finding {
            claim: "No site changed by more than sampling explains.".into(),
            evidence: format!("Samples were about {} apart.", earlier.period.max(later.period)),
            remedy: "To see smaller changes, sample more often, as with `--sample-every 16k`.".into(),
        });
    }

    let table = |title, changes: &[Change<'_>]| {
        let row = |it: &Change<'_>| {
            vec![signed(it.amount()), size(it.earlier), size(it.later), it.site.frame.describe(names)]
        };
        let columns = &[Figures("change"), Figures("earlier"), Figures("later"), Words("site")];
        Section::table(title, "The greatest changes first.", columns, changes.iter().take(MOST_ROWS).map(row))
    };
    let tables = [
        table("Change in bytes alive", &alive),
        table("Change in bytes allocated", &allocated),
        table("Change in bytes copied", &copied),
    ];
    let view = |label, measure, shown| View { label, measure, shown };
    let views = [
        view("Bytes alive, later", Alive, 1),
        view("Bytes alive, earlier", Alive, 0),
        view("Bytes allocated, later", Allocated, 1),
        view("Bytes allocated, earlier", Allocated, 0),
    ];
    let fact = |label, measure| {
        let [before, after] = [earlier, later].map(|heap| heap.total[measure]);
        (label, format!("{} → {} ({})", size(before), size(after), signed(after - before)))
    };
    let notices: BTreeSet<_> = earlier.notices.iter().chain(&later.notices).cloned().collect();
    Document {
        title: "Difference between two heap profiles".into(),
        notices: notices.into_iter().collect(),
        facts: vec![fact("Alive", Alive), fact("Allocated", Allocated)],
        findings,
        sections: [flame::section(&[earlier, later], &views, names)]
            .into_iter()
            .chain(tables)
            .flatten()
            .collect(),
    }
}
