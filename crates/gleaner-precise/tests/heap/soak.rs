//! Blocks of mixed sizes among tiny survivors, for a long time. `scripts/long/soak-precise` runs it.

use std::time::{Duration, Instant};

use fastrand::Rng;
use gleaner_core::os::resident_memory;
use gleaner_precise::{Bytes, Mutator, Object};

use crate::runtime::{Program, Shape, Test, id_of, options, start};

const BLOCKS: usize = 128;
const SURVIVORS: usize = 200_000;
const SURVIVORS_PER_BLOCK: usize = 16;
const BLOCKS_PER_NAP: usize = 8;
const NAP: Duration = Duration::from_millis(40);
const PERIODS: u32 = 20;

struct Soak {
    m: Mutator<Test<u64>>,
    random: Rng,
    allocated: Bytes,
}

/// A word in each page of a block, so that all of it is resident.
fn stamps(block: Object) -> impl Iterator<Item = *mut u64> {
    // SAFETY: a block is a current `Leaf`.
    let (first, length) = unsafe { (block.elements(), block.length()) };
    (0..length - 8).step_by(4096).map(move |offset| first.wrapping_add(offset).cast())
}

impl Soak {
    /// Replaces a random entry of the table in `root`, whose objects' ids are their indices.
    fn replace(&mut self, root: usize, count: usize, shape: Shape, length: usize) -> [Option<Object>; 2] {
        let size = Test::<u64>::info(shape).size_for(length).unwrap();
        self.m.reserve(size).unwrap();
        self.allocated += size;
        let (table, index) = (self.m.root(root).unwrap(), self.random.usize(..count));
        let (old, new) = (self.m.get(table, index), self.m.make(shape, length, index as u64));
        assert!(old.is_none_or(|old| id_of(old) == index as u64));
        self.m.set(table, index, Some(new));
        [old, Some(new)]
    }

    fn step(&mut self) {
        // From 2 KiB to 2 MiB, with each doubling as likely as the next.
        let length = (2048.0 * (10.0 * self.random.f64()).exp2()) as usize;
        let [old, new] = self.replace(0, BLOCKS, Shape::Leaf, length);
        // SAFETY: the words are inside current blocks, and the old block's were written here.
        unsafe {
            assert!(old.is_none_or(|old| stamps(old).all(|word| word.read() == id_of(old))));
            if let Some(new) = new {
                stamps(new).for_each(|word| word.write(id_of(new)));
            }
        }
        (0..SURVIVORS_PER_BLOCK).for_each(|_| _ = self.replace(1, SURVIVORS, Shape::Node, 0));
    }

    /// Returns the most resident memory and the most mappings that it saw.
    fn run_for(&mut self, time: Duration) -> (Bytes, usize) {
        let (began, mut resident, mut mappings) = (Instant::now(), Bytes::ZERO, 0);
        while began.elapsed() < time {
            (0..BLOCKS_PER_NAP).for_each(|_| self.step());
            resident = resident.max(resident_memory().unwrap());
            mappings = mappings.max(std::fs::read_to_string("/proc/self/maps").unwrap().lines().count());
            self.m.blocking(|| std::thread::sleep(NAP));
        }
        (resident, mappings)
    }
}

#[test]
#[ignore = "it takes 20 minutes, or GLEANER_SOAK_SECONDS"]
fn memory_and_mappings_stay_level() {
    let seconds = std::env::var("GLEANER_SOAK_SECONDS").map_or(1200, |text| text.parse().expect("seconds"));
    let (mut m, log) = start::<u64>(options("workers=2"), 2);
    for (root, count) in [BLOCKS, SURVIVORS].into_iter().enumerate() {
        m.set_root(root, Some(m.make(Shape::Array, count, 0)));
    }
    let mut soak = Soak { m, random: Rng::with_seed(1), allocated: Bytes::ZERO };
    (0..5 * SURVIVORS).for_each(|_| _ = soak.replace(1, SURVIVORS, Shape::Node, 0));

    let period = |number| {
        let (resident, mappings) = soak.run_for(Duration::from_secs(seconds) / PERIODS);
        let pauses = std::mem::take(&mut *log.lock().unwrap()).len();
        println!(
            "{number:2}: {resident} resident, {mappings} mappings, {pauses} pauses, {} so far",
            soak.allocated
        );
        (resident, mappings)
    };
    let periods: Vec<_> = (1..=PERIODS).map(period).collect();
    let most =
        |half: &[(Bytes, usize)]| half.iter().fold((Bytes::ZERO, 0), |a, b| (a.0.max(b.0), a.1.max(b.1)));
    let (early, late) = periods.split_at(periods.len() / 2);
    let (early, late) = (most(early), most(late));
    assert!(late.0 <= early.0.scale(1.1), "resident memory grew from {} to {}", early.0, late.0);
    // A worklist may be mapped in one sample and not in another.
    assert!(late.1 <= early.1 + 4, "the mappings grew from {} to {}", early.1, late.1);
}
