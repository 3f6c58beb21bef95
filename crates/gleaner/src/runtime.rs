//! The safe API as the precise heap sees it.
//!
//! The precise heap is generic over a [`Runtime`], which tells it how to decode a slot, where the roots are, and how to
//! trace and destroy an object. [`SafeRuntime`] is that runtime for every Rust program. It finds roots in the heap's
//! registry and in each thread's slab of handles, and passes all that depends on an object's type to its descriptor.
//!
//! Invariant: a trace is never left half done. One that has updated only some of a value's references cannot be undone,
//! so a panic in a hand-written `Trace` aborts the process.
//!
//! The runtime has no type parameter, not even the kind of heap. With one, the collector would be compiled again for
//! each kind, and in each user's crate.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;
use std::sync::Arc;

use foldhash::fast::RandomState;
use gleaner_core::fatal;
use gleaner_precise::{Object as RawObject, Owned, Runtime, Slots, TypeInfo, Visit};

use crate::descriptor::Descriptor;
use crate::handle_slab::Slab;
use crate::pack::address_in;
use crate::root_registry::Registry;
use crate::trace::Tracer;

pub(crate) type RawHeap = gleaner_precise::Heap<SafeRuntime>;
pub(crate) type RawMutator = gleaner_precise::Mutator<SafeRuntime>;

/// The state that this crate keeps for each heap.
#[derive(Default)]
pub(crate) struct SafeRuntime {
    pub(crate) roots: Arc<Registry>,
    pub(crate) hasher: RandomState,
    pub(crate) is_shared: bool,
}

/// The state that this crate keeps for each attached thread. It copies what the fast paths need from [`SafeRuntime`].
pub(crate) struct Attachment {
    /// Valid until the mutator has detached.
    pub(crate) handles: NonNull<Slab>,
    pub(crate) roots: Arc<Registry>,
    pub(crate) hasher: RandomState,
    /// A random odd number that identifies the thread to a `Lock`, or zero if the heap is not shared.
    pub(crate) thread: u64,
}

impl Attachment {
    #[inline(always)]
    pub(crate) fn is_shared(&self) -> bool {
        self.thread != 0
    }
}

// SAFETY: only `handles` is not `Send`. Other threads use it only for `Slab::trace`, while the mutator is not running.
unsafe impl Send for Attachment {}

// SAFETY: rule 2 of `Trace` makes each type report every slot, and the encoding of `pack` keeps any word that is not a
// reference outside the heap's addresses. References outside roots and objects borrow the mutator, so none is left at a
// safepoint.
unsafe impl Runtime for SafeRuntime {
    type Slot = u64;
    type ThreadRoots = Attachment;

    const TRACES_ARE_DERIVED: bool = true;
    const HAS_SEVERAL_TLABS: bool = true;

    #[inline(always)]
    fn decode(word: u64) -> usize {
        address_in(word)
    }

    fn trace_thread_roots(&self, attachment: &mut Attachment, slots: &mut Slots<'_>) {
        // SAFETY: the mutator is still attached, and it is stopped or blocking.
        unsafe { attachment.handles.as_ref().trace(&mut Tracer::new(slots)) }
    }

    fn trace_global_roots(&self, slots: &mut Slots<'_>) {
        // SAFETY: roots are traced only in pauses.
        abort_on_panic(|| "a root", || unsafe { self.roots.trace(&mut Tracer::new(slots)) });
    }

    fn around_fork<T>(&self, fork: impl FnOnce() -> T) -> T {
        self.roots.around_fork(fork)
    }

    #[inline]
    unsafe fn trace_object(object: RawObject, visit: Visit, slots: &mut Slots<'_>) {
        // SAFETY: every object of this heap has a descriptor, whose `trace` is for that object's type. The collector is
        // visiting the object with `visit`.
        unsafe {
            let descriptor = Descriptor::of(object.type_info());
            abort_on_panic(descriptor.name, || (descriptor.trace)(object, visit, slots));
        }
    }

    #[inline]
    unsafe fn owned(object: RawObject) -> Owned {
        // SAFETY: the object has a descriptor, and is dead but whole.
        unsafe { (Descriptor::of(object.type_info()).owned)(object) }
    }

    unsafe fn destroy(object: RawObject) {
        // SAFETY: the object has a descriptor, whose `destroy` is for its type. The collector passes each dead object
        // once.
        unsafe { (Descriptor::of(object.type_info()).destroy)(object) }
    }

    fn type_name(info: &'static TypeInfo) -> &'static str {
        // SAFETY: only fillers, which the collector makes to cover gaps, have no data. Every other type's is a
        // descriptor.
        if info.data().is_null() { info.name() } else { (unsafe { Descriptor::of(info) }.name)() }
    }
}

/// Runs `trace` and aborts if it panics, since the value would be left half traced. The panic's message is repeated,
/// because the program's panic hook may have hidden it.
#[inline(always)]
fn abort_on_panic(name: fn() -> &'static str, trace: impl FnOnce()) {
    if let Err(panic) = catch_unwind(AssertUnwindSafe(trace)) {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        let message = message.unwrap_or("it had no message");
        fatal::abort(format_args!("a panic while tracing `{}` left the heap unusable: {message}", name()));
    }
}
