//! Many threads, and deep stacks.

use std::hint::black_box;
use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use super::runtime::{CELL_BYTES, ROUND, check_buffer, number_in};
use super::{Meter, Outcome, Thread};

/// Enough for a frame of `descend` in any build.
const FRAME_BYTES: usize = 1024;

/// Runs `work` on `count` new threads while `main` runs on this one, and counts the stalls of all.
pub fn beside(
    thread: &mut Thread,
    meter: &mut Meter,
    (count, stack): (usize, usize),
    work: impl Fn(&mut Thread, &mut Meter) -> Outcome + Sync,
    main: impl FnOnce(&mut Thread, &mut Meter) -> Outcome,
) -> Outcome {
    let (heap, garbage) = (thread.m.heap().clone(), meter.garbage);
    let run = || {
        let (mut thread, mut meter) = (Thread::attach(&heap), Meter::new(garbage));
        (work(&mut thread, &mut meter), meter)
    };
    thread::scope(|scope| {
        let start = |_| thread::Builder::new().stack_size(stack + (256 << 10)).spawn_scoped(scope, run);
        let others: Result<Vec<_>, _> =
            meter.excuse(|| thread.m.blocking(|| (0..count).map(start).collect()));
        let mut outcome = main(thread, meter);
        for other in others.expect("the system starts the threads") {
            let joined = meter.excuse(|| thread.m.blocking(|| other.join()));
            let (its_outcome, its_meter) = joined.expect("the thread's checks hold");
            meter.include(&its_meter);
            meter.held += its_meter.held;
            outcome = outcome.and(its_outcome);
        }
        outcome
    })
}

pub fn parked(thread: &mut Thread, meter: &mut Meter, n: usize) -> Outcome {
    let barrier = Barrier::new(n + 1);
    let meet = |thread: &mut Thread| _ = thread.m.blocking(|| barrier.wait());
    let wait = |thread: &mut Thread, meter: &mut Meter| {
        let outcome = thread.grow_list(meter);
        meet(thread);
        meet(thread);
        thread.check_list();
        outcome
    };
    beside(thread, meter, (n, 0), wait, |thread, meter| {
        meter.excuse(|| meet(thread));
        let outcome = thread.rounds(meter);
        meter.excuse(|| meet(thread));
        outcome
    })
}

pub fn huge_neighbour(thread: &mut Thread, meter: &mut Meter, n: usize) -> Outcome {
    let is_done = AtomicBool::new(false);
    let work = |thread: &mut Thread, meter: &mut Meter| {
        while !is_done.load(Relaxed) {
            thread.litter(meter, ROUND)?;
        }
        meter.look();
        Ok(())
    };
    beside(thread, meter, (1, 0), work, |thread, meter| {
        // The thread that asks may wait for its own memory.
        let outcome = (1..=3).try_for_each(|mark| {
            let buffer = meter.excuse(|| thread.buffer(n << 20, mark))?;
            // SAFETY: the buffer was just made.
            unsafe { check_buffer(buffer, mark) };
            thread.litter(meter, ROUND)
        });
        meter.stop(3 * n);
        is_done.store(true, Relaxed);
        outcome
    })
}

/// Recurses with a cell in each frame that only the native stack refers to.
#[inline(never)]
fn descend(thread: &mut Thread, meter: &mut Meter, depth: usize, garbage: usize) -> Outcome {
    let Some(below) = depth.checked_sub(1) else { return Ok(()) };
    let cell = thread.cell(depth)?;
    meter.held += CELL_BYTES;
    thread.litter(meter, garbage)?;
    descend(thread, meter, below, garbage)?;
    // SAFETY: the stack is scanned, so this frame has kept the cell in place.
    assert_eq!(unsafe { number_in(black_box(cell)) }, depth);
    meter.held -= CELL_BYTES;
    meter.step();
    Ok(())
}

fn recurse(thread: &mut Thread, meter: &mut Meter, depth: usize, garbage: usize) -> Outcome {
    let times = (meter.garbage.get() / 2 / (depth * garbage)).max(1);
    let work = |thread: &mut Thread, meter: &mut Meter| {
        thread.m.scan_native_stack(true);
        (0..times).try_for_each(|_| descend(thread, meter, depth, garbage))
    };
    beside(thread, meter, (1, depth * FRAME_BYTES), work, |_, _| Ok(()))?;
    meter.stop(times * depth);
    Ok(())
}

pub fn deep_stack(thread: &mut Thread, meter: &mut Meter, n: usize) -> Outcome {
    recurse(thread, meter, n, ROUND)
}

pub fn deep_garbage(thread: &mut Thread, meter: &mut Meter, n: usize) -> Outcome {
    recurse(thread, meter, n, 24_000)
}
