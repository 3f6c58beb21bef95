//! The data of a flame graph, which `flame.js` draws.
//!
//! The stacks are merged into a tree of functions, whose leaves are lines and types. It is listed in preorder, as
//! each node's depth and name. Values are given only for the node at which each stack ends.

use serde::Serialize;

use super::read::{HeapProfile, Measure, Name, Names, Stack};
use crate::report::document::{Body, Section};

/// One choice of what the widths stand for.
pub(super) struct View {
    pub label: &'static str,
    pub measure: Measure,
    /// Which of the profiles gives the widths.
    pub shown: usize,
}

#[derive(Serialize)]
struct Graph<'a> {
    names: Vec<&'a str>,
    depths: Vec<usize>,
    labels: Vec<u32>,
    /// The node of each stack.
    ends: Vec<usize>,
    views: Vec<Widths>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Widths {
    label: &'static str,
    is_size: bool,
    shown: usize,
    /// For each profile, the value of each stack.
    values: Vec<Vec<u64>>,
}

/// From the outermost function inwards.
fn path_of(stack: &Stack, names: &mut Names) -> Vec<Name> {
    let leaf = format!("{} {}", &names[stack.frames[0].line], &names[stack.type_name]);
    let leaf = Some(names.add(leaf.trim())).filter(|&name| name != Name::default());
    stack.frames.iter().rev().map(|frame| frame.function).chain(leaf).collect()
}

/// The graph of one profile, or of the change between two. `None` if every view would be empty.
pub(super) fn section(heaps: &[&HeapProfile], views: &[View], names: &mut Names) -> Option<Section> {
    let stacks =
        heaps.iter().enumerate().flat_map(|(which, heap)| heap.stacks.iter().map(move |it| (which, it)));
    let mut paths: Vec<_> = stacks.map(|(which, stack)| (path_of(stack, names), which, stack)).collect();
    paths.sort_unstable_by(|one, other| one.0.cmp(&other.0));
    let (mut depths, mut labels, mut ends) = (vec![0], vec![names.add("all").0], Vec::new());
    let mut previous: &[Name] = &[];
    for (path, ..) in &paths {
        let shared = path.iter().zip(previous).take_while(|(one, other)| one == other).count();
        depths.extend(shared + 1..=path.len());
        labels.extend(path[shared..].iter().map(|name| name.0));
        // The paths are sorted, so each either repeats the previous one or ends at the node just added.
        ends.push(depths.len() - 1);
        previous = path;
    }
    let view = |&View { label, measure, shown }: &View| {
        let values_in = |heap| {
            paths.iter().map(move |&(_, which, it)| u64::from(which == heap) * it.values[measure] as u64)
        };
        let values = (0..heaps.len()).map(|heap| values_in(heap).collect()).collect();
        Widths { label, is_size: measure != Measure::Objects, shown, values }
    };
    let views: Vec<_> = views.iter().filter(|it| heaps[it.shown].total[it.measure] > 0.0).map(view).collect();
    let graph =
        Graph { names: names.texts.iter().map(|text| &**text).collect(), depths, labels, ends, views };
    let colours = if heaps.len() > 1 { " Red has grown, and blue has shrunk." } else { "" };
    (!graph.views.is_empty()).then(|| Section {
        title: "Flame graph",
        caption: format!(
            "Each function lies under its caller, and is as wide as its share. Click one to zoom in, and one above \
             it to zoom out. Those too narrow to see are left out.{colours}"
        ),
        body: Body::Flame(serde_json::to_string(&graph).expect("it has only lists, numbers and text")),
    })
}
