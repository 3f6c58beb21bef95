//! Descriptions of the heap, on standard output.

use std::ffi::{CStr, c_char, c_int};
use std::fmt;

use gleaner_conservative::{Heap, SlabSummary, Strength};
use gleaner_core::memory::{Bytes, Span};
use gleaner_core::sync::Ordering::Relaxed;

use crate::allocate::kind;
use crate::messages::{ERRORS, OUTPUT, complain};
use crate::settings::{DUMP_REGULARLY, GC_gc_no, PRINT_ADDRESS_MAP, is_on};
use crate::start::heap;

fn print(line: fmt::Arguments<'_>) {
    OUTPUT.line(line);
}

fn print_span(name: &str, span: Span) {
    print(format_args!("{name} {:?} to {:?}", span.start, span.end));
}

fn dump(name: fmt::Arguments<'_>) {
    let (collector, usage) = (heap().lock(), heap().usage());
    print(format_args!("heap dump: {name}"));
    print(format_args!(
        "capacity {}, in slabs {}, allocated since the last collection {}",
        usage.capacity, usage.in_slabs, usage.allocated
    ));
    let roots = collector.static_roots();
    roots.segments().iter().for_each(|&span| print_span("library data", span));
    roots.added().for_each(|span| print_span("added roots", span));
    dump_slabs();
}

fn dump_unnamed() {
    dump(format_args!("collection {}", GC_gc_no.load(Relaxed)));
}

pub(crate) fn if_regular() {
    if is_on(&DUMP_REGULARLY) {
        dump_unnamed();
    }
}

/// Prints what the environment asks for at each collection.
pub(crate) fn after_collection() {
    if_regular();
    match is_on(&PRINT_ADDRESS_MAP).then(gleaner_core::os::address_map) {
        Some(Ok(map)) => ERRORS.write(&map),
        Some(Err(error)) => complain(format_args!("cannot print the address map: {error}")),
        None => {}
    }
}

fn dump_slabs() {
    heap().cells().for_each_slab(|SlabSummary { span, kind, cell, cells, allocated }| {
        let (start, size, kind, cell) = (span.start, span.size(), kind.index(), cell.get());
        print(format_args!(
            "slab {start:?} of {size}: kind {kind}, {allocated} of {cells} cells of {cell} bytes"
        ));
    });
}

#[unsafe(no_mangle)]
extern "C" fn GC_dump() {
    dump_unnamed();
}

#[unsafe(no_mangle)]
unsafe extern "C" fn GC_dump_named(name: *const c_char) {
    if name.is_null() {
        return dump_unnamed();
    }
    // SAFETY: the header.
    dump(format_args!("{}", unsafe { CStr::from_ptr(name) }.to_string_lossy()));
}

#[unsafe(no_mangle)]
extern "C" fn GC_dump_regions() {
    dump_slabs();
}

#[unsafe(no_mangle)]
extern "C" fn GC_dump_finalization() {
    let collector = heap().lock();
    for (strength, name) in [(Strength::Short, "short"), (Strength::Long, "long")] {
        for (place, object) in collector.links().all(strength) {
            print(format_args!("{name} link at {place:?} to {object:?}"));
        }
    }
    collector.for_each_finalizable(|object| print(format_args!("finalizer on {object:?}")));
}

#[unsafe(no_mangle)]
extern "C" fn GC_print_free_list(index: c_int, granules: usize) {
    let cell = Bytes::new(granules.saturating_mul(16));
    if let Some(Span { start, end }) = Heap::next_cells(kind(index), cell) {
        print(format_args!("free cells of {} bytes from {start:?} to {end:?}", cell.get()));
    }
}
