//! Adding up stacks by their site, which is their innermost frame: the line that allocated.

use std::collections::BTreeMap;

use super::read::{Frame, HeapProfile, Measure, Name, Names, Stack, Values};

/// The callers that a finding names.
const MOST_CALLERS: usize = 4;

pub(super) struct Site<'a> {
    pub frame: Frame,
    pub values: Values,
    stacks: Vec<&'a Stack>,
}

pub(super) fn sites(heap: &HeapProfile) -> BTreeMap<Frame, Site<'_>> {
    let mut sites = BTreeMap::new();
    for stack in &heap.stacks {
        let frame = stack.frames[0];
        let site =
            sites.entry(frame).or_insert(Site { frame, values: Values::default(), stacks: Vec::new() });
        site.values += stack.values;
        site.stacks.push(stack);
    }
    sites
}

/// The `most` items with the greatest keys above zero, the greatest first.
pub(super) fn top<T>(items: impl IntoIterator<Item = T>, most: usize, key: impl Fn(&T) -> f64) -> Vec<T> {
    let mut items: Vec<_> = items.into_iter().filter(|item| key(item) > 0.0).collect();
    items.sort_by(|one, other| key(other).total_cmp(&key(one)));
    items.truncate(most);
    items
}

impl Frame {
    /// Such as `parse (main.c:12)`.
    pub(super) fn describe(self, names: &Names) -> String {
        match &names[self.line] {
            "" => names[self.function].into(),
            line => format!("{} ({line})", &names[self.function]),
        }
    }
}

impl Site<'_> {
    /// The two types that have most of `measure`. It is empty for the conservative heap.
    pub fn types(&self, measure: Measure, names: &Names) -> String {
        let mut sums = BTreeMap::<Name, f64>::new();
        for stack in self.stacks.iter().filter(|stack| stack.type_name != Name::default()) {
            *sums.entry(stack.type_name).or_default() += stack.values[measure];
        }
        top(sums, 2, |&(_, sum)| sum).iter().map(|&(name, _)| &names[name]).collect::<Vec<_>>().join(", ")
    }

    /// Sentences on its types, and on the stack that has most of `measure`. Each begins with a space.
    pub fn context(&self, measure: Measure, names: &Names) -> String {
        let heaviest = top(&self.stacks, 1, |stack| stack.values[measure]);
        // Recursion would fill the list with one name.
        let runs = heaviest.iter().flat_map(|stack| stack.frames.chunk_by(|a, b| a.function == b.function));
        let callers = runs.skip(1).take(MOST_CALLERS).map(|run| run[0]);
        let callers = callers.map(|frame| frame.describe(names)).collect::<Vec<_>>().join(" ← ");
        let parts = [("It makes", self.types(measure, names)), ("Its heaviest stack comes from", callers)];
        parts
            .iter()
            .filter(|(_, text)| !text.is_empty())
            .map(|(start, text)| format!(" {start} {text}."))
            .collect()
    }
}
