//! A thread's way into the heap.
//!
//! The [`Mutator`] holds what the fast paths read, so that they need no indirection. The rest is in a
//! [`Thread`], which a pause may use while the mutator is parked. Phases change only in pauses, so the
//! mutator reads them once each time that it resumes.

mod allocation;
mod barrier;
mod requests;
mod safepoint;

use std::cell::{Cell, UnsafeCell};
use std::fmt;
use std::time::Instant;

use gleaner_core::memory::{Addr, Bytes};
use gleaner_core::sync::{Arc, Ordering::Relaxed};
use gleaner_core::world::Member;
pub use requests::{CyclePoint, Request};

use crate::alloc::{Buffer, Reservation, Space};
use crate::heap::Shared;
use crate::policy::Lag;
use crate::region::RegionMap;
use crate::remember::Queues;
use crate::task::Task;
use crate::{Heap, Runtime};

/// One thread's attachment to a [`Heap`]. Dropping it detaches the thread.
///
/// Objects move only in methods that take `&mut self`.
#[repr(C)]
pub struct Mutator<R: Runtime> {
    /// The part of the thread's buffer that the fast path may use. While the thread runs, `cursor` is the
    /// truth about where the buffer's free space starts.
    cursor: Cell<Addr>,
    limit: Cell<Addr>,
    map: RegionMap,
    is_marking: bool,
    thread: Arc<Member<Thread<R>>>,
    heap: Heap<R>,
    stays_on_its_thread: std::marker::PhantomData<*mut ()>,
}

/// What the heap keeps for an attached thread.
///
/// Invariant: only that thread uses it while it is running, and only a pause's leader while it is not.
pub(crate) struct Thread<R: Runtime> {
    local: UnsafeCell<Local>,
    roots: UnsafeCell<R::ThreadRoots>,
}

// SAFETY: by the invariant one thread at a time uses it, and the world's lock orders their turns.
unsafe impl<R: Runtime> Sync for Thread<R> {}

#[expect(clippy::mut_from_ref, reason = "the invariant makes the access exclusive")]
impl<R: Runtime> Thread<R> {
    /// # Safety
    /// It must be the caller's turn, and no other result of this call may be in use.
    #[inline(always)]
    pub(crate) unsafe fn local(&self) -> &mut Local {
        // SAFETY: the caller's promise.
        unsafe { &mut *self.local.get() }
    }

    /// # Safety
    /// As for `local`.
    pub(crate) unsafe fn roots(&self) -> &mut R::ThreadRoots {
        // SAFETY: the caller's promise.
        unsafe { &mut *self.roots.get() }
    }
}

pub(crate) struct Local {
    buffer: Buffer,
    pub(crate) reservation: Reservation,
    queues: Queues,
    /// The references that the barrier saved for the marker.
    saved: Vec<Task>,
    /// External bytes not yet charged to the budget.
    external: Bytes,
    /// The allocations since the last collection for `stress`.
    allocations: usize,
    debt: Debt,
}

/// What a thread owes to concurrent work.
struct Debt {
    lag: Lag,
    allocated: Bytes,
    last_paid: Instant,
}

impl Local {
    /// Retires the buffer and hands over the queues, for a pause or because the thread is leaving.
    pub(crate) fn hand_over<R: Runtime>(&mut self, heap: &Shared<R>, queues: &mut Queues, space: &mut Space) {
        self.buffer.retire(&heap.memory, space);
        queues.append(&mut self.queues);
        heap.cycle.add_grey(&mut self.saved);
    }
}

impl<R: Runtime> Mutator<R> {
    pub(crate) fn attach(heap: Heap<R>, roots: R::ThreadRoots) -> Self {
        let local = Local {
            buffer: Buffer::default(),
            reservation: Reservation::default(),
            queues: Queues::default(),
            saved: Vec::new(),
            external: Bytes::ZERO,
            allocations: 0,
            debt: Debt { lag: Lag::None, allocated: Bytes::ZERO, last_paid: Instant::now() },
        };
        let shared = heap.shared();
        let thread =
            shared.world.attach(Thread { local: UnsafeCell::new(local), roots: UnsafeCell::new(roots) });
        shared.space.lock().set_threads(shared.world.population());
        let mut mutator = Self {
            cursor: Cell::default(),
            limit: Cell::default(),
            map: shared.memory.map,
            is_marking: false,
            thread,
            heap,
            stays_on_its_thread: std::marker::PhantomData,
        };
        mutator.resume();
        mutator.poll_if_needed();
        mutator
    }

    /// The heap that this thread is attached to.
    pub fn heap(&self) -> &Heap<R> {
        &self.heap
    }

    /// This thread's roots.
    #[inline(always)]
    pub fn roots(&self) -> &R::ThreadRoots {
        // SAFETY: the thread is running for as long as `self` is borrowed, and `roots_mut` is excluded.
        unsafe { &*self.thread.roots.get() }
    }

    /// This thread's roots. Changing them needs no barrier.
    #[inline(always)]
    pub fn roots_mut(&mut self) -> &mut R::ThreadRoots {
        // SAFETY: the thread is running for as long as `self` is borrowed, which it is exclusively.
        unsafe { self.thread.roots() }
    }

    #[inline(always)]
    fn shared(&self) -> &Arc<Shared<R>> {
        self.heap.shared()
    }

    /// Runs `work` on the thread's data. Calls do not nest: the only foreign code that runs inside one
    /// is `Runtime::trace_object`, which may not use the heap.
    #[inline(always)]
    fn with_local<T>(&self, work: impl FnOnce(&mut Local) -> T) -> T {
        // SAFETY: the thread is running, and this is the only access, as said above.
        work(unsafe { self.thread.local() })
    }

    /// Makes the thread's data whole, before a pause may use it.
    fn suspend(&mut self) {
        self.with_local(|local| local.buffer.free.start = self.cursor.get());
    }

    /// Catches up with what any pause has changed.
    fn resume(&mut self) {
        let heap = self.shared();
        let (is_marking, is_direct) = (heap.memory.is_marking(), heap.memory.is_direct());
        if !heap.stirred.load(Relaxed) {
            heap.stirred.store(true, Relaxed);
        }
        self.with_local(|local| {
            if local.buffer.is_old() != is_direct {
                debug_assert!(local.buffer.free.is_empty(), "the pause that changed this retired the buffer");
                local.buffer = Buffer::new(is_direct);
            }
            self.open_window(local);
        });
        self.is_marking = is_marking;
    }

    /// Under `stress` the fast path gets nothing, so that every allocation is counted.
    #[inline(always)]
    fn open_window(&self, local: &Local) {
        let free = local.buffer.free;
        self.cursor.set(free.start);
        self.limit.set(if self.shared().settings.stress.is_some() { free.start } else { free.end });
    }
}

impl<R: Runtime> Drop for Mutator<R> {
    fn drop(&mut self) {
        self.suspend();
        let heap = self.shared();
        self.with_local(|local| {
            let (mut queues, mut space) = (heap.queues.lock(), heap.space.lock());
            local.hand_over(heap, &mut queues, &mut space);
            space.cancel(&mut local.reservation);
            space.set_threads(heap.world.population() - 1);
        });
        heap.world.detach(&self.thread);
    }
}

impl<R: Runtime> fmt::Debug for Mutator<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mutator").field("heap", &self.heap).finish_non_exhaustive()
    }
}
