//! The shapes that use the low-level API, as a runtime written in C does.

mod lifetimes;
mod memory;
mod runtime;
mod threads;

use gleaner_precise::OutOfMemory;
pub use runtime::{Attached, Plain};

use super::{Meter, Program, Shape};

type Outcome = Result<(), OutOfMemory>;

const fn shape(
    name: &'static str,
    size: usize,
    program: fn(&mut Attached, &mut Meter, usize) -> Outcome,
    about: &'static str,
) -> Shape {
    Shape { name, about, size, limit: None, program: Program::LowLevel(program) }
}

#[rustfmt::skip]
pub(super) static SHAPES: &[Shape] = &[
    shape("parked", 200, threads::parked, "N attached threads wait while one works"),
    shape("huge-array", 60_000_000, memory::huge_array, "An empty array of N references is made and kept"),
    shape("huge-neighbour", 500, threads::huge_neighbour, "One thread allocates N MiB while another works"),
    shape("deep-stack", 100_000, threads::deep_stack, "Recursion N deep on a scanned stack, with an object in each frame"),
    shape("deep-garbage", 20_000, threads::deep_garbage, "The same, with 24 KB of garbage in each frame").within_mib(64),
    shape("pins-recent", 1_000, lifetimes::recent_pins, "Four threads each keep their last N buffers pinned"),
    shape("pins-lasting", 2_000, lifetimes::lasting_pins, "N buffers stay pinned, and an eighth of the heap is asked for").within_mib(128),
    shape("finalizer-backlog", 1_000_000, lifetimes::backlog, "N dead objects wait in a finalizer queue, among garbage"),
    shape("weak-table", 2_000_000, lifetimes::weak_table, "The N keys of a `WeakTable` turn over"),
    shape("large-holes", 200, memory::large_holes, "Every other of N buffers of 1 MiB is dropped, and ones of 2 MiB follow").within_mib(256),
    shape("large-cut", 1_700, memory::large_cut, "N strings of 140 KiB are cut to a quarter, and small objects follow").within_mib(256),
    shape("leak", 128, memory::leak, "A twentieth of all objects leak, until a heap of N MiB is full").within_mib(128),
    #[cfg(target_os = "linux")]
    shape("fork", 6_000_000, memory::fork, "The child of a parent with N objects makes garbage and collects fully"),
];
