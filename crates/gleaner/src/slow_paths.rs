//! The entry points of the precise heap's slow paths.
//!
//! The precise heap is generic, and so is nearly all of this crate's interface. The compiler makes the code of a
//! generic function in the crate that calls it, so each user's crate would compile the whole collector again. These
//! functions are not generic, so all that they reach is compiled once, here.
//!
//! The inlined fast paths call their slow paths directly. Those are marked `#[inline(never)]`, which lets the compiler
//! reuse the copy that this crate has already compiled.

use std::io;
use std::path::Path;
use std::time::Duration;

use gleaner_precise::CyclePoint;

use crate::runtime::{Attachment, RawHeap, RawMutator, SafeRuntime};
use crate::{HeapError, Options, Request};

pub(crate) fn new_heap(is_shared: bool, options: Options) -> Result<RawHeap, HeapError> {
    RawHeap::new(SafeRuntime { is_shared, ..SafeRuntime::default() }, options)
}

pub(crate) fn attach(heap: &RawHeap, attachment: Attachment) -> RawMutator {
    heap.attach(attachment)
}

#[cold]
pub(crate) fn safepoint(mutator: &mut RawMutator) -> Result<(), crate::OutOfMemory> {
    mutator.safepoint()
}

pub(crate) fn collect(mutator: &mut RawMutator, request: Request) {
    mutator.collect(request);
}

pub(crate) fn collect_unless(mutator: &mut RawMutator, abandon: &mut dyn FnMut() -> bool) -> bool {
    mutator.collect_unless(abandon)
}

pub(crate) fn run_destructors(mutator: &mut RawMutator) {
    mutator.run_destructors();
}

pub(crate) fn idle(mutator: &mut RawMutator, time: Duration) {
    mutator.idle(time);
}

pub(crate) fn release_memory(mutator: &mut RawMutator) {
    mutator.release_memory();
}

pub(crate) fn write_snapshot(mutator: &mut RawMutator, file: &Path) -> io::Result<()> {
    mutator.write_snapshot(file)
}

pub(crate) fn hold_cycle_at(mutator: &mut RawMutator, point: CyclePoint) {
    mutator.hold_cycle_at(point);
}
