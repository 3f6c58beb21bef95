//! Cheap roots for single values, in a slab that each attachment has to itself.
//!
//! A handle may be dropped inside `blocking`, while a pause reads and rewrites the slab. So dropping one
//! leaves its value alone and changes only its link and the count, which are atomic. Everything else
//! takes a running mutator, and so never overlaps a pause.

use std::cell::{Cell, RefCell, UnsafeCell};
use std::fmt;
use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use gleaner_precise::Slots;

use crate::Mutator;
use crate::pack::{Pack, Packed};
use crate::trace::{At, Trace};

const CHUNK_ENTRIES: usize = 256;
/// Bits of a link.
const IN_USE: usize = 1;
const REFERS: usize = 2;

/// Keeps one [packed](trait@Pack) value alive, and up to date, across safepoints.
///
/// `S` is the value's type with `'static` for its brand. Making and dropping one takes a few instructions,
/// so a recursive interpreter can pass its values in handles and poll at any depth. It works only with
/// the attachment that made it, but may be dropped at any time.
pub struct Handle<S> {
    entry: NonNull<Entry>,
    value: PhantomData<Cell<S>>,
}

struct Entry {
    word: UnsafeCell<u64>,
    plain: Cell<u64>,
    /// In use, the slab with the bits above. Free, the next free entry.
    link: AtomicPtr<()>,
}

impl<K> Mutator<K> {
    /// Puts `value` in a new handle.
    #[inline]
    pub fn handle<'m, V: Trace<'m> + Pack>(&'m self, value: V) -> Handle<V::At<'static>> {
        let slab = self.attachment().handles;
        // SAFETY: the slab outlives the mutator.
        let entry = unsafe { slab.as_ref() }.take(link_for::<V>(slab));
        entry.write(value.pack());
        Handle { entry: NonNull::from(entry), value: PhantomData }
    }
}

impl<S: Trace<'static>> Handle<S> {
    /// The value.
    ///
    /// # Panics
    /// If the handle is of another attachment.
    #[inline]
    #[track_caller]
    pub fn get<'m, K>(&self, m: &'m Mutator<K>) -> At<'m, S>
    where
        At<'m, S>: Pack,
    {
        let entry = self.entry::<At<'m, S>, K>(m);
        // SAFETY: no pause is running, and the last one brought the word up to date.
        unsafe { Pack::unpack(Packed { word: *entry.word.get(), plain: entry.plain.get() }) }
    }

    /// Replaces the value.
    ///
    /// # Panics
    /// If the handle is of another attachment.
    #[inline]
    #[track_caller]
    pub fn set<'m, K>(&self, m: &'m Mutator<K>, value: At<'m, S>)
    where
        At<'m, S>: Pack,
    {
        self.entry::<At<'m, S>, K>(m).write(value.pack());
    }

    #[inline(always)]
    #[track_caller]
    fn entry<V: Pack, K>(&self, m: &Mutator<K>) -> &Entry {
        // SAFETY: a slab outlives its handles, so no other can have its address either.
        let entry = unsafe { self.entry.as_ref() };
        assert!(
            entry.link.load(Relaxed) == link_for::<V>(m.attachment().handles),
            "this handle belongs to another attachment: use a `Root` to keep a value from one to the next"
        );
        entry
    }
}

impl<S> Drop for Handle<S> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: a slab outlives its handles, and the handle is on the slab's thread, not being `Send`.
        unsafe {
            let link = &self.entry.as_ref().link;
            let slab = link.load(Relaxed).map_addr(|bits| bits & !(IN_USE | REFERS)).cast::<Slab>();
            link.store((*slab).free.replace(self.entry.as_ptr()).cast(), Relaxed);
            Slab::release(slab);
        }
    }
}

impl<S> fmt::Debug for Handle<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").finish_non_exhaustive()
    }
}

#[inline(always)]
fn link_for<V: Pack>(slab: NonNull<Slab>) -> *mut () {
    slab.as_ptr().wrapping_byte_add(if V::ENCODING.refers { IN_USE | REFERS } else { IN_USE }).cast()
}

impl Entry {
    /// Called only with a running mutator in hand.
    #[inline(always)]
    fn write(&self, packed: Packed) {
        // SAFETY: no pause is running, and no other thread has the entry.
        unsafe { *self.word.get() = packed.word };
        self.plain.set(packed.plain);
    }
}

/// An attachment's handles. It is freed when the attachment and all of them have gone.
pub(crate) struct Slab {
    free: Cell<*mut Entry>,
    /// The entries in use, and one for the attachment. Only the slab's thread changes it.
    users: AtomicUsize,
    chunks: RefCell<Vec<NonNull<[Entry]>>>,
}

impl Slab {
    #[inline(always)]
    fn take(&self, link: *mut ()) -> &Entry {
        if self.free.get().is_null() {
            self.grow();
        }
        // SAFETY: the list is not empty, and links entries of this slab.
        let entry = unsafe { &*self.free.get() };
        // Relaxed: stopping for the next pause publishes both.
        self.free.set(entry.link.load(Relaxed).cast());
        entry.link.store(link, Relaxed);
        self.users.store(self.users.load(Relaxed) + 1, Relaxed);
        entry
    }

    #[cold]
    #[inline(never)]
    fn grow(&self) {
        let vacant = |_| Entry { word: 0.into(), plain: 0.into(), link: AtomicPtr::default() };
        let chunk = NonNull::from(Box::leak((0..CHUNK_ENTRIES).map(vacant).collect()));
        self.chunks.borrow_mut().push(chunk);
        // SAFETY: the chunk lives as long as the slab.
        for entry in unsafe { chunk.as_ref() }.iter().rev() {
            entry.link.store(self.free.replace(ptr::from_ref(entry).cast_mut()).cast(), Relaxed);
        }
    }

    /// # Safety
    /// The caller is one of the slab's users, on its thread, and does not use it again.
    #[inline(always)]
    unsafe fn release(slab: *mut Self) {
        #[cold]
        #[inline(never)]
        unsafe fn free(slab: *mut Slab) {
            // SAFETY: the slab and its chunks came from boxes, and have no user left.
            unsafe {
                Box::from_raw(slab)
                    .chunks
                    .take()
                    .into_iter()
                    .for_each(|chunk| drop(Box::from_raw(chunk.as_ptr())));
            }
        }
        // SAFETY: the caller's count keeps the slab until this store.
        unsafe {
            let users = (*slab).users.load(Relaxed) - 1;
            // Release pairs with the Acquire in `trace`: an entry that is not counted is seen to be free.
            (*slab).users.store(users, Release);
            if users == 0 {
                free(slab);
            }
        }
    }

    /// # Safety
    /// The slab's mutator is attached and not running.
    pub(crate) unsafe fn trace(&self, slots: &mut Slots<'_>) {
        // Stopping at the last one in use keeps a deep recursion from slowing every later pause.
        let in_use = self.users.load(Acquire) - 1;
        // SAFETY: chunks are added only while the mutator runs, and freed after it has detached.
        let entries = unsafe { &*self.chunks.as_ptr() }.iter().flat_map(|chunk| unsafe { chunk.as_ref() });
        let links = entries.map(|entry| (entry, entry.link.load(Relaxed).addr()));
        for (entry, link) in links.filter(|(_, link)| link & IN_USE != 0).take(in_use) {
            if link & REFERS != 0 {
                // SAFETY: the word follows the encoding, and only the collector touches it in a pause.
                unsafe { slots.full(entry.word.get()) };
            }
        }
    }
}

/// The attachment's share of its slab.
pub(crate) struct SlabOwner(NonNull<Slab>);

impl SlabOwner {
    pub(crate) fn new() -> Self {
        let slab = Slab { free: Cell::default(), users: AtomicUsize::new(1), chunks: RefCell::default() };
        Self(NonNull::from(Box::leak(Box::new(slab))))
    }

    pub(crate) fn slab(&self) -> NonNull<Slab> {
        self.0
    }
}

impl Drop for SlabOwner {
    fn drop(&mut self) {
        // SAFETY: this is the user that `new` counted, and it is not `Send`.
        unsafe { Slab::release(self.0.as_ptr()) }
    }
}
