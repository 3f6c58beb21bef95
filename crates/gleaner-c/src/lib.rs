//! The C interface to the precise heap.
//!
//! `include/gleaner.h`, "the header", is the reference. What it requires of a function's arguments is that function's
//! safety condition here, and `SAFETY` comments cite the four numbered rules at its top.
//!
//! Allocation, the write barrier and safepoint polls are inline functions in the header, which read the published
//! fields of a `gleaner_thread`. This crate has their slow paths, and everything else. A function here checks its
//! arguments, picks the copy of the collector for the heap's encoding (see `runtime`), and calls `gleaner_precise`.
//!
//! Invariant: no panic unwinds into C. A failure becomes a status or a null pointer, or else an abort with a message
//! if the function has no way to report it (see `error`).

mod allocate;
mod barrier;
mod collect;
mod error;
mod growable;
mod heap;
mod lifetimes;
mod observe;
mod root_ranges;
mod roots;
mod runtime;
mod table;
mod threads;
mod types;

#[unsafe(no_mangle)]
extern "C" fn gleaner_version() -> *const std::ffi::c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
