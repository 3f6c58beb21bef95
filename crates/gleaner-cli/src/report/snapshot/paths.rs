//! Shortest paths from the roots.

use super::dominators::NONE;
use super::read::{Graph, Via};
use crate::report::units::{count, number};

/// A longer path keeps this many steps at each end.
const KEPT_STEPS: usize = 6;

pub(super) struct Paths<'a> {
    graph: &'a Graph,
    /// For each node, the one before it and the edge between them.
    reached_by: Vec<(u32, u32)>,
}

impl<'a> Paths<'a> {
    pub fn of(graph: &'a Graph) -> Self {
        let mut reached_by = vec![(NONE, NONE); graph.nodes.len()];
        reached_by[0].0 = 0;
        let mut waiting = std::collections::VecDeque::from([0]);
        while let Some(holder) = waiting.pop_front() {
            for edge in graph.node(holder).edges.clone() {
                let target = graph.edges[edge as usize].target;
                if reached_by[target as usize].0 == NONE {
                    reached_by[target as usize] = (holder, edge);
                    waiting.push_back(target);
                }
            }
        }
        Self { graph, reached_by }
    }

    /// The way to a reachable node, such as `(static data) [2] → Table +16 → Entry (+8 → Entry) × 900`.
    pub fn to(&self, node: u32) -> String {
        let graph = self.graph;
        let mut steps: Vec<(Via, &str, usize)> = Vec::new();
        let mut at = node;
        while let (holder @ 1.., edge) = self.reached_by[at as usize] {
            let (via, name) = (graph.edges[edge as usize].via, graph.name_of(at));
            // The step from a group of roots is never a link of a list.
            let is_link = self.reached_by[holder as usize].0 != 0 && graph.name_of(holder) == name;
            match steps.last_mut() {
                Some((last_via, last_name, times)) if is_link && (*last_via, *last_name) == (via, name) => {
                    *times += 1
                }
                _ => steps.push((via, name, 1)),
            }
            at = holder;
        }
        steps.reverse();
        let word = |&(via, name, times): &(Via, &str, usize)| {
            let step = match via {
                Via::Element(index) => format!("[{index}] → {name}"),
                Via::Named(label) => format!("{} → {name}", graph.strings[label as usize]),
                Via::Part => unreachable!("reading joins the parts to their objects"),
            };
            if times == 1 { format!(" {step}") } else { format!(" ({step}) × {}", number(times)) }
        };
        let words = |steps: &[_]| steps.iter().map(word).collect::<String>();
        if steps.len() <= 2 * KEPT_STEPS + 1 {
            return format!("{}{}", graph.name_of(at), words(&steps));
        }
        let (start, rest) = steps.split_at(KEPT_STEPS);
        let (middle, end) = rest.split_at(rest.len() - KEPT_STEPS);
        let skipped = count(middle.iter().map(|&(.., times)| times).sum(), "more step");
        format!(
            "{}{} … {skipped} … → {}{}",
            graph.name_of(at),
            words(start),
            middle[middle.len() - 1].1,
            words(end)
        )
    }
}
