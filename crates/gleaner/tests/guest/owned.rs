//! Dead objects do not use up the process's memory.

use std::cell::RefCell;

use gleaner::Leaf;
use gleaner_core::os::{peak_resident_memory, resident_memory};

use crate::*;

/// Runs `step` on a heap with no limit, and returns the most memory that the process ever had.
fn peak_mib(options: Options, steps: usize, mut step: impl FnMut(&mut Mutator, usize)) -> usize {
    with(options, |m| {
        for count in 0..steps {
            step(m, count);
            m.safepoint().unwrap();
            assert!(count % 64 != 0 || resident_memory().unwrap().get() < 1000 * MIB, "it has run away");
        }
    });
    peak_resident_memory().get() / MIB
}

/// Left to itself, eden would grow with the time that pauses take.
fn fixed_eden() -> Options {
    options().eden(gleaner::Bytes::mib(4))
}

#[test]
fn strings_that_die_at_once_do_not_pile_up() {
    alone(|| {
        let step = |m: &mut Mutator, _| _ = m.alloc("x".repeat(32 << 10));
        let most = peak_mib(fixed_eden(), 10_000, step);
        assert!(most < 64, "{most} MiB");
        peak_mib(options(), 100_000, step);
    });
}

#[test]
fn memory_that_no_trace_can_see_does_not_pile_up() {
    alone(|| {
        let mut recent = None;
        let most = peak_mib(fixed_eden(), 20_000, |m, count| {
            let cell = m.alloc(RefCell::new(Vec::new()));
            cell.borrow_mut().resize(128 << 10, 1_u8);
            // Every other one lives long enough to grow old.
            let recent = recent.get_or_insert_with(|| m.root([None::<Gc<RefCell<Vec<u8>>>>; 400]));
            recent.get_mut(m)[count / 2 % 400] = Some(cell);
        });
        assert!(most < 400, "{most} MiB");
    });
}

#[test]
fn huge_values_that_no_trace_can_see_do_not_pile_up() {
    alone(|| {
        let most = peak_mib(fixed_eden(), 40, |m, _| _ = m.alloc(Leaf(vec![1_f32; 10 << 20])));
        assert!(most < 600, "{most} MiB");
    });
}
