use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use gleaner_core::trace::{Job, Tracer, WorkGang, Worklist, tracer_for};

/// Visits a graph, counting in each worker the nodes that it was first to reach.
struct Visit {
    edges: Vec<Vec<usize>>,
    seen: Vec<AtomicBool>,
    /// The most workers that have been in `trace_tasks` at once without being told of each other.
    unshared: AtomicUsize,
    /// Makes the leader give way until a helper has done something.
    awaits_helper: AtomicBool,
}

struct Worker {
    index: usize,
    visited: usize,
}

impl Visit {
    fn new(edges: Vec<Vec<usize>>) -> Self {
        let seen = edges.iter().map(|_| AtomicBool::new(false)).collect();
        Self { edges, seen, unshared: AtomicUsize::new(0), awaits_helper: AtomicBool::new(false) }
    }

    fn binary_tree(nodes: usize) -> Self {
        Self::new((0..nodes).map(|node| (2 * node + 1..nodes.min(2 * node + 3)).collect()).collect())
    }

    fn seen(&self) -> Vec<bool> {
        self.seen.iter().map(|seen| seen.load(Relaxed)).collect()
    }

    fn visit(&self, node: usize, worker: &mut Worker, tasks: &mut Worklist<usize>) {
        if !self.seen[node].swap(true, Relaxed) {
            worker.visited += 1;
            self.edges[node].iter().for_each(|&next| tasks.push(next));
        }
    }
}

impl Job for Visit {
    type Root = usize;
    type Task = usize;
    type Worker = Worker;

    fn new_worker(&self, index: usize) -> Worker {
        Worker { index, visited: 0 }
    }

    fn trace_root(&self, root: usize, worker: &mut Worker, tasks: &mut Worklist<usize>) {
        self.visit(root, worker, tasks);
    }

    fn trace_tasks<const SHARED: bool>(
        &self,
        worker: &mut Worker,
        tasks: &mut Worklist<usize>,
        steps: usize,
    ) {
        assert_eq!(self.unshared.fetch_add(usize::from(!SHARED), Relaxed), 0, "ran beside an unshared step");
        if worker.index > 0 {
            self.awaits_helper.store(false, Relaxed);
        }
        while SHARED && self.awaits_helper.load(Relaxed) {
            std::thread::yield_now();
        }
        for _ in 0..steps {
            if let Some(node) = tasks.pop() {
                self.visit(node, worker, tasks);
            }
        }
        self.unshared.fetch_sub(usize::from(!SHARED), Relaxed);
    }
}

fn tracer(workers: usize) -> Box<dyn Tracer<Visit> + Send> {
    tracer_for(&Arc::new(WorkGang::new(workers)))
}

/// Each worker's index and count.
fn release(tracer: &mut dyn Tracer<Visit>) -> Vec<(usize, usize)> {
    let mut flushed = Vec::new();
    tracer.release(&mut |worker, _| flushed.push((worker.index, worker.visited)));
    assert!(flushed.is_sorted_by(|a, b| a.0 < b.0), "a worker was flushed twice: {flushed:?}");
    flushed
}

#[test]
fn every_tracer_reaches_exactly_what_a_plain_search_does() {
    for workers in [1, 2, 8] {
        let mut tracer = tracer(workers);
        for seed in 0..12 {
            let mut random = fastrand::Rng::with_seed(seed);
            let nodes = 40_000;
            let job = Visit::new(
                (0..nodes).map(|_| (0..random.u8(..5)).map(|_| random.usize(..nodes)).collect()).collect(),
            );
            let (mut expected, mut pending) = (vec![false; nodes], Vec::from_iter(0..20));
            while let Some(node) = pending.pop() {
                if !std::mem::replace(&mut expected[node], true) {
                    pending.extend(&job.edges[node]);
                }
            }
            tracer.prepare(&job);
            (0..20).for_each(|root| tracer.add_root(root));
            tracer.trace_all(&job);
            let visited: usize = release(&mut *tracer).iter().map(|(_, count)| count).sum();
            assert_eq!(job.seen(), expected);
            assert_eq!(visited, expected.iter().filter(|&&seen| seen).count());
        }
    }
}

#[test]
fn tracing_roots_only_leaves_their_referents_for_later() {
    for workers in [1, 4] {
        let (job, mut tracer) = (Visit::binary_tree(7), tracer(workers));
        tracer.prepare(&job);
        tracer.add_root(0);
        assert_eq!(job.seen(), [false; 7]);
        tracer.trace_roots_only(&job);
        assert_eq!(job.seen(), [true, false, false, false, false, false, false]);
        tracer.trace_all(&job);
        assert_eq!(release(&mut *tracer), [(0, 7)], "so little work wakes no helper");
    }
}

#[test]
fn helpers_steal_from_a_backlog() {
    let (job, mut tracer) = (Visit::binary_tree(200_000), tracer(2));
    job.awaits_helper.store(true, Relaxed);
    tracer.prepare(&job);
    tracer.add_root(0);
    tracer.trace_all(&job);
    let flushed = release(&mut *tracer);
    assert!(
        matches!(flushed[..], [(0, first), (1, second)] if second > 0 && first + second == 200_000),
        "{flushed:?}"
    );
}

#[test]
fn an_eager_gang_shares_a_tiny_graph() {
    let (job, gang) = (Visit::binary_tree(31), Arc::new(WorkGang::new(2)));
    gang.set_eager(true);
    job.awaits_helper.store(true, Relaxed);
    let mut tracer = tracer_for(&gang);
    tracer.prepare(&job);
    tracer.add_root(0);
    tracer.trace_all(&job);
    let flushed = release(&mut *tracer);
    assert!(matches!(flushed[..], [(0, first), (1, second)] if first + second == 31), "{flushed:?}");
}

#[test]
fn a_long_chain_needs_no_stack_and_no_helper() {
    let nodes = 1_000_000;
    let (job, mut tracer) =
        (Visit::new((1..=nodes).map(|next| (next..nodes).take(1).collect()).collect()), tracer(4));
    tracer.prepare(&job);
    tracer.add_root(0);
    tracer.trace_all(&job);
    assert_eq!(release(&mut *tracer), [(0, nodes)]);
}

#[test]
fn a_stopped_trace_loses_no_task() {
    for workers in [1, 2, 8] {
        let (job, mut tracer) = (Visit::binary_tree(300_000), tracer(workers));
        tracer.prepare(&job);
        tracer.add_root(0);
        let (mut asked, mut stops) = (0, 0);
        while !tracer.trace_until(&job, &mut || {
            asked += 1;
            asked % 19 == 0
        }) {
            stops += 1;
        }
        assert!(stops > 0);
        assert_eq!(release(&mut *tracer).iter().map(|(_, count)| count).sum::<usize>(), 300_000);
    }
}

#[test]
fn a_gang_does_each_item_once() {
    let gang = WorkGang::new(5);
    for count in [0, 1, 2, 1000] {
        let done: Vec<_> = (0..count).map(|_| AtomicUsize::new(0)).collect();
        gang.for_each(count, |item| _ = done[item].fetch_add(1, Relaxed));
        assert!(done.iter().all(|times| times.load(Relaxed) == 1));
    }
}

#[test]
fn a_thread_that_stands_by_helps_and_leaves_when_released() {
    let (gang, has_helped) = (WorkGang::new(2), AtomicBool::new(false));
    assert!(gang.start());
    std::thread::scope(|scope| {
        let stander = scope.spawn(|| {
            while !has_helped.load(Relaxed) {
                gang.stand_by(|| has_helped.load(Relaxed));
            }
        });
        let id = stander.thread().id();
        while !stander.is_finished() {
            let is_taken = AtomicBool::new(false);
            let help = |index| {
                has_helped.fetch_or(std::thread::current().id() == id && index == 1, Relaxed);
                is_taken.store(true, Relaxed);
            };
            // Someone always comes: the thread that stands by, or else one that is woken.
            gang.run(&help, || {
                while !is_taken.load(Relaxed) {
                    std::thread::yield_now();
                }
            });
        }
    });
    assert!(has_helped.load(Relaxed));
}

#[test]
fn the_shared_pool_comes_to_rest_between_the_phases_of_another_threads_pauses() {
    use gleaner_core::pool::{ThreadPool, hold_shared_pool};
    let gang = WorkGang::in_pool(2, ThreadPool::shared(1));
    for _ in 0..3000 {
        // The last phase ends without a helper, after one that had a late one. A lost wake-up hangs here.
        std::thread::scope(|scope| {
            scope.spawn(|| (0..3).for_each(|_| drop(hold_shared_pool())));
            let done = std::sync::atomic::AtomicUsize::new(0);
            (0..8).for_each(|_| {
                gang.for_each(4, |_| _ = done.fetch_add(1, std::sync::atomic::Ordering::Relaxed))
            });
            assert_eq!(done.into_inner(), 32);
        });
    }
}
