//! What objects and types retain: the bytes that would be freed with them.

use std::cmp::Reverse;
use std::collections::HashMap;

use gleaner_core::memory::Bytes;

use super::dominators::{Dominators, Lists};
use super::read::Graph;

pub(super) struct Retention<'a> {
    graph: &'a Graph,
    tree: Dominators,
    /// By rank.
    retained: Vec<Bytes>,
    /// By node: whether it is the root or a group of roots, and so no object.
    is_root: Vec<bool>,
    /// For each string, the index of the first equal one, so that types of the same name count as one.
    type_of: Vec<u32>,
}

#[derive(Clone, Default)]
pub(super) struct Type<'a> {
    pub name: &'a str,
    pub objects: usize,
    pub own: Bytes,
    /// The sum of what each of its objects retains, with nothing counted twice.
    pub retained: Bytes,
    /// The node that retains most, and how much.
    pub greatest: (u32, Bytes),
}

/// An object at which retained memory fans out: it retains much, and no one object below it accounts for most of
/// that. A big table is one, and the head of a long list counts as one too.
pub(super) struct AccumulationPoint<'a> {
    pub node: u32,
    pub retained: Bytes,
    /// What it retains, itself included, with the most bytes first.
    pub contents: Vec<Type<'a>>,
}

impl<'a> Retention<'a> {
    pub fn of(graph: &'a Graph) -> Self {
        let tree = Dominators::of(graph);
        let mut retained: Vec<_> = tree.nodes.iter().map(|&node| graph.node(node).size).collect();
        for rank in (1..retained.len()).rev() {
            let size = retained[rank];
            retained[tree.parents[rank] as usize] += size;
        }
        // Empty groups are in the file too, but nothing reaches them.
        let mut is_root = vec![false; graph.nodes.len()];
        graph
            .edges_of(0)
            .iter()
            .map(|edge| edge.target)
            .chain([0])
            .for_each(|node| is_root[node as usize] = true);
        let mut first_use = HashMap::new();
        let type_of =
            (0..).zip(&graph.strings).map(|(index, name)| *first_use.entry(name).or_insert(index)).collect();
        Self { graph, tree, retained, is_root, type_of }
    }

    pub fn total(&self) -> Bytes {
        self.retained[0]
    }

    /// `None` if it is no object.
    fn type_at(&self, rank: usize) -> Option<usize> {
        let node = self.tree.nodes[rank];
        (!self.is_root[node as usize]).then(|| self.type_of[self.graph.node(node).name as usize] as usize)
    }

    /// Each group of roots, with what it alone retains. The most comes first.
    pub fn groups(&self) -> Vec<(u32, Bytes)> {
        let ranks = (1..self.retained.len()).filter(|&rank| self.type_at(rank).is_none());
        let mut groups: Vec<_> = ranks.map(|rank| (self.tree.nodes[rank], self.retained[rank])).collect();
        groups.sort_by_key(|&(_, retained)| Reverse(retained));
        groups
    }

    /// An entry for each string, with the objects among `ranks` counted.
    fn census(&self, ranks: impl Iterator<Item = usize>) -> Vec<Type<'a>> {
        let mut types: Vec<_> =
            self.graph.strings.iter().map(|name| Type { name, ..Type::default() }).collect();
        for (rank, index) in ranks.filter_map(|rank| Some((rank, self.type_at(rank)?))) {
            let (entry, node) = (&mut types[index], self.tree.nodes[rank]);
            if entry.objects == 0 || self.retained[rank] > entry.greatest.1 {
                entry.greatest = (node, self.retained[rank]);
            }
            entry.objects += 1;
            entry.own += self.graph.node(node).size;
        }
        types
    }

    /// The types that have objects. The one that retains most comes first.
    pub fn types(&self) -> Vec<Type<'a>> {
        let count = self.retained.len();
        let mut types = self.census(0..count);
        let mut children = Lists::new(count);
        (1..count).for_each(|rank| children.push(self.tree.parents[rank], rank as u32));
        // How many objects of each type dominate the one that the walk is at.
        let (mut above, mut rank) = (vec![0_u32; types.len()], 0);
        loop {
            if let Some(child) = children.pop(rank as u32) {
                rank = child as usize;
                if let Some(index) = self.type_at(rank) {
                    above[index] += 1;
                }
            } else if rank == 0 {
                break;
            } else {
                if let Some(index) = self.type_at(rank) {
                    above[index] -= 1;
                    types[index].retained +=
                        if above[index] == 0 { self.retained[rank] } else { Bytes::ZERO };
                }
                rank = self.tree.parents[rank] as usize;
            }
        }
        types.retain(|entry| entry.objects > 0);
        types.sort_by_key(|entry| Reverse(entry.retained));
        types
    }

    /// The accumulation points that retain most. None is retained by another.
    pub fn accumulation_points(&self, most: usize) -> Vec<AccumulationPoint<'a>> {
        let (count, parent) = (self.retained.len(), |rank: usize| self.tree.parents[rank] as usize);
        let mut heaviest_child = vec![0_u32; count];
        for rank in 1..count {
            let heaviest = &mut heaviest_child[parent(rank)];
            if *heaviest == 0 || self.retained[rank] > self.retained[*heaviest as usize] {
                *heaviest = rank as u32;
            }
        }
        let is_outermost =
            |&rank: &usize| self.type_at(rank).is_some() && self.type_at(parent(rank)).is_none();
        let mut outermost: Vec<_> = (1..count).filter(is_outermost).collect();
        outermost.sort_by_key(|&rank| Reverse(self.retained[rank]));
        let descend = |top: usize| {
            let holds_most =
                |&child: &usize| child != 0 && self.retained[child] >= self.retained[top].scale(0.8);
            let chain = std::iter::successors(Some(top), |&rank| {
                Some(heaviest_child[rank] as usize).filter(holds_most)
            });
            // The chain may end part of the way down a linked list. The list's head is the useful answer, so take the
            // first object of the type at which the chain ends.
            let last = chain.clone().last().and_then(|rank| self.type_at(rank));
            chain.into_iter().find(|&rank| self.type_at(rank) == last).unwrap_or(top)
        };
        outermost.into_iter().take(most).map(|top| self.point_at(descend(top))).collect()
    }

    fn point_at(&self, top: usize) -> AccumulationPoint<'a> {
        let mut is_inside = vec![false; self.retained.len()];
        let members = (top..self.retained.len()).filter(|&rank| {
            is_inside[rank] = rank == top || is_inside[self.tree.parents[rank] as usize];
            is_inside[rank]
        });
        let mut contents = self.census(members);
        contents.retain(|entry| entry.objects > 0);
        contents.sort_by_key(|entry| Reverse(entry.own));
        AccumulationPoint { node: self.tree.nodes[top], retained: self.retained[top], contents }
    }
}
