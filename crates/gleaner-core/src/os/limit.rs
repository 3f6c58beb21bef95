//! How each system describes a limit on the process's memory.

use crate::units::Bytes;

/// What puts a limit on memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LimitKind {
    /// `ulimit -v`.
    Addresses,
    /// `ulimit -d`.
    Data,
    /// Strict overcommit, which limits what all processes together may map.
    Commit,
    /// A control group's `memory.max` and the swap space that it may use, past which the process is killed.
    Container,
    /// Its `memory.high`, or `memory.max` alone, or a job object's working set. Past it the process is slowed down or
    /// swapped out.
    Throttle,
    /// A job object's limit on committed memory, on Windows.
    Job,
}

/// A limit, and how much of it is used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the fields are named for what they are")]
pub struct Limit {
    pub kind: LimitKind,
    pub size: Bytes,
    pub used: Bytes,
}
