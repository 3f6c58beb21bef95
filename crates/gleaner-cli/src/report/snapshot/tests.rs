use gleaner_core::memory::Bytes;

use super::paths::Paths;
use super::read::{Edge, Graph, Node, Via};
use super::retention::Retention;

const NAMES: [&str; 5] = ["(roots)", "A", "B", "C", "A"];

/// Each object is its name's index and its targets. Node 1 is the one group of roots, and objects follow.
fn graph(roots: &[u32], objects: impl IntoIterator<Item = (u32, Vec<u32>)>) -> Graph {
    let mut graph = Graph { nodes: Vec::new(), edges: Vec::new(), strings: NAMES.map(String::from).into() };
    for (index, (name, targets)) in [(0, vec![1]), (0, roots.into())].into_iter().chain(objects).enumerate() {
        let first = graph.edges.len() as u32;
        graph.edges.extend((0..).zip(targets).map(|(slot, target)| Edge { via: Via::Element(slot), target }));
        let size = Bytes::new(if name == 0 { 0 } else { 8 * index });
        graph.nodes.push(Node { name, size, edges: first..graph.edges.len() as u32 });
    }
    graph
}

fn reachable_without(graph: &Graph, gone: u32) -> Vec<bool> {
    let (mut is_reached, mut waiting) = (vec![false; graph.nodes.len()], vec![0]);
    while let Some(node) = waiting.pop() {
        if node != gone && !std::mem::replace(&mut is_reached[node as usize], true) {
            waiting.extend(graph.edges_of(node).iter().map(|edge| edge.target));
        }
    }
    is_reached
}

#[test]
fn retention_agrees_with_taking_each_object_away() {
    for seed in 0..2000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (nodes, degree) = (2..random.u32(3..40), random.usize(2..6));
        let roots = [random.u32(nodes.clone()), random.u32(nodes.clone())];
        let mut object =
            |_| (random.u32(1..5), (0..random.usize(..degree)).map(|_| random.u32(nodes.clone())).collect());
        let graph = graph(&roots, nodes.clone().map(&mut object));
        let alive = reachable_without(&graph, u32::MAX);
        let freed_with = |gone: u32| {
            let (left, alive) = (reachable_without(&graph, gone), &alive);
            nodes.clone().filter(move |&node| alive[node as usize] && !left[node as usize])
        };
        let size = |node: u32| graph.node(node).size;
        let types = Retention::of(&graph).types();
        assert_eq!(types.iter().map(|it| it.objects).sum::<usize>(), freed_with(1).count(), "seed {seed}");
        for found in types {
            let members = || freed_with(1).filter(|&node| graph.name_of(node) == found.name);
            let freed: std::collections::BTreeSet<_> = members().flat_map(freed_with).collect();
            let greatest = members().map(|node| freed_with(node).map(size).sum()).max();
            let expected = (members().map(size).sum(), freed.into_iter().map(size).sum(), greatest);
            assert_eq!((found.own, found.retained, Some(found.greatest.1)), expected, "seed {seed}");
        }
    }
}

#[test]
fn a_long_doubly_linked_list_is_blamed_on_its_head_and_its_path_is_folded() {
    const LAST: u32 = 300_003;
    let links = (3..LAST).map(|node| (2, vec![node + 1, (node - 1).max(3)]));
    let graph = graph(&[2], [(1, vec![3])].into_iter().chain(links).chain([(3, vec![])]));
    assert_eq!(Paths::of(&graph).to(LAST), "(roots) [0] → A [0] → B ([0] → B) × 299,999 [0] → C");
    let points = Retention::of(&graph).accumulation_points(3);
    assert_eq!((points.len(), points[0].node, points[0].contents[0].objects), (1, 3, 300_000));
}

#[test]
fn a_long_path_that_does_not_repeat_keeps_its_ends() {
    let graph = graph(&[2], (2..102).map(|node| (1 + node % 2, vec![(node + 1).min(101)])));
    let ends = " [0] → A [0] → B".repeat(3);
    assert_eq!(Paths::of(&graph).to(101), format!("(roots){ends} … 88 more steps … → B{ends}"));
}
