//! Errors. They hold no reference into the heap, so they can pass any safepoint.

use std::{fmt, io};

use gleaner::{Full, Mutator, OutOfMemory};

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// Why a program stopped.
#[derive(Debug)]
pub enum Error {
    /// The program is at fault, or has run out of memory.
    Program(String),
    /// The source ended inside the form that begins on this line.
    Unfinished(usize),
    /// An allocation needs a collection first. The interpreter deals with this itself.
    Full(Full),
    /// Input or output failed.
    Io(io::Error),
}

/// Runs `attempt` with plain values. If it finds the heap full, collects and runs it again.
pub(crate) fn with_room<T>(m: &mut Mutator, mut attempt: impl FnMut(&Mutator) -> Result<T>) -> Result<T> {
    m.retry(|m| match attempt(m) {
        Err(Error::Full(full)) => Err(full),
        result => Ok(result),
    })?
}

impl From<Full> for Error {
    fn from(full: Full) -> Self {
        Self::Full(full)
    }
}

impl From<OutOfMemory> for Error {
    fn from(error: OutOfMemory) -> Self {
        Self::Program(error.to_string())
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Program(message) => message.fmt(f),
            Self::Unfinished(line) => {
                write!(f, "line {line}: this form never ends: is a `)` or `\"` missing?")
            }
            Self::Full(full) => full.fmt(f),
            Self::Io(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for Error {}
