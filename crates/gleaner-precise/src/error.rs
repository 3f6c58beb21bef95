//! The errors that an embedder sees.

use std::error::Error;
use std::fmt;

use gleaner_core::memory::{Bytes, Shortage};
use gleaner_core::options::OptionError;

const RAISE_THE_LIMIT: &str = "raise the `heap` option (as in GLEANER_OPTIONS=heap=2g)";

/// A heap could not be made.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum HeapError {
    /// An option is unknown or has a bad value.
    Option(OptionError),
    /// The system refused the heap's address space.
    #[non_exhaustive]
    AddressSpace {
        /// The limit that the heap was to have.
        limit: Bytes,
        /// The least address space that would have done.
        needed: Bytes,
    },
}

impl From<OptionError> for HeapError {
    fn from(error: OptionError) -> Self {
        Self::Option(error)
    }
}

impl fmt::Display for HeapError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Option(error) => error.fmt(f),
            Self::AddressSpace { limit, needed } => write!(
                f,
                "a heap of {limit} needs {needed} of address space, which the system refused: lower the \
                 `heap` option or raise the address-space limit (`ulimit -v`)"
            ),
        }
    }
}

impl Error for HeapError {}

/// An allocation that does not fit without a collection, or cannot fit at all.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Full {
    /// `None` if the size overflowed.
    pub(crate) size: Option<Bytes>,
    pub(crate) limit: Bytes,
}

impl Full {
    /// The size of the object with its header, to pass to `reserve`; the largest size if it overflowed.
    pub fn requested(&self) -> Bytes {
        self.size.unwrap_or(Bytes::new(usize::MAX))
    }

    /// Whether the request is larger than the heap, so that no collection can help.
    pub fn is_too_large(&self) -> bool {
        self.size.is_none_or(|size| size > self.limit)
    }
}

impl fmt::Display for Full {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let limit = self.limit;
        match self.size {
            None => write!(f, "the size of the request overflows; the heap limit is {limit}"),
            Some(size) if size > limit => write!(
                f,
                "a request for {size} is above the heap limit of {limit}: ask for less or {RAISE_THE_LIMIT}"
            ),
            Some(size) => write!(
                f,
                "the heap of {limit} has no room for {size} without a collection: call `safepoint` more \
                 often, or `reserve` first, or {RAISE_THE_LIMIT}"
            ),
        }
    }
}

impl Error for Full {}

/// A full collection left too little room, or a request can never fit. The heap is still usable.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct OutOfMemory {
    pub(crate) request: Full,
    /// `None` if the request was refused without a collection.
    pub(crate) live: Option<Bytes>,
    pub(crate) held_by_pins: Bytes,
    /// Whether there is some room, but less after each full collection.
    pub(crate) is_leaking: bool,
    /// What kept the heap below its own limit, if anything did.
    pub(crate) shortage: Option<Shortage>,
    /// Whether the limit is the one that includes what objects own.
    pub(crate) is_memory_limit: bool,
}

impl OutOfMemory {
    pub(crate) fn over_memory_limit(request: Full, live: Option<Bytes>) -> Self {
        Self { live, is_memory_limit: true, ..request.into() }
    }
}

impl From<Full> for OutOfMemory {
    fn from(request: Full) -> Self {
        Self {
            request,
            live: None,
            held_by_pins: Bytes::ZERO,
            is_leaking: false,
            shortage: None,
            is_memory_limit: false,
        }
    }
}

impl fmt::Display for OutOfMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_memory_limit {
            let (size, limit) = (self.request.requested(), self.request.limit);
            match self.live {
                Some(live) => write!(
                    f,
                    "out of memory: after a full collection objects hold {live}, with what they own, "
                )?,
                None => write!(f, "out of memory: ")?,
            }
            match size {
                _ if self.live.is_some_and(|live| live + size <= limit) => {
                    write!(f, "which has stayed too near the memory limit of {limit}")?
                }
                Bytes::ZERO => write!(f, "which is above the memory limit of {limit}")?,
                _ if self.live.is_some() => {
                    write!(f, "and the memory limit of {limit} has no room for {size} more")?
                }
                _ => write!(f, "a request for {size} is above the memory limit of {limit}")?,
            }
            return write!(f, ": keep less data or raise it with `set_memory_limit`");
        }
        let (Some(live), Full { size: Some(size), limit }) = (self.live, self.request) else {
            return write!(f, "out of memory: {}", self.request);
        };
        if let Some(shortage) = self.shortage {
            return write!(
                f,
                "out of memory: after a full collection {live} is live, and there is no room for {size} more, \
                 because {shortage}"
            );
        }
        if self.is_leaking {
            return write!(
                f,
                "out of memory: after a full collection {live} is live, close to the heap limit of {limit}, and \
                 each of the last few found more: look for a leak or {RAISE_THE_LIMIT}"
            );
        }
        if self.held_by_pins > limit / 16 && live + size < limit {
            return write!(
                f,
                "out of memory: {} of the heap's {limit} is free but lies between pinned objects, which \
                 leaves no room for {size} more: pin fewer objects or {RAISE_THE_LIMIT}",
                self.held_by_pins
            );
        }
        write!(
            f,
            "out of memory: after a full collection {live} is live, and the heap limit of {limit} leaves \
             no room for {size} more: keep less data or {RAISE_THE_LIMIT}"
        )
    }
}

impl Error for OutOfMemory {}

/// `unwrap`, and a `main` that returns an error, print the `Debug` form. So that names the cause and the remedy too.
macro_rules! debug_as_display {
    ($($error:ty),*) => {$(
        impl fmt::Debug for $error {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}({self})", stringify!($error))
            }
        }
    )*};
}
debug_as_display!(HeapError, Full, OutOfMemory);
