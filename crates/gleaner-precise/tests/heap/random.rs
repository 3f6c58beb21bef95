//! A few seeds of the low-level random mutator. `gleaner torture` runs any number, under more settings.

use fastrand::Rng;
use gleaner_precise::observe::Statistics;

use crate::low_level;
use crate::runtime::{Width, options};

fn run<S: Width>(seed: u64) -> Statistics {
    let mut random = Rng::with_seed(seed);
    let mut list = format!("workers={}", random.choice([1, 1, 2, 3, 8]).unwrap());
    let extras = ["verify", "region=4k", "eden=64k", "stress=400", "fail-evacuation=5", "pause-goal=50us"];
    extras.iter().filter(|_| random.u8(..5) < 2).for_each(|extra| list += &format!(",{extra}"));
    list += random.choice([",heap=1m,poison", ",heap=2m", ",heap=8m,poison"]).unwrap();
    let threads = if seed % 4 == 3 { 3 } else { 1 };
    println!("seed {seed}, {threads} threads, {}-byte slots: {list}", size_of::<S>());
    low_level::run::<S>(options(&list), threads, random).unwrap()
}

fn run_seeds<S: Width>() {
    let runs: Vec<_> = (0..24).map(run::<S>).collect();
    assert!(runs.iter().any(|run| run.marking_cycles > 0 && run.mixed_collections > 0));
}

#[test]
fn full_width_slots() {
    run_seeds::<u64>();
}

#[test]
fn compressed_slots() {
    run_seeds::<u32>();
}
