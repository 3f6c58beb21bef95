//! What `--cfg loom` puts under [`sync`](crate::sync), so that loom checks the code that ships.
//!
//! Loom's own types cannot lie in a heap's memory or in a zeroed table. These have the standard types'
//! layout, and find their counterparts in loom by address. They do so only inside [`modelled`], so a test
//! can build a real heap first, race two threads on it, and then collect and verify it, all unmodelled.

mod atomic;
mod lock;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ffi::CStr;
use std::io;
use std::rc::Rc;

pub use atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64, AtomicUsize, fence};
pub use lock::{Condvar, Mutex, MutexGuard};
pub use loom::cell::UnsafeCell;

const STACK_WORDS: usize = 1 << 17;
const MOST_STEPS: usize = 20_000;

/// Loom's counterparts, by address.
struct Model {
    words: atomic::Words,
    mutexes: HashMap<usize, Rc<loom::sync::Mutex<()>>>,
    condvars: HashMap<usize, Rc<loom::sync::Condvar>>,
}

thread_local! {
    /// Loom's threads all run on the test's own.
    static MODEL: RefCell<Option<Model>> = const { RefCell::new(None) };
    static RUNS: Cell<usize> = const { Cell::new(0) };
}

/// `None` outside [`modelled`]. `access` must not let loom switch threads.
fn with_model<T>(access: impl FnOnce(&mut Model) -> T) -> Option<T> {
    MODEL.with_borrow_mut(|model| model.as_mut().map(access))
}

fn is_modelled() -> bool {
    MODEL.with_borrow(Option::is_some)
}

/// Runs `test` once for each way in which its modelled part can go with at most this many pre-emptions.
pub fn check(preemptions: usize, test: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = builder.preemption_bound.or(Some(preemptions));
    builder.max_branches = MOST_STEPS;
    builder.check(move || {
        RUNS.set(RUNS.get() + 1);
        // Loom's first thread has too small a stack for a collection.
        start(test).join();
    });
    println!("{} executions", RUNS.get());
    assert!(RUNS.take() > 1, "nothing raced");
}

/// Runs `work` under loom. It must join the threads that it starts, and its path must not depend on time.
pub fn modelled<T>(work: impl FnOnce() -> T) -> T {
    MODEL.set(Some(Model { words: atomic::Words::new(), mutexes: HashMap::new(), condvars: HashMap::new() }));
    let result = work();
    MODEL.set(None);
    result
}

/// Runs `first` on this thread and each of `others` on a new one, under loom.
pub fn race<const N: usize>(first: impl FnOnce(), others: [&mut dyn FnMut(); N]) {
    modelled(|| {
        // SAFETY: each thread is joined below, and after a panic loom runs no thread again.
        let others = others.map(|body| {
            start(unsafe { std::mem::transmute::<&mut dyn FnMut(), &'static mut dyn FnMut()>(body) })
        });
        first();
        others.into_iter().for_each(Spawned::join);
    });
}

/// One of loom's threads.
#[derive(Debug)]
pub struct Spawned(loom::thread::JoinHandle<()>);

// SAFETY: nothing leaves the test's thread.
unsafe impl Send for Spawned {}

impl Spawned {
    /// Whether it is the calling thread.
    pub fn is_current(&self) -> bool {
        self.0.thread().id() == loom::thread::current().id()
    }

    /// Waits for it to end.
    pub fn join(self) {
        self.0.join().expect("a panic ends the whole check");
    }
}

fn start(body: impl FnOnce() + 'static) -> Spawned {
    struct Local<F>(F);
    // SAFETY: loom's threads all run on this one.
    unsafe impl<F> Send for Local<F> {}
    let body = Local(body);
    let thread = loom::thread::Builder::new().stack_size(STACK_WORDS).spawn(move || ({ body }.0)());
    Spawned(thread.expect("loom starts no real thread"))
}

/// Starts one of the collector's threads. Outside [`modelled`] it is refused, which the collector survives.
pub fn spawn(_name: &'static CStr, body: impl FnOnce() + Send + 'static) -> io::Result<Spawned> {
    if is_modelled() { Ok(start(body)) } else { Err(io::ErrorKind::Unsupported.into()) }
}

/// Lets other threads run.
pub fn yield_now() {
    if is_modelled() {
        loom::thread::yield_now();
    }
}

pub use yield_now as spin_loop;
