//! Many threads, and deep stacks.

use std::hint::black_box;
use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use super::runtime::{CELL_BYTES, ROUND, check_buffer, number_in};
use super::{Attached, Meter, Outcome};

/// Enough for a frame of `descend` in any build.
const FRAME_BYTES: usize = 1024;

/// Runs `work` on `count` new threads while `main` runs on this one, and counts the stalls of all.
pub fn beside(
    thread: &mut Attached,
    meter: &mut Meter,
    (count, stack): (usize, usize),
    work: impl Fn(&mut Attached, &mut Meter) -> Outcome + Sync,
    main: impl FnOnce(&mut Attached, &mut Meter) -> Outcome,
) -> Outcome {
    let (heap, garbage) = (thread.m.heap().clone(), meter.garbage);
    let run = || {
        let (mut thread, mut meter) = (Attached::attach(&heap), Meter::new(garbage));
        (work(&mut thread, &mut meter), meter)
    };
    thread::scope(|scope| {
        let start = |_| thread::Builder::new().stack_size(stack + (256 << 10)).spawn_scoped(scope, run);
        let others: Result<Vec<_>, _> =
            meter.without_stall(|| thread.m.blocking(|| (0..count).map(start).collect()));
        let mut outcome = main(thread, meter);
        for other in others.expect("the system starts the threads") {
            let joined = meter.without_stall(|| thread.m.blocking(|| other.join()));
            let (its_outcome, its_meter) = joined.expect("the thread's checks hold");
            meter.include(&its_meter);
            meter.held += its_meter.held;
            outcome = outcome.and(its_outcome);
        }
        outcome
    })
}

pub fn parked(thread: &mut Attached, meter: &mut Meter, n: usize) -> Outcome {
    let barrier = Barrier::new(n + 1);
    let meet = |thread: &mut Attached| _ = thread.m.blocking(|| barrier.wait());
    let wait = |thread: &mut Attached, meter: &mut Meter| {
        let outcome = thread.grow_list(meter);
        meet(thread);
        meet(thread);
        thread.check_list();
        outcome
    };
    beside(thread, meter, (n, 0), wait, |thread, meter| {
        meter.without_stall(|| meet(thread));
        let outcome = thread.rounds(meter);
        meter.without_stall(|| meet(thread));
        outcome
    })
}

pub fn huge_neighbour(thread: &mut Attached, meter: &mut Meter, n: usize) -> Outcome {
    let is_done = AtomicBool::new(false);
    let work = |thread: &mut Attached, meter: &mut Meter| {
        while !is_done.load(Relaxed) {
            thread.make_garbage(meter, ROUND)?;
        }
        meter.check_clock();
        Ok(())
    };
    beside(thread, meter, (1, 0), work, |thread, meter| {
        // Only the neighbour's stalls count: a thread may have to wait for its own huge allocation.
        let outcome = (1..=3).try_for_each(|mark| {
            let buffer = meter.without_stall(|| thread.buffer(n << 20, mark))?;
            // SAFETY: the buffer was just made.
            unsafe { check_buffer(buffer, mark) };
            thread.make_garbage(meter, ROUND)
        });
        meter.stop(3 * n);
        is_done.store(true, Relaxed);
        outcome
    })
}

/// Recurses with a cell in each frame that only the native stack refers to.
#[inline(never)]
fn descend(thread: &mut Attached, meter: &mut Meter, depth: usize, garbage: usize) -> Outcome {
    let Some(below) = depth.checked_sub(1) else { return Ok(()) };
    let cell = thread.cell(depth)?;
    meter.held += CELL_BYTES;
    thread.make_garbage(meter, garbage)?;
    descend(thread, meter, below, garbage)?;
    // SAFETY: the stack is scanned, so this frame has kept the cell in place.
    assert_eq!(unsafe { number_in(black_box(cell)) }, depth);
    meter.held -= CELL_BYTES;
    meter.step();
    Ok(())
}

fn recurse(thread: &mut Attached, meter: &mut Meter, depth: usize, garbage: usize) -> Outcome {
    let times = (meter.garbage.get() / 2 / (depth * garbage)).max(1);
    let work = |thread: &mut Attached, meter: &mut Meter| {
        thread.m.scan_native_stack(true);
        (0..times).try_for_each(|_| descend(thread, meter, depth, garbage))
    };
    beside(thread, meter, (1, depth * FRAME_BYTES), work, |_, _| Ok(()))?;
    meter.stop(times * depth);
    Ok(())
}

pub fn deep_stack(thread: &mut Attached, meter: &mut Meter, n: usize) -> Outcome {
    recurse(thread, meter, n, ROUND)
}

pub fn deep_garbage(thread: &mut Attached, meter: &mut Meter, n: usize) -> Outcome {
    recurse(thread, meter, n, 24_000)
}
