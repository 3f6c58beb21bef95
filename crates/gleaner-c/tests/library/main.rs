//! Tests the header and the libraries from C.

mod build;
mod programs;
mod suite;
