//! How evacuation would scale on more cores than this machine has, as a Markdown table.
//!
//! The *work* is the pause with one worker. The *span* is the part of a pause in which no helper takes part:
//! before the first joins and after the last leaves. Neither needs a core for each worker.

#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../../gleaner-torture/src/low_level/runtime.rs"]
mod runtime;

use std::time::Duration;

use gleaner_precise::observe::{Collection, WorkerReport};
use gleaner_precise::{Mutator, Request};
use runtime::{Program, Shape, Test, options, start};

const ROUNDS: usize = 9;

type Build = fn(&mut Mutator<Test<u64>>);

fn wide_array(m: &mut Mutator<Test<u64>>) {
    let length = 1 << 20;
    let array = m.make(Shape::Array, length, 0);
    m.set_root(0, Some(array));
    (0..length).for_each(|index| m.set(array, index, Some(m.make(Shape::Node, 0, 0))));
}

fn long_list(m: &mut Mutator<Test<u64>>) {
    (0..1 << 20).for_each(|id| m.try_push(Shape::Array, 1, id).unwrap());
}

/// Young pauses that each copy what `build` makes. The first only makes memory resident, and is left out.
fn pauses(build: Build, workers: usize) -> Vec<Collection> {
    let (mut m, log) = start::<u64>(options(&format!("heap=768m,eden=400m,workers={workers}")), 1);
    let pause = |_| {
        build(&mut m);
        m.collect(Request::Young);
        let report = log.lock().unwrap().last().unwrap().clone();
        m.set_root(0, None);
        m.collect(Request::Full);
        report
    };
    (0..=ROUNDS).map(pause).collect::<Vec<_>>().split_off(1)
}

fn median<T: Ord + Copy>(pauses: &[Collection], figure: impl Fn(&Collection) -> T) -> T {
    let mut figures: Vec<T> = pauses.iter().map(figure).collect();
    figures.sort();
    figures[figures.len() / 2]
}

fn span(pause: &Collection) -> Duration {
    let helped = || pause.evacuation.workers.iter().filter_map(|worker| worker.helped.clone());
    let shared = helped().map(|time| time.start).min().zip(helped().map(|time| time.end).max());
    pause.pause - shared.map_or(Duration::ZERO, |(first, last)| last - first)
}

fn main() {
    let graphs: [(&str, Build); 4] = [
        ("tree, 128 MiB", |m| m.set_root(0, Some(m.tree(21, 1)))),
        ("tree, 4 MiB", |m| m.set_root(0, Some(m.tree(16, 1)))),
        ("array of a million", wide_array),
        ("list of a million", long_list),
    ];
    println!(
        "| Graph | Workers | Work, ms | Span, ms | Steals | Refills | Lost races | Predicted speed-up |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|--:|");
    for (name, build) in graphs {
        let work = median(&pauses(build, 1), |pause| pause.pause).as_secs_f64() * 1e3;
        for workers in [2, 8, 64] {
            let pauses = pauses(build, workers);
            let total =
                |count: fn(&WorkerReport) -> usize| median(&pauses, |pause| pause.evacuation.total(count));
            let span = median(&pauses, span).as_secs_f64() * 1e3;
            let predicted = work / (span + (work - span).max(0.0) / workers as f64);
            println!(
                "| {name} | {workers} | {work:.1} | {span:.2} | {} | {} | {} | {predicted:.1} |",
                total(|worker| worker.steals),
                total(|worker| worker.refills),
                total(|worker| worker.lost_races),
            );
        }
    }
}
