//! The [`Runtime`] behind every C heap. The collector is compiled once for each [`Encoding`].

use std::marker::PhantomData;
use std::sync::Arc;

use gleaner_precise::observe::CallStack;
use gleaner_precise::{AmbiguousRoots, Object, Runtime, Slot, Slots, Tags, Visit};

use crate::heap::Common;
use crate::roots::ThreadRoots;
use crate::types::Type;

pub(crate) struct Door<S, const TAGGED: bool>(pub(crate) Arc<Common>, pub(crate) PhantomData<S>);

#[derive(Clone, Copy)]
pub(crate) enum Encoding {
    Plain,
    Tagged,
    Compressed,
    CompressedTagged,
}

/// Evaluates `$body` with `$door` naming the runtime for an [`Encoding`].
macro_rules! with_door {
    ($encoding:expr, $door:ident => $body:expr) => {{
        use $crate::runtime::{Door, Encoding};
        match $encoding {
            Encoding::Plain => {
                type $door = Door<u64, false>;
                $body
            }
            Encoding::Tagged => {
                type $door = Door<u64, true>;
                $body
            }
            Encoding::Compressed => {
                type $door = Door<u32, false>;
                $body
            }
            Encoding::CompressedTagged => {
                type $door = Door<u32, true>;
                $body
            }
        }
    }};
}
pub(crate) use with_door;

impl Encoding {
    pub(crate) fn new(is_compressed: bool, tags: Tags) -> Self {
        match (is_compressed, tags != Tags::default()) {
            (false, false) => Self::Plain,
            (false, true) => Self::Tagged,
            (true, false) => Self::Compressed,
            (true, true) => Self::CompressedTagged,
        }
    }

    pub(crate) fn slot_size(self) -> usize {
        with_door!(self, R => size_of::<<R as Runtime>::Slot>())
    }
}

// SAFETY: the header asks of C programs what this trait asks of its implementers.
unsafe impl<S: Slot, const TAGGED: bool> Runtime for Door<S, TAGGED> {
    type Slot = S;
    type ThreadRoots = ThreadRoots;

    const COMPRESSED_SHIFT: u32 = if TAGGED { 0 } else { 3 };
    const TAGS_ARE_DATA: bool = TAGGED;

    fn tags(&self) -> Tags {
        self.0.tags
    }

    #[inline(always)]
    fn decode(word: u64) -> usize {
        word as usize
    }

    fn trace_thread_roots(&self, roots: &mut ThreadRoots, slots: &mut Slots<'_>) {
        roots.trace(slots);
    }

    fn trace_global_roots(&self, slots: &mut Slots<'_>) {
        self.0.trace_roots(slots);
    }

    fn trace_ambiguous_roots(&self, roots: &mut ThreadRoots, words: &mut AmbiguousRoots<'_>) {
        roots.trace_ambiguous(words);
    }

    fn walk_stack(&self, roots: &ThreadRoots, stack: &mut CallStack) {
        roots.stack_walker.walk(stack);
    }

    fn around_fork<T>(&self, fork: impl FnOnce() -> T) -> T {
        self.0.around_fork(fork)
    }

    unsafe fn trace_object(object: Object, visit: Visit, slots: &mut Slots<'_>) {
        // SAFETY: the caller passes an initialised object of this heap.
        unsafe { Type::of(object).trace::<S>(object, visit, slots) }
    }

    unsafe fn destroy(object: Object) {
        // SAFETY: the caller passes a dead object, once.
        unsafe { Type::of(object).destroy(object) }
    }
}
