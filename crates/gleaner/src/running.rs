//! A thread-local record of the mutator that the thread is running.
//!
//! It stops a thread from running two mutators at once. It also serves operations that have no mutator among their
//! arguments, such as `Gc::id` and a lock's `borrow`.

use std::cell::Cell;
use std::ptr::NonNull;

use gleaner_core::fatal;

use crate::runtime::RawHeap;

#[derive(Clone, Copy, Default)]
struct State {
    heap: Option<NonNull<RawHeap>>,
    /// See [`Attachment::thread`](crate::runtime::Attachment::thread).
    thread: u64,
}

thread_local! {
    static RUNNING: Cell<State> = const { Cell::new(State { heap: None, thread: 0 }) };
}

/// The heap of this thread's running mutator.
///
/// # Safety
/// The thread has a running mutator, which keeps running for `'a`.
#[inline(always)]
pub(crate) unsafe fn heap<'a>() -> &'a RawHeap {
    // SAFETY: `Running::begin` stored a borrow that lasts until the mutator has gone.
    unsafe { RUNNING.get().heap.unwrap_unchecked().as_ref() }
}

/// The running mutator's [`Attachment::thread`](crate::runtime::Attachment::thread).
#[inline(always)]
pub(crate) fn thread() -> u64 {
    RUNNING.get().thread
}

/// While this lives, the thread has a running mutator.
pub(crate) struct Running<'h>(std::marker::PhantomData<&'h RawHeap>);

impl<'h> Running<'h> {
    /// Returns `None` if the thread is already running a mutator.
    pub(crate) fn begin(heap: &'h RawHeap, thread: u64) -> Option<Self> {
        if RUNNING.get().heap.is_some() {
            return None;
        }
        RUNNING.set(State { heap: Some(heap.into()), thread });
        Some(Self(std::marker::PhantomData))
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        RUNNING.take();
    }
}

/// While this lives, the thread's mutator is blocking and another may run.
pub(crate) struct Suspended(State);

impl Suspended {
    pub(crate) fn begin() -> Self {
        Self(RUNNING.take())
    }
}

impl Drop for Suspended {
    fn drop(&mut self) {
        if RUNNING.replace(self.0).heap.is_some() {
            fatal::abort(format_args!(
                "`blocking` returned while another mutator was running on its thread: a coroutine must \
                 switch stacks only inside `blocking`"
            ));
        }
    }
}
