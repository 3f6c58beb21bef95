//! The marking loop.
//!
//! A candidate word costs one range test, one table load, one multiplication and one bit test. The object
//! itself is not touched until it has waited in a short queue behind its prefetch.
//!
//! An atomic update for each mark would cost a third of the time. So the collecting thread alone writes the
//! `unreached` bitmap, helpers write `helped`, all read both, and the two are merged when the trace ends.
//! Only helpers that have company need atomics. Two workers that reach an object at the same instant both
//! scan it, which does no harm.

use gleaner_core::memory::{Addr, Bytes, Span};
use gleaner_core::os;
use gleaner_core::sync::{AtomicU64, Ordering::Relaxed};
use gleaner_core::trace::{Job, Worklist};

use crate::cells::{BITS_PER_BLOCK, BLOCK, Block, Cells, LOOK_UP, Object, SlabId};
use crate::descriptor::Descriptor;
use crate::host::Host;

/// Prefetches in flight.
const QUEUE: usize = 16;
/// Longer ranges are split, which bounds the worklist and lets other workers take a share.
pub(super) const LONGEST_SCAN: Bytes = Bytes::new(1024);

/// Memory to scan. Invariant: it stays readable, as its descriptor needs, until the trace ends.
#[derive(Clone, Copy)]
pub(crate) struct Task {
    pub(super) start: Addr,
    pub(super) descriptor: Descriptor,
}

impl Task {
    /// Scans the aligned words that lie wholly in `span`.
    ///
    /// # Safety
    /// `span` must stay readable until the trace ends.
    pub(super) unsafe fn words_in(span: Span) -> Self {
        let start = span.start.round_up(Bytes::WORD);
        Self { start, descriptor: Descriptor::length(span.end.max(start) - start) }
    }
}

/// One collection's view of the heap.
#[derive(Clone, Copy)]
pub(crate) struct Marker {
    pub(super) cells: &'static Cells,
    pub(super) host: &'static dyn Host,
    base: Addr,
    /// Invariant: `blocks` and both bitmaps cover this many bytes from `base`.
    extent: usize,
    blocks: &'static [Block],
    unreached: &'static [AtomicU64],
    helped: &'static [AtomicU64],
    pub(super) interior_pointers: bool,
    /// There is more than one helper.
    pub(super) is_crowded: bool,
}

/// Who is marking, as a constant parameter.
pub(super) mod role {
    /// The collecting thread, with no helper running and nothing in `helped`.
    pub(crate) const ALONE: u8 = 0;
    /// The collecting thread.
    pub(crate) const LEADER: u8 = 1;
    pub(crate) const HELPER: u8 = 2;
}
use role::{ALONE, HELPER, LEADER};

/// Reads a word that may be padding, or be written by a thread that we do not know.
///
/// # Safety
/// `address` must be aligned and readable.
#[inline(always)]
pub(super) unsafe fn read_word(address: Addr) -> usize {
    // SAFETY: the caller's promise. The read is volatile, so the compiler assumes nothing about the value.
    unsafe { address.as_ptr::<usize>().read_volatile() }
}

impl Marker {
    pub(crate) fn new(cells: &'static Cells, host: &'static dyn Host, interior_pointers: bool) -> Self {
        let (space, frontier) = (&cells.space, cells.space.frontier());
        let (blocks, unreached) = (&space.blocks[..frontier], &space.unreached.words()[..]);
        Self {
            cells,
            host,
            base: space.bounds().start,
            extent: frontier * BLOCK.get(),
            blocks,
            unreached,
            helped: space.helped.words(),
            interior_pointers,
            is_crowded: true,
        }
    }

    #[inline(always)]
    pub(super) fn is_candidate(&self, word: usize) -> bool {
        word.wrapping_sub(self.base.bits()) < self.extent
    }

    /// Marks the object that `word` refers to, if any, and queues it if it is new and may hold pointers.
    #[inline(always)]
    pub(crate) fn mark<const ROLE: u8>(&self, word: usize, interior: bool, tasks: &mut Worklist<Task>) {
        let offset = word.wrapping_sub(self.base.bits());
        if offset >= self.extent {
            return;
        }
        // SAFETY: the offset is within the extent.
        let block = unsafe { self.blocks.get_unchecked(offset / BLOCK.get()) };
        let slab = block.slab.load(Relaxed) as usize;
        let within = offset - slab * BLOCK.get();
        let index = (within * block.reciprocal.load(Relaxed) as usize) >> 32;
        let bit = slab * BITS_PER_BLOCK + index;
        // SAFETY: a cell is at least a granule, so `bit` is at most the number of the granule at `offset`.
        // Entries change only under the allocation lock, which the collecting thread holds.
        let (unreached, helped) =
            unsafe { (self.unreached.get_unchecked(bit / 64), self.helped.get_unchecked(bit / 64)) };
        // Relaxed: the bit only decides who scans the object, which was written before the world stopped.
        let (old, mask) = (unreached.load(Relaxed), 1 << (bit % 64));
        let old_helped = if ROLE == ALONE { 0 } else { helped.load(Relaxed) };
        if old & !old_helped & mask == 0 {
            if slab == 0 {
                Self::blacklist(self.cells, offset / BLOCK.get());
            }
            return;
        }
        let displacement = within - index * usize::from(block.cell.load(Relaxed));
        let mut start = word;
        // A branch, so that following a list need not wait for the arithmetic above.
        if displacement != 0 {
            if !interior && !self.cells.kinds.is_displacement(displacement) {
                return;
            }
            start -= displacement;
        }
        if ROLE != HELPER {
            unreached.store(old & !mask, Relaxed);
        } else if !self.is_crowded {
            helped.store(old_helped | mask, Relaxed);
        } else if helped.fetch_or(mask, Relaxed) & mask != 0 {
            return;
        }
        match block.scan.load(Relaxed) {
            0 => {}
            LOOK_UP => self.push_cell(SlabId(slab as u32), bit, tasks),
            length => tasks
                .push(Task { start: self.base.with_bits(start), descriptor: Descriptor(length as usize) }),
        }
    }

    /// Notes a word that points into a free block, and so is no pointer.
    #[cold]
    #[inline(never)]
    fn blacklist(cells: &Cells, block: usize) {
        if !cells.space.blacklisted.get(block) {
            cells.space.blacklisted.set_range::<true>(block..block + 1);
        }
    }

    #[inline(never)]
    fn push_cell(&self, slab: SlabId, bit: usize, tasks: &mut Worklist<Task>) {
        self.push_contents(self.cells.space.cell(slab, bit), tasks);
    }

    /// Queues an allocated object for scanning, whether or not it is marked.
    pub(crate) fn push_contents(&self, object: Object, tasks: &mut Worklist<Task>) {
        let descriptor = self.cells.kinds.get(object.kind).descriptor(object.size);
        let descriptor =
            descriptor.as_length().map_or(descriptor, |length| Descriptor::length(length.min(object.size)));
        if descriptor != Descriptor::NOTHING {
            tasks.push(Task { start: object.start, descriptor });
        }
    }

    /// Like [`push_contents`](Self::push_contents) for an unreached object, but its own pointers to
    /// itself do not count. No other worker is running.
    pub(crate) fn push_contents_but_itself(
        &self,
        object: Object,
        scratch: &mut Worklist<Task>,
        tasks: &mut Worklist<Task>,
    ) {
        let unreached = &self.cells.space.unreached;
        unreached.clear_range::<true>(object.bits());
        self.push_contents(object, scratch);
        while let Some(task) = scratch.pop() {
            if (object.start..object.span().end).contains(&task.start) {
                self.scan::<ALONE>(task, scratch);
            } else {
                tasks.push(task);
            }
        }
        unreached.set_range::<true>(object.bits());
    }

    #[inline(always)]
    fn scan<const ROLE: u8>(&self, task: Task, tasks: &mut Worklist<Task>) {
        match task.descriptor.as_length().filter(|&length| length <= LONGEST_SCAN) {
            Some(length) => {
                let (mut at, end) = (task.start, task.start + length);
                while at < end {
                    // SAFETY: by the invariant of `Task` the word is readable.
                    self.mark::<ROLE>(unsafe { read_word(at) }, self.interior_pointers, tasks);
                    at = at + Bytes::WORD;
                }
            }
            None => self.scan_described::<ROLE>(task, tasks),
        }
    }

    /// Moves the helpers' marks into `unreached`. No other worker is running.
    pub(super) fn merge_marks(&self) {
        let words = self.cells.space.used() * BITS_PER_BLOCK / 64;
        for (helped, unreached) in self.helped[..words].iter().zip(self.unreached) {
            let marks = helped.load(Relaxed);
            if marks != 0 {
                helped.store(0, Relaxed);
                unreached.store(unreached.load(Relaxed) & !marks, Relaxed);
            }
        }
    }

    #[inline(never)]
    pub(super) fn scan_some<const ROLE: u8>(&self, tasks: &mut Worklist<Task>, steps: usize) {
        // A copy, so that its fields can stay in registers.
        let marker = *self;
        let mut queue = [Task { start: Addr::NULL, descriptor: Descriptor::NOTHING }; QUEUE];
        let (mut queued, mut done) = (0, 0);
        while done < steps {
            while queued - done < QUEUE {
                let Some(task) = tasks.pop() else { break };
                os::prefetch(task.start);
                // Near the end of a small object, which may be on the next line.
                os::prefetch(task.start + Bytes::new(task.descriptor.0.wrapping_sub(1) % 128));
                queue[queued % QUEUE] = task;
                queued += 1;
            }
            if queued == done {
                return;
            }
            marker.scan::<ROLE>(queue[done % QUEUE], tasks);
            done += 1;
        }
        (done..queued).rev().for_each(|waiting| tasks.push(queue[waiting % QUEUE]));
    }
}

impl Job for Marker {
    type Root = Task;
    type Task = Task;
    /// The worker's index.
    type Worker = usize;

    fn new_worker(&self, index: usize) -> usize {
        index
    }

    fn trace_root(&self, root: Task, _: &mut usize, tasks: &mut Worklist<Task>) {
        tasks.push(root);
    }

    fn trace_tasks<const SHARED: bool>(&self, index: &mut usize, tasks: &mut Worklist<Task>, steps: usize) {
        // A tracer works alone only until it first calls its crew.
        match *index {
            0 if !SHARED => self.scan_some::<ALONE>(tasks, steps),
            0 => self.scan_some::<LEADER>(tasks, steps),
            _ => self.scan_some::<HELPER>(tasks, steps),
        }
    }
}
