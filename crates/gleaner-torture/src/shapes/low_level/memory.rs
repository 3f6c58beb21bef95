//! Large objects, and heaps near their limit.

use super::runtime::{ARRAY, CELL_BYTES, ROUND, check_buffer};
use super::{Attached, Meter, Outcome};

const MIB: usize = 1 << 20;

/// How much a program can hold before the heap may refuse it memory.
fn usable(thread: &Attached) -> usize {
    thread.m.heap().limit().get() / 5 * 4
}

fn keep_buffer(thread: &mut Attached, meter: &mut Meter, length: usize) -> Outcome {
    let buffer = thread.buffer(length, thread.m.roots().len() as u8)?;
    thread.keep(buffer);
    meter.held += length;
    meter.check_clock();
    Ok(())
}

fn check_buffers(thread: &Attached) {
    for number in 1..thread.m.roots().len() {
        if let Some(buffer) = thread.root(number) {
            // SAFETY: these roots hold only buffers, and this one was just read.
            unsafe { check_buffer(buffer, number as u8) };
        }
    }
}

pub fn huge_array(thread: &mut Attached, meter: &mut Meter, n: usize) -> Outcome {
    // A thread may have to wait for its own huge allocation, so that is not counted as a stall.
    let array = meter.without_stall(|| thread.allocate(&ARRAY, n))?;
    let array = thread.keep(array);
    (0..n * 16 / ROUND).try_for_each(|_| thread.make_garbage(meter, ROUND))?;
    meter.stop(n);
    let array = thread.root(array).expect("it is a root");
    // SAFETY: the array was just read from a root, and has `n` elements.
    let slots = unsafe { std::slice::from_raw_parts(array.elements().cast::<u64>(), n) };
    assert!(slots.iter().step_by(509).all(|&slot| slot == 0), "the array is no longer empty");
    Ok(())
}

pub fn large_holes(thread: &mut Attached, meter: &mut Meter, n: usize) -> Outcome {
    (0..n).try_for_each(|_| keep_buffer(thread, meter, MIB))?;
    for root in thread.m.roots_mut().iter_mut().skip(1).step_by(2) {
        *root = 0;
        meter.held -= MIB;
    }
    while meter.held + 2 * MIB <= usable(thread) {
        keep_buffer(thread, meter, 2 * MIB)?;
    }
    meter.stop(n);
    check_buffers(thread);
    Ok(())
}

pub fn large_cut(thread: &mut Attached, meter: &mut Meter, n: usize) -> Outcome {
    const STRING_BYTES: usize = 140 << 10;
    for _ in 0..n {
        // The heap need not have room for all `n`, once they pass the usable share of its limit.
        match keep_buffer(thread, meter, STRING_BYTES) {
            Err(_) if meter.held >= usable(thread) => break,
            outcome => outcome?,
        }
    }
    for root in &mut thread.m.roots_mut()[1..] {
        if meter.random.u32(..4) != 0 {
            *root = 0;
            meter.held -= STRING_BYTES;
        }
    }
    while meter.held < usable(thread) {
        thread.grow_list(meter)?;
    }
    meter.stop(n);
    check_buffers(thread);
    thread.check_list();
    Ok(())
}

pub fn leak(thread: &mut Attached, meter: &mut Meter, _: usize) -> Outcome {
    // What does not leak lives for a while, as a server's sessions do.
    let sessions = thread.m.heap().limit().get() / 4096;
    let recent = thread.allocate(&ARRAY, sessions)?;
    let recent = thread.keep(recent);
    let mut serve = |meter: &mut Meter| {
        let session = thread.buffer(3 * CELL_BYTES - 16, 1)?;
        let recent = thread.root(recent).expect("it is a root");
        // SAFETY: both objects are current, and the index is within the array.
        unsafe {
            let slot = recent.elements().cast::<u64>().add(meter.random.usize(..sessions));
            thread.m.store(slot, session.address() as u64);
        }
        thread.make_garbage(meter, 16 * CELL_BYTES)?;
        thread.grow_list(meter)
    };
    let refused = std::iter::repeat_with(|| serve(meter)).find(Result::is_err);
    meter.stop(meter.held / CELL_BYTES);
    meter.held += sessions * (3 * CELL_BYTES + 8);
    thread.check_list();
    refused.expect("the search ends only with an error")
}

#[cfg(target_os = "linux")]
pub fn fork(thread: &mut Attached, meter: &mut Meter, n: usize) -> Outcome {
    use std::io::{Read, Write};

    /// The memory that this process shares with no other.
    fn private_kib() -> Option<usize> {
        let summary = std::fs::read_to_string("/proc/self/smaps_rollup").ok()?;
        summary.split_once("Private_Dirty:")?.1.split_whitespace().next()?.parse().ok()
    }

    for _ in 0..n {
        thread.grow_list(meter)?;
        thread.make_garbage(meter, 64)?;
    }
    let (mut from_child, mut to_parent) = std::io::pipe().expect("the system makes a pipe");
    // SAFETY: the child uses only the heap, `malloc` and the pipe, and never returns.
    let child = meter.without_stall(|| unsafe { thread.m.fork() }).expect("the system makes a process");
    if child == 0 {
        let work = std::panic::AssertUnwindSafe(|| {
            if let Err(error) = (0..n / 32).try_for_each(|_| thread.make_garbage(meter, ROUND)) {
                eprintln!("gleaner: {error}");
                return;
            }
            thread.m.collect(gleaner_precise::Request::Full);
            thread.check_list();
            _ = to_parent.write_all(&private_kib().unwrap_or(0).to_ne_bytes());
        });
        _ = std::panic::catch_unwind(work);
        // SAFETY: it ends the child without running the parent's exit handlers.
        unsafe { libc::_exit(0) }
    }
    drop(to_parent);
    let mut copied = [0; size_of::<usize>()];
    let wait = || {
        let report = from_child.read_exact(&mut copied);
        // SAFETY: the status may be null.
        unsafe { libc::waitpid(child as libc::pid_t, std::ptr::null_mut(), 0) };
        if report.is_err() {
            // The child has said why, and its failure is this run's.
            std::process::exit(1);
        }
    };
    meter.without_stall(|| thread.m.blocking(wait));
    meter.copied = Some(gleaner::Bytes::kib(usize::from_ne_bytes(copied)));
    meter.stop(n);
    thread.check_list();
    Ok(())
}
