//! The safe API as the precise heap sees it.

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

/// One heap's state.
#[derive(Default)]
pub(crate) struct SafeRuntime {
    pub(crate) roots: Arc<Registry>,
    pub(crate) hasher: RandomState,
    pub(crate) is_shared: bool,
}

/// One attachment's state, with copies of what its fast paths need of the heap's.
pub(crate) struct Attachment {
    /// Valid until the mutator has detached.
    pub(crate) handles: NonNull<Slab>,
    pub(crate) roots: Arc<Registry>,
    pub(crate) hasher: RandomState,
    /// A random odd number that stands for the thread in a `Lock`, or zero if the heap is not shared.
    pub(crate) thread: u64,
}

impl Attachment {
    #[inline(always)]
    pub(crate) fn is_shared(&self) -> bool {
        self.thread != 0
    }
}

// SAFETY: another thread only calls `Slab::trace`, which is made for that.
unsafe impl Send for Attachment {}

// SAFETY: `Trace` has every slot reported, and `pack` keeps all that is not a reference out of the heap's
// addresses. References outside roots and objects borrow the mutator, so none is left at a safepoint.
unsafe impl Runtime for SafeRuntime {
    type Slot = u64;
    type ThreadRoots = Attachment;

    const TRACES_ARE_DERIVED: bool = true;
    const HAS_LANES: bool = true;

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
        // SAFETY: every object of this heap has a descriptor, and the collector's promises pass on.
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
        // SAFETY: as in `trace_object`.
        unsafe { (Descriptor::of(object.type_info()).destroy)(object) }
    }

    fn type_name(info: &'static TypeInfo) -> &'static str {
        // Fillers, which are the collector's own, have no data.
        // SAFETY: every other type of this heap has a descriptor.
        if info.data().is_null() { info.name() } else { (unsafe { Descriptor::of(info) }.name)() }
    }
}

/// A panic would leave the value half traced. Its message is repeated, since the program's hook may have hidden it.
#[inline(always)]
fn abort_on_panic(name: fn() -> &'static str, trace: impl FnOnce()) {
    if let Err(panic) = catch_unwind(AssertUnwindSafe(trace)) {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        let message = message.unwrap_or("it had no message");
        fatal::abort(format_args!("a panic while tracing `{}` left the heap unusable: {message}", name()));
    }
}
