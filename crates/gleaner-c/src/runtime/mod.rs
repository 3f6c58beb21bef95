//! The [`Runtime`] behind every C heap, and the state that it keeps.
//!
//! The collector is generic over its runtime, but a C program chooses its slot width and tags when it makes a heap.
//! So the collector is compiled once for each [`Encoding`], and every call from C picks one copy with
//! `with_runtime!`. A single copy would have to test the width and the tags at every slot that it traces.
//!
//! Invariant: a heap, and each mutator attached to it, is only ever used as the runtime type of its own encoding.
//!
//! The runtime and its attachments share this module because they refer to each other: the runtime's state owns every
//! attachment, and each attachment holds a mutator of the runtime.

pub(crate) mod attachment;
mod registry;

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::ptr;
use std::sync::Arc;

use gleaner_core::sync::Mutex;
use gleaner_precise::observe::CallStack;
use gleaner_precise::{AmbiguousRoots, Object, Runtime, Slot, Slots, Tags, Visit};
use registry::Registry;

use crate::roots::{Callback, ThreadRoots, TraceRoots, gleaner_report};
use crate::types::{OwnedType, Type};

/// What a heap keeps for C. It outlives the destructors, which need the types.
///
/// No lock here is held across a safepoint or while another of them is taken, except around a fork.
pub(crate) struct HeapState {
    pub(crate) encoding: Encoding,
    pub(crate) tags: Tags,
    pub(crate) trace_roots: Option<Callback<TraceRoots>>,
    /// The number of slots in each range of roots, by its address.
    pub(crate) roots: Mutex<BTreeMap<usize, usize>>,
    pub(crate) types: Mutex<Vec<OwnedType>>,
    pub(crate) threads: Mutex<Registry>,
}

impl HeapState {
    /// An address that tells this heap from every other.
    pub(crate) fn id(&self) -> *const () {
        ptr::from_ref(self).cast()
    }

    fn around_fork<T>(&self, fork: impl FnOnce() -> T) -> T {
        let _locks = (self.roots.lock(), self.types.lock(), self.threads.lock());
        fork()
    }

    fn trace_roots(&self, slots: &mut Slots<'_>) {
        // SAFETY: the program keeps each range valid until it removes it, and only a running thread can do that, so
        // the ranges outlast this pause. The callback gets the `data` that was registered with it.
        unsafe {
            for (&first, &count) in self.roots.lock().iter() {
                gleaner_report(slots, ptr::with_exposed_provenance_mut(first), count);
            }
            if let Some(callback) = self.trace_roots {
                (callback.function)(callback.data, slots);
            }
        }
    }
}

/// The runtime of a C heap whose slots have the type `S`.
pub(crate) struct CRuntime<S, const TAGGED: bool>(pub(crate) Arc<HeapState>, pub(crate) PhantomData<S>);

/// How a heap stores references in its objects.
#[derive(Clone, Copy)]
pub(crate) enum Encoding {
    Plain,
    Tagged,
    Compressed,
    CompressedTagged,
}

/// Evaluates `$body` with `$runtime` naming the [`CRuntime`] type for an [`Encoding`].
macro_rules! with_runtime {
    ($encoding:expr, $runtime:ident => $body:expr) => {{
        use $crate::runtime::{CRuntime, Encoding};
        match $encoding {
            Encoding::Plain => {
                type $runtime = CRuntime<u64, false>;
                $body
            }
            Encoding::Tagged => {
                type $runtime = CRuntime<u64, true>;
                $body
            }
            Encoding::Compressed => {
                type $runtime = CRuntime<u32, false>;
                $body
            }
            Encoding::CompressedTagged => {
                type $runtime = CRuntime<u32, true>;
                $body
            }
        }
    }};
}
pub(crate) use with_runtime;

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
        with_runtime!(self, R => size_of::<<R as Runtime>::Slot>())
    }
}

// SAFETY: every root and slot comes from the C program's frames, ranges, layouts and callbacks, and `gleaner.h`
// requires those to be complete. `check_tags` has checked that the tags leave the address bits alone.
unsafe impl<S: Slot, const TAGGED: bool> Runtime for CRuntime<S, TAGGED> {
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
        // SAFETY: the collector traces only initialised objects of this heap, whose slots are of type `S`.
        unsafe { Type::of(object).trace::<S>(object, visit, slots) }
    }

    unsafe fn destroy(object: Object) {
        // SAFETY: the collector destroys a dead object of this heap once, and the heap's types outlive that.
        unsafe { Type::of(object).destroy(object) }
    }
}
