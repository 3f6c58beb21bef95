//! The precise heap through the safe API.
//!
//! Each thread has a *driver*, which changes a graph of its own and mirrors each change in ordinary memory, so that
//! it knows what every read must give. From time to time it *audits*: it compares the whole graph with the mirror.
//! Objects that threads share, called *parcels*, have no mirror, since their contents can be checked on their own.

#![forbid(unsafe_code)]

mod audit;
mod changes;
mod driver;
mod halt;
mod objects;
mod parcel;
mod shadow;
mod witness;

use std::sync::Arc;
use std::thread;

use driver::Driver;
use fastrand::Rng;
use gleaner::observe::Statistics;
use gleaner::{Bytes, HeapError, Options, Request, Shared};
use parcel::Mailboxes;
use witness::Ledger;

use crate::fills::HeapFills;

type SharedHeap = gleaner::Heap<Shared>;
type Mutator = gleaner::Mutator<Shared>;

/// Each driver's work is done by this many threads in turn, so that threads attach and detach during collections. In
/// one turn the drivers between them allocate as much as the heap holds.
const TURNS: usize = 4;
/// What a heap with no roots may still count as used.
const MOST_LEFT_OVER: Bytes = Bytes::kib(64);

/// What the drivers of one trial share.
struct Context {
    mailboxes: Mailboxes,
    ledger: Arc<Ledger>,
    drivers: usize,
    limit: Bytes,
    fills: HeapFills,
}

pub fn run(options: Options, threads: usize, mut random: Rng) -> Result<Statistics, HeapError> {
    let heap = SharedHeap::new_shared(options)?;
    let ledger = Arc::new(Ledger::default());
    let context = Context {
        mailboxes: attach(&heap, |m| Mailboxes::new(m)),
        ledger: ledger.clone(),
        drivers: threads,
        limit: heap.limit(),
        fills: HeapFills::default(),
    };
    let mut drivers: Vec<_> =
        (0..threads).map(|_| attach(&heap, |m| Driver::new(m, &context, random.fork()))).collect();
    let turn = |driver: &mut Driver| {
        thread::scope(|scope| {
            _ = scope.spawn(|| attach(&heap, |m| driver.run(m, &context, context.limit / threads)))
        });
    };
    thread::scope(|scope| {
        for driver in &mut drivers {
            scope.spawn(|| (0..TURNS).for_each(|_| turn(driver)));
        }
    });

    // Dropping the heap must run the destructors of what is alive, so some trials leave that to it.
    if random.bool() {
        drop((drivers, context));
        attach(&heap, |m| m.collect(Request::Full));
        ledger.check_empty("a full collection with no roots");
        let used = heap.statistics().used;
        assert!(used <= MOST_LEFT_OVER, "a full collection with no roots left {used} in use");
        return Ok(heap.statistics());
    }
    let statistics = heap.statistics();
    drop((heap, drivers, context));
    ledger.check_empty("dropping the heap");
    Ok(statistics)
}

fn attach<T>(heap: &SharedHeap, work: impl FnOnce(&mut Mutator) -> T) -> T {
    heap.attach(work).expect("attachments do not nest")
}
