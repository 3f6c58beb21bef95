//! The dominator tree: an object dominates those that no root can reach without it.
//!
//! This is Lengauer and Tarjan's algorithm with path compression, in O(E log V) at worst and close to
//! linear on heaps. Iterative ones are quadratic on doubly linked lists. Nothing recurses.

use super::read::Graph;

pub(super) const NONE: u32 = u32::MAX;

/// The dominator tree of the reachable nodes. A node's *rank* is its number in depth-first order, so a dominator has
/// a lower rank than the nodes that it dominates.
pub(super) struct Dominators {
    /// The node with each rank.
    pub nodes: Vec<u32>,
    /// The rank of each rank's nearest dominator. The root has itself.
    pub parents: Vec<u32>,
}

/// A linked list of ranks for each rank. A rank may be in only one list at a time.
pub(super) struct Lists {
    first: Vec<u32>,
    next: Vec<u32>,
}

impl Lists {
    pub fn new(count: usize) -> Self {
        Self { first: vec![NONE; count], next: vec![NONE; count] }
    }

    pub fn push(&mut self, list: u32, member: u32) {
        self.next[member as usize] = std::mem::replace(&mut self.first[list as usize], member);
    }

    pub fn pop(&mut self, list: u32) -> Option<u32> {
        let member = Some(self.first[list as usize]).filter(|&member| member != NONE)?;
        self.first[list as usize] = self.next[member as usize];
        Some(member)
    }
}

struct Search {
    nodes: Vec<u32>,
    /// By node.
    ranks: Vec<u32>,
    /// The rank from which each was first reached.
    parents: Vec<u32>,
}

fn search(graph: &Graph) -> Search {
    let (mut nodes, mut ranks, mut parents) = (vec![0], vec![NONE; graph.nodes.len()], vec![0]);
    ranks[0] = 0;
    let mut stack = vec![(0, graph.node(0).edges.clone())];
    while let Some((rank, edges)) = stack.last_mut() {
        let Some(edge) = edges.next() else {
            stack.pop();
            continue;
        };
        let target = graph.edges[edge as usize].target;
        if ranks[target as usize] == NONE {
            ranks[target as usize] = nodes.len() as u32;
            nodes.push(target);
            parents.push(*rank);
            stack.push((ranks[target as usize], graph.node(target).edges.clone()));
        }
    }
    Search { nodes, ranks, parents }
}

/// Reverses the edges, and returns `(starts, holders)`. The ranks that refer to rank `r` are
/// `holders[starts[r]..starts[r + 1]]`.
fn reverse(graph: &Graph, nodes: &[u32], ranks: &[u32]) -> (Vec<u32>, Vec<u32>) {
    let edges = || {
        let of = |(rank, &node)| {
            graph.edges_of(node).iter().map(move |edge| (rank, ranks[edge.target as usize] as usize))
        };
        (0_u32..).zip(nodes).flat_map(of)
    };
    let mut starts = vec![0_u32; nodes.len() + 1];
    edges().for_each(|(_, target)| starts[target] += 1);
    (1..starts.len()).for_each(|rank| starts[rank] += starts[rank - 1]);
    let mut holders = vec![0; starts[nodes.len()] as usize];
    edges().for_each(|(holder, target)| {
        starts[target] -= 1;
        holders[starts[target] as usize] = holder;
    });
    (starts, holders)
}

/// The part of the search tree whose semidominators are known.
struct Forest {
    semidominators: Vec<u32>,
    /// Ranks from this one up are linked to their ancestors.
    linked: u32,
    ancestors: Vec<u32>,
    /// The rank with the lowest semidominator on the way to the ancestor.
    best: Vec<u32>,
    path: Vec<u32>,
}

impl Forest {
    fn semidominator(&self, rank: u32) -> u32 {
        self.semidominators[rank as usize]
    }

    /// The rank with the lowest semidominator from `rank` up to, but without, the root of its tree.
    fn lowest(&mut self, rank: u32) -> u32 {
        let mut above = rank;
        while self.ancestors[above as usize] >= self.linked {
            self.path.push(above);
            above = self.ancestors[above as usize];
        }
        while let Some(below) = self.path.pop() {
            if self.semidominator(self.best[above as usize]) < self.semidominator(self.best[below as usize]) {
                self.best[below as usize] = self.best[above as usize];
            }
            self.ancestors[below as usize] = self.ancestors[above as usize];
            above = below;
        }
        self.best[rank as usize]
    }
}

impl Dominators {
    pub fn of(graph: &Graph) -> Self {
        let Search { nodes, ranks, parents: reached_from } = search(graph);
        let (starts, holders) = reverse(graph, &nodes, &ranks);
        drop(ranks);
        let count = nodes.len() as u32;
        let mut forest = Forest {
            semidominators: (0..count).collect(),
            linked: count,
            ancestors: reached_from.clone(),
            best: (0..count).collect(),
            path: Vec::new(),
        };
        let (mut parents, mut semidominated) = (vec![0; nodes.len()], Lists::new(nodes.len()));
        for rank in (1..count).rev() {
            let index = rank as usize;
            for &holder in &holders[starts[index] as usize..starts[index + 1] as usize] {
                let lowest = forest.lowest(holder);
                forest.semidominators[index] = forest.semidominator(rank).min(forest.semidominator(lowest));
            }
            semidominated.push(forest.semidominator(rank), rank);
            forest.linked = rank;
            let above = reached_from[index];
            while let Some(below) = semidominated.pop(above) {
                let lowest = forest.lowest(below);
                parents[below as usize] = if forest.semidominator(lowest) < above { lowest } else { above };
            }
        }
        for rank in 1..nodes.len() {
            if parents[rank] != forest.semidominators[rank] {
                parents[rank] = parents[parents[rank] as usize];
            }
        }
        Self { nodes, parents }
    }
}
