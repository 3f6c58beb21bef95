//! The precise heap through the safe API.
//!
//! Each thread plays on a graph of its own and mirrors each change in ordinary memory, so that it knows
//! what every read must give. What threads share needs no mirror: a parcel says itself what it must hold.

#![forbid(unsafe_code)]

mod audit;
mod changes;
mod halt;
mod objects;
mod parcel;
mod player;
mod shadow;
mod witness;

use std::sync::Arc;
use std::thread;

use fastrand::Rng;
use gleaner::observe::Statistics;
use gleaner::{Bytes, HeapError, Options, Request, Shared};
use parcel::Mailboxes;
use player::Player;
use witness::Ledger;

use crate::hoards::Hoards;

type Heap = gleaner::Heap<Shared>;
type Mutator = gleaner::Mutator<Shared>;

/// Each player's work is cut into this many shifts, each on a new thread while the others carry on. In one
/// shift the players between them allocate as much as the heap holds.
const SHIFTS: usize = 4;
/// What a heap with no roots may still count as used.
const MOST_LEFT_OVER: Bytes = Bytes::kib(64);

/// What the players of one trial have in common.
struct Table {
    mailboxes: Mailboxes,
    ledger: Arc<Ledger>,
    players: usize,
    limit: Bytes,
    hoards: Hoards,
}

pub fn run(options: Options, threads: usize, mut random: Rng) -> Result<Statistics, HeapError> {
    let heap = Heap::new_shared(options)?;
    let ledger = Arc::new(Ledger::default());
    let table = Table {
        mailboxes: attach(&heap, |m| Mailboxes::new(m)),
        ledger: ledger.clone(),
        players: threads,
        limit: heap.limit(),
        hoards: Hoards::default(),
    };
    let mut players: Vec<_> =
        (0..threads).map(|_| attach(&heap, |m| Player::new(m, &table, random.fork()))).collect();
    let shift = |player: &mut Player| {
        thread::scope(|scope| {
            _ = scope.spawn(|| attach(&heap, |m| player.play(m, &table, table.limit / threads)))
        });
    };
    thread::scope(|scope| {
        for player in &mut players {
            scope.spawn(|| (0..SHIFTS).for_each(|_| shift(player)));
        }
    });

    // Dropping the heap must run the destructors of what is alive, so some trials leave that to it.
    if random.bool() {
        drop((players, table));
        attach(&heap, |m| m.collect(Request::Full));
        ledger.check_empty("a full collection with no roots");
        let used = heap.statistics().used;
        assert!(used <= MOST_LEFT_OVER, "a full collection with no roots left {used} in use");
        return Ok(heap.statistics());
    }
    let statistics = heap.statistics();
    drop((heap, players, table));
    ledger.check_empty("dropping the heap");
    Ok(statistics)
}

fn attach<T>(heap: &Heap, work: impl FnOnce(&mut Mutator) -> T) -> T {
    heap.attach(work).expect("attachments do not nest")
}
