//! The precise heap through its low-level API. The tests of `gleaner-precise` include this module too.

#[allow(dead_code, reason = "the tests and benchmarks of `gleaner-precise` use the rest")]
pub mod runtime;
mod shadow;

use std::sync::Mutex;
use std::thread;

use fastrand::Rng;
use gleaner_precise::observe::Statistics;
use gleaner_precise::{Heap, HeapError, Options};
pub(crate) use runtime::Test;
use runtime::Width;
use shadow::{Peers, Shadow};

const ROUNDS: usize = 24;
/// With several threads, each one's work is done by this many in turn, so that they attach and detach during
/// collections.
const TURNS: usize = 2;

pub fn run<S: Width>(options: Options, threads: usize, mut random: Rng) -> Result<Statistics, HeapError> {
    let heap = Heap::new(Test::<S>::default(), options)?;
    let owners = Mutex::new(Vec::new());
    let peers = if random.bool() { Peers::Exact } else { Peers::Ambiguous };
    let turn = |number: usize, random: Rng| {
        let made = Shadow::new(&heap, (number as u64) << 32, peers, random).run(ROUNDS / TURNS / 2, false);
        owners.lock().unwrap().extend(made);
    };
    if threads == 1 {
        let steps_the_cycle = random.bool();
        *owners.lock().unwrap() = Shadow::new(&heap, 0, Peers::Alone, random).run(ROUNDS, steps_the_cycle);
    } else {
        thread::scope(|scope| {
            for thread_number in 0..threads {
                let (mut random, turn) = (random.fork(), &turn);
                scope.spawn(move || {
                    for number in thread_number * TURNS..(thread_number + 1) * TURNS {
                        thread::scope(|scope| _ = scope.spawn(|| turn(number, random.fork())));
                    }
                });
            }
        });
    }

    let (statistics, destroyed) = (heap.statistics(), heap.runtime().destroyed.clone());
    drop(heap);
    let (mut owners, mut destroyed) = (owners.into_inner().unwrap(), destroyed.lock().unwrap());
    owners.sort_unstable();
    destroyed.sort_unstable();
    assert!(owners == *destroyed, "{} destructors ran for {} objects", destroyed.len(), owners.len());
    Ok(statistics)
}
