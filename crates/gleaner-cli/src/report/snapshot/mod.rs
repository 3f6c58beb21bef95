//! The report of a snapshot.

mod dominators;
mod paths;
mod read;
mod retention;
#[cfg(test)]
mod tests;

use gleaner_core::memory::Bytes;
use paths::Paths;
pub(super) use read::Graph;
use retention::{AccumulationPoint, Retention, Type};

use super::document::Column::{Figures, Shares, Words};
use super::document::{Body, Document, Entry, Finding, Section};
use super::units::{count, number, percent};

const MOST_ROWS: usize = 15;
const MOST_POINTS: usize = 3;
/// The share of the heap from which one object is worth a finding.
const NOTABLE: f64 = 0.15;

pub(super) fn explain(graph: &Graph) -> Document {
    let retention = Retention::of(graph);
    let (total, types, groups) = (retention.total(), retention.types(), retention.groups());
    let paths = Paths::of(graph);
    let part = |size: Bytes| percent(size.fraction_of(total));

    let points = retention
        .accumulation_points(MOST_POINTS)
        .into_iter()
        .filter(|it| it.retained.fraction_of(total) >= NOTABLE);
    let mut findings: Vec<_> = points.map(|point| of_accumulation(&point, graph, &paths, total)).collect();
    if findings.is_empty() {
        findings.push(of_spread(&types, &paths, total));
    }

    let top = &types[..types.len().min(MOST_ROWS)];
    let row = |it: &Type<'_>| {
        vec![
            it.name.into(),
            number(it.objects),
            it.own.to_string(),
            it.retained.to_string(),
            part(it.retained),
        ]
    };
    let by_type = Section::table(
        "Types that retain most",
        "An object retains itself and all that is reachable only through it. So types overlap.",
        &[Words("type"), Figures("objects"), Figures("own size"), Figures("retained"), Shares("of the heap")],
        top.iter().map(row),
    );
    let shared = groups.iter().fold(total, |rest, &(_, retained)| rest.saturating_sub(retained));
    let by_group = Section::table(
        "Roots",
        "What each group of roots alone keeps alive.",
        &[Words("group"), Figures("retained"), Shares("of the heap")],
        (groups.iter().take(MOST_ROWS).map(|&(group, retained)| (graph.name_of(group), retained)))
            .chain((shared > Bytes::ZERO).then_some(("held by several groups", shared)))
            .map(|(name, retained)| vec![name.into(), retained.to_string(), part(retained)]),
    );
    let entry = |it: &Type<'_>| Entry {
        heading: format!("{}: the greatest retains {}", it.name, it.greatest.1),
        lines: vec![paths.to(it.greatest.0)],
        chart: None,
    };
    let ways = (!top.is_empty()).then(|| Section {
        title: "Paths from a root",
        caption:
            "A shortest path to the object of each type that retains most. `+16` is a field at that offset \
                  in bytes, and `[3]` an element."
                .into(),
        body: Body::Entries(top.iter().map(entry).collect()),
    });
    Document {
        title: "Heap snapshot".into(),
        notices: Vec::new(),
        facts: vec![
            ("Reachable", total.to_string()),
            ("Objects", number(types.iter().map(|it| it.objects).sum::<usize>())),
            ("References", number(graph.edges.len() - graph.edges_of(0).len())),
            ("Types", number(types.len())),
        ],
        findings,
        sections: [by_type, by_group, ways].into_iter().flatten().collect(),
    }
}

fn of_accumulation(point: &AccumulationPoint<'_>, graph: &Graph, paths: &Paths<'_>, total: Bytes) -> Finding {
    let describe = |it: &Type<'_>| format!("{} in {} × {}", it.own, number(it.objects), it.name);
    Finding {
        claim: format!(
            "One object, of type {}, keeps {} alive, {} of the heap.",
            graph.name_of(point.node),
            point.retained,
            percent(point.retained.fraction_of(total))
        ),
        evidence: format!(
            "Most of that is {}. The path to it is {}.",
            point.contents.iter().take(2).map(describe).collect::<Vec<_>>().join(" and "),
            paths.to(point.node)
        ),
        remedy: "If it should not hold so much, remove entries when they are done with, hold them weakly, or clear \
                 a reference on that path."
            .into(),
    }
}

fn of_spread(types: &[Type<'_>], paths: &Paths<'_>, total: Bytes) -> Finding {
    let Some(largest) = types.iter().max_by_key(|it| it.own) else {
        return Finding {
            claim: "No object was reachable.".into(),
            evidence: "The roots were empty when the snapshot was written.".into(),
            remedy: "If the program drops its roots before it ends, write the snapshot earlier, by a call."
                .into(),
        };
    };
    Finding {
        claim: format!("No one object keeps much alive, and {} takes the most room.", largest.name),
        evidence: format!(
            "It has {} in {}, {} of the heap. The path to one is {}.",
            count(largest.objects, "object"),
            largest.own,
            percent(largest.own.fraction_of(total)),
            paths.to(largest.greatest.0)
        ),
        remedy:
            "If there are too many, see which roots hold them, or compare two snapshots in Chrome's DevTools."
                .into(),
    }
}
