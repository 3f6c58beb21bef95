//! The conservative heap through the functions of `gc.h`.
//!
//! The shadow graph is in `malloc`'s memory, which the collector does not scan, so the addresses in it keep
//! nothing alive. If the collector loses an object, reading it is undefined: that is the failure to show.

mod api;
mod block;
mod driver;

use std::collections::HashSet;
use std::ffi::{c_char, c_int};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex};
use std::thread;

use api::*;
use driver::Driver;
use fastrand::Rng;
use gleaner::Bytes;

use crate::fills::HeapFills;
use crate::tally::Tally;

/// Each driver's work is done by this many threads in turn, so that threads start and end during collections.
const TURNS: usize = 3;
const STEPS: usize = 40_000;

/// Blocks on their way between threads, held only by this static data.
static MAILBOXES: [AtomicPtr<usize>; 32] = [const { AtomicPtr::new(std::ptr::null_mut()) }; 32];
/// The serial numbers of the blocks whose finalizers have yet to run. Nothing allocates while it is locked.
static UNFINALIZED: LazyLock<Mutex<HashSet<usize>>> = LazyLock::new(Mutex::default);

/// Only threads that collect lock it, until the drivers have ended.
static TALLY: LazyLock<Mutex<Tally>> = LazyLock::new(Mutex::default);

/// Counts pauses by libgc's events. One that `GC_EVENT_START` did not announce begins a round of concurrent marking.
extern "C" fn count(event: c_int) {
    const START: c_int = 0;
    const PRE_STOP_WORLD: c_int = 6;
    /// Relaxed, both: events are raised under the collector's lock.
    static IS_ANNOUNCED: AtomicBool = AtomicBool::new(false);
    static IS_MARKING: AtomicBool = AtomicBool::new(false);
    if event == START {
        IS_ANNOUNCED.store(true, Relaxed);
    } else if event == PRE_STOP_WORLD {
        let (mut tally, is_announced) = (TALLY.lock().unwrap(), IS_ANNOUNCED.swap(false, Relaxed));
        let was_marking = IS_MARKING.swap(!is_announced, Relaxed);
        tally.pauses += 1;
        *if was_marking { &mut tally.marking_cycles } else { &mut tally.full_collections } +=
            u64::from(is_announced);
    }
}

/// What the drivers of one trial share.
struct Context {
    limit: Bytes,
    drivers: usize,
    fills: HeapFills,
    /// Every disappearing link, which is 1 until it is cleared.
    links: Mutex<Vec<&'static AtomicUsize>>,
    finalizers: AtomicUsize,
}

/// With `reports_writes`, incremental mode learns of writes from the drivers and not from the kernel.
pub fn run(limit: Bytes, threads: usize, reports_writes: bool, mut random: Rng) -> Tally {
    extern "C" fn ignore(_: *const c_char, _: usize) {}
    GC_set_manual_vdb_allowed(reports_writes.into());
    GC_init();
    GC_allow_register_threads();
    GC_set_warn_proc(ignore);
    GC_set_on_collection_event(count);
    let context = &Context {
        limit,
        drivers: threads,
        fills: HeapFills::default(),
        links: Mutex::default(),
        finalizers: AtomicUsize::new(0),
    };
    thread::scope(|scope| {
        for _ in 0..threads {
            let mut random = random.fork();
            scope.spawn(move || {
                for _ in 0..TURNS {
                    let run = || Driver::run(context, random.fork(), STEPS / threads);
                    thread::scope(|scope| _ = scope.spawn(|| registered(run)));
                }
            });
        }
    });

    // The stacks that held addresses have gone, but a stray word elsewhere may still keep a few blocks.
    MAILBOXES.iter().for_each(|mailbox| mailbox.store(std::ptr::null_mut(), Relaxed));
    for _ in 0..2 {
        GC_gcollect();
        GC_invoke_finalizers();
    }
    let links = context.links.lock().unwrap();
    let uncleared = links.iter().filter(|link| link.load(Relaxed) != 0).count();
    assert!(uncleared <= links.len() / 10, "{uncleared} of {} links to garbage stayed", links.len());
    let (waiting, finalizers) = (UNFINALIZED.lock().unwrap().len(), context.finalizers.load(Relaxed));
    assert!(waiting <= finalizers / 10, "{waiting} of {finalizers} finalizers of garbage never ran");
    *TALLY.lock().unwrap()
}

fn registered(work: impl FnOnce()) {
    let mut base = 0;
    // SAFETY: the base is this thread's, which is new and unregisters before it ends.
    unsafe {
        assert!(GC_get_stack_base(&mut base) == 0 && GC_register_my_thread(&base) == 0);
        work();
        GC_unregister_my_thread();
    }
}
