//! The parts of the `gleaner` command. They serve it and its tests, and may change in any release.

#![forbid(unsafe_code)]

pub mod bench;
mod failure;
pub mod help;
mod outputs;
pub mod profile;
pub mod report;
pub mod run;
pub mod torture;
mod workloads;

pub use failure::Failure;
