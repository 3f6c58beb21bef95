//! Measurements of the heap alone. `cargo bench -p gleaner-precise [-- NAME...]` prints them.

#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../../gleaner-torture/src/low_level/runtime.rs"]
mod runtime;

use std::time::{Duration, Instant};

use gleaner_core::os::resident_memory;
use gleaner_precise::{Bytes, Mutator, Request};
use runtime::{Program, Shape, Test, options, start};

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

fn resident() -> Bytes {
    resident_memory().expect("/proc is mounted")
}

fn startup() {
    let (before, began) = (resident(), Instant::now());
    let (m, _) = start::<u64>(options(""), 0);
    m.make(Shape::Node, 0, 0);
    let time = began.elapsed();
    println!("first heap and object: {time:.1?}, {} more resident", resident().saturating_sub(before));
}

/// One young pause that copies a live tree of 128 MiB, in memory that is already resident.
fn parallel() {
    let mut heaps =
        [1, 2].map(|workers| start::<u64>(options(&format!("heap=512m,eden=400m,workers={workers}")), 1));
    let mut pauses = [Vec::new(), Vec::new()];
    for _ in 0..10 {
        for ((m, log), pauses) in heaps.iter_mut().zip(&mut pauses) {
            m.set_root(0, Some(m.tree(21, 1)));
            m.collect(Request::Young);
            pauses.push(log.lock().unwrap().last().unwrap().pause);
            m.set_root(0, None);
            m.collect(Request::Full);
        }
    }
    let [one, two] = pauses.map(|pauses| median(pauses[1..].to_vec()));
    println!(
        "copying 128 MiB: one worker {one:.1?}, two {two:.1?}, {:.2} times as fast",
        one.div_duration_f64(two)
    );
}

fn with_old_data(list: &str, size: Bytes) -> (Mutator<Test<u64>>, runtime::Log) {
    let (mut m, log) = start::<u64>(options(list), 1);
    (0..size.get() / 256).for_each(|id| m.try_push(Shape::Array, 29, id as u64).unwrap());
    (m, log)
}

/// Young pauses after 4 MiB of garbage, beside little and much old data.
fn old_size() {
    let mut heaps = [Bytes::mib(100), Bytes::gib(4)].map(|size| with_old_data("heap=7g,eden=4m", size));
    let mut pauses = [Vec::new(), Vec::new()];
    heaps.iter_mut().for_each(|(m, _)| m.collect(Request::Full));
    for _ in 0..200 {
        for ((m, log), pauses) in heaps.iter_mut().zip(&mut pauses) {
            m.tree(16, 1);
            m.collect(Request::Young);
            pauses.push(log.lock().unwrap().last().unwrap().pause);
        }
    }
    let [small, large] = pauses.map(median);
    println!(
        "empty young pause: {small:.1?} beside 100 MiB, {large:.1?} beside 4 GiB, {:.2} times",
        large.div_duration_f64(small)
    );
}

fn fill() {
    let mib = 1 << 20;
    for size in [32, 520, 4104, mib / 9 + 7, mib / 8, mib / 8 + 8, mib / 2 + 8, mib + 8, 16 * mib] {
        let (mut m, _) = start::<u64>(options("heap=512m"), 1);
        let size = size / 8 * 8;
        let count = (0..).take_while(|&id| m.try_push(Shape::Array, (size - 24) / 8, id).is_ok()).count();
        println!(
            "objects of {size} bytes fill {:.1}% of 512 MiB",
            100.0 * Bytes::new(size * count).fraction_of(Bytes::mib(512))
        );
    }
}

/// One young pause over a chain of ephemerons, each of which is met before its key is known to be live.
fn ephemerons() {
    let (mut m, log) = start::<u64>(options("heap=512m,eden=256m"), 2);
    let mut pauses = [Vec::new(), Vec::new()];
    for _ in 0..10 {
        for (links, pauses) in [100_000, 1_000_000].into_iter().zip(&mut pauses) {
            let (table, mut key) = (m.make(Shape::Array, links, 0), m.make(Shape::Node, 0, 0));
            m.set_root(0, Some(table));
            m.set_root(1, Some(key));
            for place in (0..links).rev() {
                let value = m.make(Shape::Node, 0, 0);
                m.set(table, place, Some(m.make_weak(Shape::Ephemeron, Some(key), Some(value), 0)));
                key = value;
            }
            m.collect(Request::Young);
            pauses.push(log.lock().unwrap().last().unwrap().pause);
            assert!(m.get(m.get(m.root(0).unwrap(), 0).unwrap(), 1).is_some(), "the chain was cut");
            m.roots_mut().fill(0);
            m.collect(Request::Full);
        }
    }
    let [short, long] = pauses.map(|pauses| median(pauses[1..].to_vec()));
    println!(
        "a chain of 100,000 ephemerons {short:.1?}, of a million {long:.1?}, {:.1} times",
        long.div_duration_f64(short)
    );
}

/// Young pauses in which ten coroutines were resumed, beside none and many that stay parked.
fn coroutines() {
    const RESUMED: usize = 10;
    let mut heaps = [RESUMED, RESUMED + 100_000].map(|count| {
        let (mut m, log) = start::<u64>(options("heap=512m,eden=4m"), 1);
        let all = m.make(Shape::Array, count, 0);
        (0..count).for_each(|index| m.set(all, index, Some(m.make(Shape::Owner, 8, 0))));
        m.set_root(0, Some(all));
        m.collect(Request::Full);
        (m, log)
    });
    let mut pauses = [Vec::new(), Vec::new()];
    for _ in 0..1000 {
        for ((m, log), pauses) in heaps.iter_mut().zip(&mut pauses) {
            let coroutine = |index| m.get(m.root(0).unwrap(), index).unwrap();
            (0..RESUMED).for_each(|index| m.set(coroutine(index), 0, Some(m.tree(4, 1))));
            m.collect(Request::Young);
            pauses.push(log.lock().unwrap().last().unwrap().pause);
        }
    }
    let [few, many] = pauses.map(median);
    println!(
        "young pause: {few:.1?} with no parked coroutine, {many:.1?} with 100,000, {:.2} times",
        many.div_duration_f64(few)
    );
}

fn spike() {
    type Wait = fn(&mut Mutator<Test<u64>>);
    const TICK: Duration = Duration::from_millis(20);
    let lightly: Wait = |m| {
        std::thread::sleep(TICK);
        m.tree(6, 1);
        m.safepoint().unwrap();
    };
    let ways: [(&str, &str, Wait); 4] = [
        ("going on lightly", "workers=2", lightly),
        ("going on lightly", "workers=1", lightly),
        ("asleep in `blocking`", "workers=2", |m| m.blocking(|| std::thread::sleep(TICK))),
        ("calling `idle`", "workers=1", |m| m.idle(TICK)),
    ];
    for (way, list, wait) in ways {
        let (mut m, _) = with_old_data(list, Bytes::gib(1));
        let (peak, dropped) = (resident(), Instant::now());
        m.set_root(0, None);
        while resident() >= Bytes::mib(64) && dropped.elapsed() < Duration::from_secs(30) {
            wait(&mut m);
        }
        println!("a spike of {peak}, {way} with {list}: {} after {:.1?}", resident(), dropped.elapsed());
    }
}

fn main() {
    let all: [(&str, fn()); 7] = [
        ("startup", startup),
        ("parallel", parallel),
        ("old-size", old_size),
        ("fill", fill),
        ("ephemerons", ephemerons),
        ("coroutines", coroutines),
        ("spike", spike),
    ];
    let wanted: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    if let Some(unknown) = wanted.iter().find(|name| all.iter().all(|(known, _)| known != name)) {
        eprintln!(
            "there is no measurement `{unknown}`: choose from {}",
            all.map(|(name, _)| name).join(", ")
        );
        std::process::exit(2);
    }
    all.iter()
        .filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|each| each == name))
        .for_each(|(_, run)| run());
}
