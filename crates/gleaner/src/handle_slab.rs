//! The entries behind one attachment's handles.
//!
//! The slab is generational. An entry is logged when it is written, and a young pause visits only the
//! log, from which it drops the entries that no longer refer to anything young. Other traces visit every
//! chunk that has an entry in use.
//!
//! A handle may be dropped inside `blocking`, while a pause reads and rewrites the slab. So dropping one leaves its
//! value alone. Of what a pause reads, it changes only the entry's link and its chunk's count, which are atomic. Every
//! other operation needs a running mutator, and so never overlaps a pause.

use std::cell::{Cell, UnsafeCell};
use std::mem::offset_of;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use crate::pack::Packed;
use crate::trace::Tracer;

const CHUNK_ENTRIES: usize = 256;
/// Bits of a link.
const IN_USE: usize = 1;
const REFERS: usize = 2;

/// The storage of one handle. A pointer to an entry always has the provenance of its whole chunk.
pub(crate) struct Entry {
    word: UnsafeCell<u64>,
    plain: Cell<u64>,
    /// For an entry in use, the address of the slab, tagged with `IN_USE` and perhaps `REFERS`. For a free entry, the
    /// next free one. Relaxed is enough: a pause that misses a concurrent drop only keeps the value alive once more.
    link: AtomicPtr<()>,
    /// The entry's index in its chunk.
    index: u8,
    is_logged: Cell<bool>,
}

struct Chunk {
    /// The number of entries in use. Only the slab's thread changes it.
    in_use: AtomicUsize,
    entries: [Entry; CHUNK_ENTRIES],
}

/// An attachment's handles. It is freed when the attachment and all of them have gone.
#[derive(Default)]
pub(crate) struct Slab {
    free: Cell<Option<NonNull<Entry>>>,
    chunks: UnsafeCell<Vec<NonNull<Chunk>>>,
    /// Each entry whose `is_logged` is set, once.
    log: UnsafeCell<Vec<NonNull<Entry>>>,
    /// Zero while the attachment lasts. After that, the number of chunks that still have an entry in use.
    chunks_left: Cell<usize>,
}

/// The link of an entry of `slab` that is in use.
#[inline(always)]
pub(crate) fn link_for(slab: NonNull<Slab>, refers: bool) -> *mut () {
    slab.as_ptr().wrapping_byte_add(if refers { IN_USE | REFERS } else { IN_USE }).cast()
}

impl Entry {
    #[inline(always)]
    pub(crate) fn link(&self) -> *mut () {
        self.link.load(Relaxed)
    }

    /// # Safety
    /// The slab's mutator is running on this thread.
    #[inline(always)]
    pub(crate) unsafe fn read(&self) -> Packed {
        // SAFETY: no pause is running, so nothing is rewriting the word.
        Packed { word: unsafe { *self.word.get() }, plain: self.plain.get() }
    }

    /// The number of entries in use in the entry's chunk.
    ///
    /// # Safety
    /// The entry's slab is alive for `'a`.
    #[inline(always)]
    unsafe fn count<'a>(entry: NonNull<Self>) -> &'a AtomicUsize {
        // SAFETY: `index` is the entry's position in its chunk, and the pointer has the provenance of the whole chunk.
        unsafe {
            let first = entry.sub(entry.as_ref().index.into());
            &first.byte_sub(offset_of!(Chunk, entries)).cast::<Chunk>().as_ref().in_use
        }
    }

    /// Frees the entry, and its slab if nothing else uses that.
    ///
    /// # Safety
    /// The entry is in use, the caller is on its slab's thread, and it does not use the entry again.
    #[inline(always)]
    pub(crate) unsafe fn release(entry: NonNull<Self>) {
        // SAFETY: an entry in use keeps its slab alive, and links to it.
        unsafe {
            let link = &entry.as_ref().link;
            let slab = link.load(Relaxed).map_addr(|bits| bits & !(IN_USE | REFERS)).cast::<Slab>();
            let next = (*slab).free.replace(Some(entry));
            link.store(next.map_or(std::ptr::null_mut(), |next| next.as_ptr().cast()), Relaxed);
            let count = Self::count(entry);
            let left = count.load(Relaxed) - 1;
            count.store(left, Relaxed);
            if (*slab).chunks_left.get() != 0 && left == 0 {
                Slab::set_chunks_left(slab, (*slab).chunks_left.get() - 1);
            }
        }
    }

    /// Reports the word if it is a slot, and returns whether it passed the tracer's filter.
    ///
    /// # Safety
    /// The slab's mutator is not running.
    #[inline(always)]
    unsafe fn trace(&self, tracer: &mut Tracer<'_, '_>) -> bool {
        let before = tracer.reported();
        // A free entry's link is aligned, so it has neither bit.
        if self.link().addr() & REFERS != 0 {
            // SAFETY: the word follows the encoding, and only the collector touches it in a pause.
            unsafe { tracer.slot(self.word.get()) };
        }
        tracer.reported() != before
    }
}

impl Slab {
    /// Takes an entry off the free list, and sets its link to `link`.
    ///
    /// # Safety
    /// The slab's mutator is running on this thread.
    #[inline(always)]
    pub(crate) unsafe fn take(&self, link: *mut ()) -> NonNull<Entry> {
        // SAFETY: the mutator is running on this thread, so no pause is using the slab and it may grow. The free list
        // holds only entries of this slab.
        unsafe {
            let entry = self.free.get().unwrap_or_else(|| self.grow());
            // Relaxed is enough for the link and the count: stopping for the next pause publishes both.
            self.free.set(NonNull::new(entry.as_ref().link().cast()));
            entry.as_ref().link.store(link, Relaxed);
            let count = Entry::count(entry);
            count.store(count.load(Relaxed) + 1, Relaxed);
            entry
        }
    }

    /// # Safety
    /// The slab's mutator is running on this thread, and `entry` belongs to this slab.
    #[inline(always)]
    pub(crate) unsafe fn write(&self, entry: NonNull<Entry>, packed: Packed, refers: bool) {
        // SAFETY: no pause is running, and no other thread has the entry.
        unsafe {
            *entry.as_ref().word.get() = packed.word;
            entry.as_ref().plain.set(packed.plain);
            if refers && !entry.as_ref().is_logged.get() {
                self.log(entry);
            }
        }
    }

    /// # Safety
    /// The slab's mutator is running on this thread, and `entry` belongs to this slab.
    #[cold]
    #[inline(never)]
    unsafe fn log(&self, entry: NonNull<Entry>) {
        // SAFETY: only pauses use the log otherwise, and none is running.
        unsafe {
            (*self.log.get()).push(entry);
            entry.as_ref().is_logged.set(true);
        }
    }

    /// Adds a chunk, and returns the first of its entries, which are linked as a free list.
    ///
    /// # Safety
    /// The slab's mutator is running on this thread.
    #[cold]
    #[inline(never)]
    unsafe fn grow(&self) -> NonNull<Entry> {
        let entries = std::array::from_fn(|index| Entry {
            word: 0.into(),
            plain: 0.into(),
            link: AtomicPtr::default(),
            index: index as u8,
            is_logged: false.into(),
        });
        let chunk = NonNull::from(Box::leak(Box::new(Chunk { in_use: 0.into(), entries })));
        // SAFETY: only pauses use the list otherwise, and every offset is within the new chunk.
        unsafe {
            (*self.chunks.get()).push(chunk);
            let first = chunk.byte_add(offset_of!(Chunk, entries)).cast::<Entry>();
            for next in 1..CHUNK_ENTRIES {
                first.add(next - 1).as_ref().link.store(first.add(next).as_ptr().cast(), Relaxed);
            }
            first
        }
    }

    /// The chunks that have an entry in use.
    ///
    /// # Safety
    /// The slab's mutator does not run while the result is in use.
    unsafe fn busy_chunks(&self) -> impl Iterator<Item = &Chunk> {
        // SAFETY: chunks are added only while the mutator runs, and live as long as the slab.
        let chunks = unsafe { &*self.chunks.get() }.iter().map(|chunk| unsafe { chunk.as_ref() });
        chunks.filter(|chunk| chunk.in_use.load(Relaxed) > 0)
    }

    /// # Safety
    /// The attachment has ended, and the caller is on the slab's thread. If the count is zero, this frees the slab, and
    /// nothing may use it again.
    #[cold]
    #[inline(never)]
    unsafe fn set_chunks_left(slab: *mut Self, chunks_left: usize) {
        // SAFETY: the slab and its chunks came from boxes, and are freed only when they have no user left.
        unsafe {
            (*slab).chunks_left.set(chunks_left);
            if chunks_left == 0 {
                let chunks = Box::from_raw(slab).chunks.into_inner();
                chunks.into_iter().for_each(|chunk| drop(Box::from_raw(chunk.as_ptr())));
            }
        }
    }

    /// # Safety
    /// The slab's mutator is attached and not running.
    pub(crate) unsafe fn trace(&self, tracer: &mut Tracer<'_, '_>) {
        // SAFETY: the mutator is not running, so only this pause uses the log and the entries' words and flags. The
        // closure gives each chunk to one worker, and does not flush.
        unsafe {
            if !tracer.is_young_only() {
                let chunks = Vec::from_iter(self.busy_chunks());
                // Each chunk goes to the range that has its first entry, so no two workers visit the same one.
                return tracer.in_parts(chunks.len() * CHUNK_ENTRIES, |some, tracer| {
                    let whole = some.start.div_ceil(CHUNK_ENTRIES)..some.end.div_ceil(CHUNK_ENTRIES);
                    chunks[whole].iter().flat_map(|chunk| &chunk.entries).for_each(|it| _ = it.trace(tracer));
                });
            }
            (*self.log.get()).retain(|entry| {
                let is_young = entry.as_ref().trace(tracer);
                entry.as_ref().is_logged.set(is_young);
                is_young
            });
        }
    }
}

/// Keeps the slab alive while the attachment lasts. After that, the slab's remaining handles do.
pub(crate) struct SlabOwner(NonNull<Slab>);

impl SlabOwner {
    pub(crate) fn new() -> Self {
        Self(NonNull::from(Box::leak(Box::default())))
    }

    pub(crate) fn slab(&self) -> NonNull<Slab> {
        self.0
    }
}

impl Drop for SlabOwner {
    fn drop(&mut self) {
        // SAFETY: the mutator has detached, and the owner is not `Send`. Only handles use the slab from now on.
        unsafe { Slab::set_chunks_left(self.0.as_ptr(), self.0.as_ref().busy_chunks().count()) }
    }
}
