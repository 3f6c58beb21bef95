//! Where the live frames of a thread that is stopped or blocked begin.

use crate::atomic::{AtomicUsize, Ordering::Relaxed};
use crate::units::Addr;

/// Where a thread's live frames begin.
#[derive(Clone, Copy, Debug)]
pub struct StackTop {
    /// Its frames are at and above this address.
    pub pointer: Addr,
    /// The cold end of the alternate signal stack, if that is where `pointer` is.
    pub signal_stack_end: Option<Addr>,
}

impl StackTop {
    /// The calling thread's, given an address in its newest frame.
    pub fn at(pointer: Addr) -> Self {
        Self { pointer, signal_stack_end: super::system::signal_stack_end() }
    }
}

/// A `StackTop` that another thread reads. Relaxed: stopping the thread, or the stopper's lock, publishes it.
pub(super) struct RecordedTop {
    pointer: AtomicUsize,
    signal_stack_end: AtomicUsize,
}

impl RecordedTop {
    pub(super) fn set(&self, top: StackTop) {
        self.pointer.store(top.pointer.as_ptr::<u8>().expose_provenance(), Relaxed);
        self.signal_stack_end.store(top.signal_stack_end.map_or(0, Addr::bits), Relaxed);
    }

    pub(super) fn get(&self) -> StackTop {
        let pointer = Addr::exposed(self.pointer.load(Relaxed));
        let end = self.signal_stack_end.load(Relaxed);
        StackTop { pointer, signal_stack_end: (end != 0).then(|| pointer.with_bits(end)) }
    }
}
