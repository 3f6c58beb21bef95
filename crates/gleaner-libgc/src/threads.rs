//! Threads, their stacks, and `fork`.

use std::ffi::{c_char, c_int, c_void};
use std::hint::black_box;

use gleaner_conservative::{Guard, Thread};
use gleaner_core::memory::Addr;
use gleaner_core::os::{self, ThreadId};
use gleaner_core::sync::Ordering::{Acquire, Relaxed, Release};
use gleaner_core::sync::{AtomicBool, AtomicU32};

use crate::collect::Work;
use crate::settings::{GC_stackbottom, SUSPEND_SIGNAL};
use crate::start::{existing_heap, heap, is_started, joined_heap, started_heap};
use crate::weak::{DUPLICATE, SUCCESS, UNIMPLEMENTED};

// Unlike the `libc` crate's declarations, these let a cancellation unwind.
unsafe extern "C-unwind" {
    fn pthread_create(id: *mut ThreadId, attributes: *const c_void, start: Work, argument: Addr) -> c_int;
    fn pthread_join(id: ThreadId, result: *mut Addr) -> c_int;
    fn pthread_cancel(id: ThreadId) -> c_int;
    fn pthread_exit(result: Addr) -> !;
    fn dlopen(path: *const c_char, mode: c_int) -> *mut c_void;
}

/// `struct GC_stack_base`.
#[repr(C)]
struct StackBase(Addr);

/// Lives on the creator's stack, which keeps the argument alive until the new thread has it.
struct Launch {
    start: Work,
    argument: Addr,
    is_taken: AtomicBool,
}

/// Counts launches, to be slept on: a `Launch` may be gone by the time its creator is woken.
static LAUNCHES: AtomicU32 = AtomicU32::new(0);

/// Ends a thread's registration, also when `pthread_exit` or a cancellation unwinds it.
struct Finish;

impl Drop for Finish {
    fn drop(&mut self) {
        heap().lock().finish_thread();
    }
}

extern "C-unwind" fn run_thread(launch: Addr) -> Addr {
    joined_heap().lock().register(None);
    let launch = launch.as_ptr::<Launch>();
    // SAFETY: the creator waits until `is_taken` is set, and nothing is read afterwards.
    let (start, argument) = unsafe {
        let taken = ((*launch).start, (*launch).argument);
        // Release, both, pair with the Acquires in `GC_pthread_create`.
        (*launch).is_taken.store(true, Release);
        taken
    };
    LAUNCHES.fetch_add(1, Release);
    os::wake_all(&LAUNCHES);
    let _finish = Finish;
    let result = start(argument);
    heap().lock().keep_exit_value(result);
    result
}

#[unsafe(no_mangle)]
unsafe extern "C" fn GC_pthread_create(
    id: *mut ThreadId,
    attributes: *const c_void,
    start: Work,
    argument: Addr,
) -> c_int {
    started_heap().lock().start_markers();
    let launch = Launch { start, argument, is_taken: AtomicBool::new(false) };
    // SAFETY: the header, and `launch` outlives its use by the loop below.
    let error =
        unsafe { pthread_create(id, attributes, run_thread, Addr::new((&raw const launch).cast_mut())) };
    loop {
        let seen = LAUNCHES.load(Acquire);
        if error != 0 || launch.is_taken.load(Acquire) {
            return error;
        }
        os::sleep_while(&LAUNCHES, seen, None);
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn GC_pthread_join(id: ThreadId, place: *mut Addr) -> c_int {
    let mut result = Addr::NULL;
    // SAFETY: the header.
    let error = unsafe { pthread_join(id, &mut result) };
    if error == 0 {
        if !place.is_null() {
            // SAFETY: the header.
            unsafe { place.write(result) };
        }
        existing_heap().inspect(|heap| heap.lock().drop_exit_value(id, Some(result)));
    }
    error
}

#[unsafe(no_mangle)]
unsafe extern "C" fn GC_pthread_detach(id: ThreadId) -> c_int {
    // Under the lock, the thread keeps its exit value either before this or not at all.
    let heap = heap().lock();
    // SAFETY: the header.
    let error = unsafe { libc::pthread_detach(id.0 as libc::pthread_t) };
    if error == 0 {
        heap.drop_exit_value(id, None);
    }
    error
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn GC_pthread_exit(result: Addr) -> ! {
    existing_heap().inspect(|heap| heap.lock().keep_exit_value(result));
    // SAFETY: this frame holds nothing that needs dropping.
    unsafe { pthread_exit(result) }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn GC_pthread_cancel(id: ThreadId) -> c_int {
    // SAFETY: the header.
    unsafe { pthread_cancel(id) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn GC_pthread_sigmask(
    how: c_int,
    signals: *const libc::sigset_t,
    old: *mut libc::sigset_t,
) -> c_int {
    // SAFETY: the header.
    unsafe {
        let mut signals = signals.as_ref().copied();
        if let Some(signals) = signals.as_mut().filter(|_| how != libc::SIG_UNBLOCK) {
            libc::sigdelset(signals, SUSPEND_SIGNAL.load(Relaxed));
        }
        libc::pthread_sigmask(how, signals.as_ref().map_or(std::ptr::null(), std::ptr::from_ref), old)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn GC_dlopen(path: *const c_char, mode: c_int) -> *mut c_void {
    // SAFETY: the header.
    unsafe { dlopen(path, mode) }
}

#[unsafe(no_mangle)]
extern "C" fn GC_start_mark_threads() {
    started_heap().lock().start_markers();
}

#[unsafe(no_mangle)]
extern "C" fn GC_allow_register_threads() {
    started_heap().lock().start_markers();
}

#[unsafe(no_mangle)]
extern "C" fn GC_register_my_thread(base: Option<&StackBase>) -> c_int {
    if joined_heap().lock().register(base.map(|base| base.0)) { SUCCESS } else { DUPLICATE }
}

#[unsafe(no_mangle)]
extern "C" fn GC_unregister_my_thread() -> c_int {
    heap().lock().unregister();
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn GC_thread_is_registered() -> c_int {
    existing_heap().is_some_and(|heap| heap.lock().is_registered()).into()
}

/// A stopped thread finds its signal stack by itself.
#[unsafe(no_mangle)]
extern "C" fn GC_register_altstack(_stack: Addr, _size: usize, _signal_stack: Addr, _signal_size: usize) {}

#[unsafe(no_mangle)]
unsafe extern "C" fn GC_get_stack_base(base: *mut StackBase) -> c_int {
    let stack = if Thread::current().is_some() { os::own_stack() } else { heap().lock().find_own_stack() };
    let Some(stack) = stack else { return UNIMPLEMENTED };
    // SAFETY: the header.
    unsafe { base.write(StackBase(stack.end)) };
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C-unwind" fn GC_call_with_stack_base(
    work: extern "C-unwind" fn(*mut StackBase, Addr) -> Addr,
    argument: Addr,
) -> Addr {
    let mut base = StackBase(Addr::NULL);
    base.0 = Addr::new(&raw mut base);
    let result = work(&raw mut base, argument);
    black_box(&base);
    result
}

#[unsafe(no_mangle)]
unsafe extern "C" fn GC_get_my_stackbottom(base: *mut StackBase) -> &'static Thread {
    let thread = heap().thread();
    // SAFETY: the header.
    unsafe { base.write(StackBase(thread.stack_bottom())) };
    thread
}

#[unsafe(no_mangle)]
extern "C" fn GC_set_stackbottom(thread: Option<&'static Thread>, base: &StackBase) {
    if is_started() {
        thread.unwrap_or_else(|| heap().thread()).set_stack_bottom(base.0);
    } else {
        GC_stackbottom.store(base.0.bits(), Relaxed);
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn GC_do_blocking(work: Work, argument: Addr) -> Addr {
    match Thread::current() {
        // SAFETY: the header.
        Some(_) => unsafe { heap().blocking(|| work(argument)) },
        None => work(argument),
    }
}

#[unsafe(no_mangle)]
extern "C-unwind" fn GC_call_with_gc_active(work: Work, argument: Addr) -> Addr {
    heap().active(|| work(argument))
}

#[unsafe(no_mangle)]
extern "C" fn GC_stop_world_external() {
    let heap = started_heap().lock();
    heap.hold_world();
    std::mem::forget(heap);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn GC_start_world_external() {
    // SAFETY: by the header, this pairs with `GC_stop_world_external`.
    let _lock = unsafe { Guard::recover() };
    heap().lock().let_world_go();
}

#[unsafe(no_mangle)]
extern "C" fn GC_suspend_thread(id: ThreadId) {
    heap().suspend(id);
}

#[unsafe(no_mangle)]
extern "C" fn GC_resume_thread(id: ThreadId) {
    heap().lock().resume(id);
}

#[unsafe(no_mangle)]
extern "C" fn GC_is_thread_suspended(id: ThreadId) -> c_int {
    heap().lock().is_suspended(id).into()
}

pub(crate) fn handle_forks() {
    os::on_fork(before_fork, after_fork_in_parent, after_fork_in_child);
}

extern "C" fn before_fork() {
    heap().lock().before_fork();
}

extern "C" fn after_fork_in_parent() {
    // SAFETY: the C library, or by the header the program, calls this in the parent after `before_fork`.
    unsafe { heap().lock().after_fork(false) }
}

extern "C" fn after_fork_in_child() {
    // SAFETY: the C library, or by the header the program, calls this in the child after `before_fork`.
    unsafe { heap().lock().after_fork(true) }
}

/// `fork` is always handled. The calls below add a harmless second round, and serve a raw system call.
#[unsafe(no_mangle)]
extern "C" fn GC_set_handle_fork(_mode: c_int) {}

#[unsafe(no_mangle)]
extern "C" fn GC_atfork_prepare() {
    before_fork();
}

#[unsafe(no_mangle)]
extern "C" fn GC_atfork_parent() {
    after_fork_in_parent();
}

#[unsafe(no_mangle)]
extern "C" fn GC_atfork_child() {
    after_fork_in_child();
}
