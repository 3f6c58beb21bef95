//! The shapes that use the safe API.

mod cleanup;
mod containers;
mod roots;
mod weakness;

use std::hint::black_box;

use gleaner::{Erased, Field, Gc, Mutator, Object, OutOfMemory, Request, Root};

use super::{Meter, Program, Shape};

type Outcome = Result<(), OutOfMemory>;

const fn shape(
    name: &'static str,
    size: usize,
    program: fn(&mut Mutator, &mut Meter, usize) -> Outcome,
    about: &'static str,
) -> Shape {
    Shape { name, about, size, limit: None, program: Program::Safe(program) }
}

#[rustfmt::skip]
pub(super) static SHAPES: &[Shape] = &[
    shape("strings", 3_000_000, cleanup::strings, "N objects that each own a `String` are replaced at random"),
    shape("strings-die", 3_000_000, cleanup::strings_die, "N such objects die at once"),
    shape("finalizers", 3_000_000, cleanup::finalizers, "N objects in a `FinalizationQueue` turn over"),
    shape("weak-map", 2_000_000, weakness::map, "The N keys of a `WeakMap` turn over"),
    shape("weak-map-dies", 3_000_000, weakness::map_dies, "All N keys of a `WeakMap` die at once"),
    shape("ephemeron-chain", 1_000_000, weakness::chain, "Each value of N ephemerons is the next key"),
    shape("weaks-die", 10_000_000, weakness::weaks_die, "The targets of N `Weak`s die at once"),
    shape("intern", 2_000_000, weakness::intern, "The N names of an `InternTable` turn over"),
    shape("map-grows", 5_000_000, containers::map_grows, "A `GcMap` grows to N entries"),
    shape("map-turns", 2_000_000, containers::map_turns, "The N keys of a `GcMap` turn over"),
    shape("vec-grows", 10_000_000, containers::vec_grows, "A `GcVec` grows to N objects"),
    shape("lock-vec", 3_000_000, containers::lock_vec, "A `Lock<Vec>` of N gets a write for each 3 KB of garbage"),
    shape("lock-values", 3_000_000, containers::lock_values, "The same, with numbers and references in an enum"),
    shape("lock-map", 1_500_000, containers::lock_map, "The same, with a `Lock<HashMap>`"),
    shape("lock-push", 5_000_000, containers::lock_push, "N objects are pushed onto a `Lock<Vec>`, among garbage"),
    shape("root-vec", 1_000_000, roots::vec, "A `Root<Vec>` of N stays still, among garbage"),
    shape("root-stack", 1_000_000, roots::stack, "The top of a `Root<Vec>` of N changes, among garbage"),
    shape("roots", 1_000_000, roots::many, "N roots stay still, among garbage"),
    shape("handles", 1_000_000, roots::handles, "N handles stay still, among garbage"),
    shape("handles-turn", 1_000_000, roots::handles_turn, "N handles are replaced at random, among garbage"),
    shape("handles-dropped", 5_000_000, roots::handles_dropped, "Of N handles only the last is held, among garbage"),
];

/// The garbage that `make_garbage` makes at a time.
const PIECE: usize = 64;
/// The garbage in each round of a shape whose data hardly changes.
const ROUND: usize = 3072;

type AnySlot = Field<Option<Gc<'static, Erased>>>;

/// A rooted array of objects of any type. A young pause scans only the slots that were written.
struct Table(Root<Gc<'static, [AnySlot]>>);

impl Table {
    fn set<'m, T: ?Sized>(&self, m: &'m Mutator, index: usize, object: Gc<'m, T>) {
        self.0.get(m)[index].set(m, Some(Gc::erase(object)));
    }

    fn get<'m, T: ?Sized + Object<'m>>(&self, m: &'m Mutator, index: usize) -> Gc<'m, T> {
        self.0.get(m)[index].get().and_then(Gc::downcast).expect("the table holds what was put there")
    }
}

/// Makes `bytes` of small objects that die at once, and then comes to a safepoint.
#[inline]
fn make_garbage(m: &mut Mutator, meter: &mut Meter, bytes: usize) -> Outcome {
    for _ in 0..bytes / PIECE {
        black_box(m.try_alloc([0_u64; PIECE / 8 - 1])?);
    }
    meter.step();
    m.safepoint()
}

/// Times rounds of garbage, each with a call of `change`, and returns their number.
fn rounds(
    m: &mut Mutator,
    meter: &mut Meter,
    mut change: impl FnMut(&Mutator, &mut Meter),
) -> Result<usize, OutOfMemory> {
    let count = meter.garbage.get() / ROUND;
    meter.start();
    for _ in 0..count {
        change(m, meter);
        make_garbage(m, meter, ROUND)?;
    }
    meter.stop(count);
    Ok(count)
}

/// Calls `step` with each number below `count`, and makes a little garbage after each.
fn repeat(
    m: &mut Mutator,
    meter: &mut Meter,
    count: usize,
    mut step: impl FnMut(&Mutator, &mut Meter, usize) -> Result<(), gleaner::Full>,
) -> Outcome {
    for index in 0..count {
        m.retry(|m| step(m, meter, index))?;
        make_garbage(m, meter, PIECE)?;
    }
    Ok(())
}

/// Makes garbage, with one marking cycle after another, until `is_done`.
fn collect_until(m: &mut Mutator, meter: &mut Meter, mut is_done: impl FnMut(&Mutator) -> bool) -> Outcome {
    let mut asked_after = None;
    while !is_done(m) {
        let cycles = Some(cycles(m));
        if std::mem::replace(&mut asked_after, cycles) != cycles {
            m.collect(Request::Concurrent);
        }
        (0..64).try_for_each(|_| make_garbage(m, meter, ROUND))?;
    }
    Ok(())
}

/// Goes on until a marking that began after this call has ended.
fn collect_twice(m: &mut Mutator, meter: &mut Meter) -> Outcome {
    let before = cycles(m);
    collect_until(m, meter, |m| cycles(m) >= before + 2)
}

fn cycles(m: &Mutator) -> u64 {
    let statistics = m.heap().statistics();
    statistics.marking_cycles + statistics.full_collections
}

/// An array of `len` empty fields in the heap. The time to fill it is not counted as a stall.
fn table(m: &mut Mutator, meter: &mut Meter, len: usize) -> Result<Table, OutOfMemory> {
    m.reserve_slice::<u64>(len)?;
    Ok(Table(m.root(meter.without_stall(|| m.alloc_slice(len, |_| Field::new(None::<Gc<'_, Erased>>)))?)))
}

/// The sum of the numbers below `count`.
fn sum_below(count: usize) -> usize {
    count * count.saturating_sub(1) / 2
}
