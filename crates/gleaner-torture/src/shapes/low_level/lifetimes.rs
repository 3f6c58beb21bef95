//! Many pins, finalizers and weak entries.

use std::collections::VecDeque;

use gleaner_precise::{Object, OutOfMemory, Pin, Request, WeakTable};

use super::runtime::{ARRAY, CELL_BYTES, ROUND, check_buffer, number_in};
use super::threads::beside;
use super::{Attached, Meter, Outcome};

const PINNED_BYTES: usize = 256;

fn pinned_buffer(thread: &mut Attached, serial: usize) -> Result<(Pin, u8), OutOfMemory> {
    let buffer = thread.buffer(PINNED_BYTES, serial as u8)?;
    // SAFETY: the buffer was just made.
    Ok((unsafe { thread.m.pin(buffer) }, serial as u8))
}

fn check_pinned((pin, mark): (Pin, u8)) {
    // SAFETY: the pin has kept the buffer in place.
    unsafe { check_buffer(pin.object(), mark) };
}

pub fn recent_pins(thread: &mut Attached, meter: &mut Meter, n: usize) -> Outcome {
    const THREADS: usize = 4;
    const GARBAGE: usize = 4 * ROUND;
    let count = meter.garbage.get() / GARBAGE / THREADS;
    let work = |thread: &mut Attached, meter: &mut Meter| {
        let mut pins = VecDeque::new();
        for serial in 0..count {
            pins.push_back(pinned_buffer(thread, serial)?);
            pins.drain(..pins.len().saturating_sub(n)).for_each(check_pinned);
            thread.make_garbage(meter, GARBAGE)?;
        }
        Ok(())
    };
    beside(thread, meter, (THREADS, 0), work, |_, _| Ok(()))?;
    meter.stop(count * THREADS);
    Ok(())
}

pub fn lasting_pins(thread: &mut Attached, meter: &mut Meter, n: usize) -> Outcome {
    let limit = thread.m.heap().limit().get();
    let mut pins = Vec::new();
    for serial in 0..n {
        pins.push(pinned_buffer(thread, serial)?);
        (0..limit / 5 / n / CELL_BYTES).try_for_each(|_| thread.grow_list(meter))?;
        (0..64).try_for_each(|_| thread.make_garbage(meter, ROUND))?;
    }
    thread.buffer(limit / 8, 1)?;
    meter.stop(n);
    pins.into_iter().for_each(check_pinned);
    thread.check_list();
    Ok(())
}

pub fn backlog(thread: &mut Attached, meter: &mut Meter, n: usize) -> Outcome {
    let queue = thread.m.heap().finalization_queue();
    for number in 0..n {
        let cell = thread.cell(number)?;
        // SAFETY: the cell was just made.
        unsafe { thread.m.register_finalizer(cell, &queue) };
        meter.step();
    }
    while queue.len() < n {
        thread.m.collect(Request::Concurrent);
        (0..1024).try_for_each(|_| thread.make_garbage(meter, ROUND))?;
    }
    thread.rounds(meter)?;
    let waiting = std::iter::from_fn(|| thread.m.next_finalizable(&queue));
    // SAFETY: only cells were registered, and each is read as it comes out.
    let mut numbers: Vec<_> = waiting.map(|cell| unsafe { number_in(cell) }).collect();
    numbers.sort_unstable();
    assert!(numbers.into_iter().eq(0..n), "each object is delivered once");
    Ok(())
}

pub fn weak_table(thread: &mut Attached, meter: &mut Meter, n: usize) -> Outcome {
    let keys = meter.without_stall(|| thread.allocate(&ARRAY, n))?;
    let keys = thread.keep(keys);
    let holder = thread.cell(0)?;
    let holder = thread.keep(holder);
    let parts = |thread: &Attached, index: usize| -> (Object, *mut u64) {
        let (holder, keys) = thread.root(holder).zip(thread.root(keys)).expect("both are roots");
        // SAFETY: the array was just read from a root, and has `n` elements.
        (holder, unsafe { keys.elements().cast::<u64>().add(index % n) })
    };
    for serial in 0..3 * n {
        let key = thread.cell(serial)?;
        let (holder, slot) = parts(thread, serial);
        let (m, word) = (&thread.m, key.address() as u64);
        // SAFETY: nothing has moved since the key was made, and the holder's slot is the table's alone.
        unsafe {
            m.store(slot, word);
            WeakTable::of(m, holder).insert(m.identity_hash(key), word, word)?;
        }
        thread.make_garbage(meter, 64)?;
    }
    meter.stop(3 * n);
    for index in 0..n {
        let ((holder, slot), m) = (parts(thread, index), &thread.m);
        // SAFETY: the array holds cells, and nothing moves while the thread is borrowed.
        unsafe {
            let key = m.referent(slot.read()).expect("every slot was filled");
            assert_eq!(number_in(key), 2 * n + index);
            assert_eq!(WeakTable::of(m, holder).get(m.identity_hash(key), slot.read()), Some(slot.read()));
        }
    }
    Ok(())
}
