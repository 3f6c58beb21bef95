//! The C interface to the precise heap.
//!
//! `include/gleaner.h` is the reference: the contract that it gives each function is that function's
//! safety condition here, and "the header's contract" in a comment means that.

mod allocate;
mod barrier;
mod collect;
mod error;
mod growable;
mod heap;
mod lifetimes;
mod observe;
mod profile;
mod roots;
mod runtime;
mod table;
mod thread;
mod types;

#[unsafe(no_mangle)]
extern "C" fn gleaner_version() -> *const std::ffi::c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
