//! Objects that stay in place, for I/O and foreign calls.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use gleaner_precise::Pin;

use crate::descriptor::Descriptor;
use crate::{Full, Gc, Mutator, Object};

/// Keeps an object that holds no `Gc` alive and in place, and lends it out with no mutator: inside
/// [`blocking`](Mutator::blocking), on another thread, even after the heap has gone. Collections go on.
pub struct Pinned<T: ?Sized> {
    pin: Pin,
    /// Invariant, so that it is always the type that was allocated.
    target: PhantomData<fn(&T) -> &T>,
}

/// A new pinned object that nothing else refers to, so that it can be written.
///
/// ```
/// use std::io::Read;
/// use gleaner::{Heap, Options};
///
/// Heap::new(Options::new())?.attach(|m| {
///     let mut buffer = m.alloc_pinned(5).unwrap();
///     m.blocking(|| "hello".as_bytes().read_exact(&mut buffer)).unwrap();
///     assert_eq!(&*buffer.into_shared().to_gc(m), b"hello");
/// })?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct PinnedBuffer(Pinned<[u8]>);

impl<K> Mutator<K> {
    /// Pins an object, such as a `str` or a `[u8]`. One that needs dropping is refused at build time.
    ///
    /// # Panics
    /// If the reference is from [`Gc::upcast`], or the type has a hand-written `Trace` in it.
    #[track_caller]
    pub fn pin<'m, T: ?Sized + Object<'m> + Sync + 'static>(&'m self, object: Gc<'m, T>) -> Pinned<T> {
        const {
            assert!(
                !std::mem::needs_drop::<T>(),
                "a value that needs dropping cannot be pinned, since the pin may outlive the heap: share \
                 it through an `Arc`"
            );
        }
        if size_of_val::<T>(&object) != 0 {
            // Refuse a reference from `upcast`, since the rest of its object may have slots or a destructor.
            assert!(
                Gc::downcast::<T>(object).is_some(),
                "a part of an object cannot be pinned: pin the type that was allocated"
            );
            // SAFETY: the object is live, and every object of this heap has a descriptor.
            let descriptor = unsafe { Descriptor::of(Gc::raw(object).type_info()) };
            assert!(
                descriptor.is_leaf,
                "a value with a hand-written `Trace` cannot be pinned, since pauses borrow it: wrap it in a `Leaf`"
            );
        }
        // SAFETY: a `Gc` is not stale, and its object is complete.
        Pinned { pin: unsafe { self.raw.pin(Gc::raw(object)) }, target: PhantomData }
    }

    /// Allocates `len` zero bytes, pinned.
    pub fn alloc_pinned(&self, len: usize) -> Result<PinnedBuffer, Full>
    where
        K: crate::Admits<u8>,
    {
        Ok(PinnedBuffer(self.pin(self.alloc_slice_fill(len, 0_u8)?)))
    }
}

impl<T: ?Sized + Object<'static>> Pinned<T> {
    /// An ordinary reference to the object.
    ///
    /// # Panics
    /// If it is of another heap.
    #[track_caller]
    pub fn to_gc<'m, K>(&self, m: &'m Mutator<K>) -> Gc<'m, T> {
        assert!(self.pin.belongs_to(m.raw.heap()), "this pinned object belongs to another heap");
        // SAFETY: the pin has kept the object alive in this heap, and it holds no reference.
        unsafe { Gc::from_raw(self.pin.object()) }
    }
}

impl<T: ?Sized + Object<'static>> Deref for Pinned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the pin keeps the object's memory. The type is `'static` and so has no slot for a pause
        // to write, is never dropped, and is `Sync`.
        unsafe { &*T::locate(self.pin.object().as_ptr()) }
    }
}

impl<T: ?Sized> fmt::Debug for Pinned<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pinned").finish_non_exhaustive()
    }
}

impl PinnedBuffer {
    /// Gives up writing, so that the bytes can be shared.
    pub fn into_shared(self) -> Pinned<[u8]> {
        self.0
    }
}

impl Deref for PinnedBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for PinnedBuffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: the pin keeps the bytes in place, and no pause reads or writes them. No `Gc` to the object has been
        // given out, so this unique borrow of the buffer is the only way to reach them.
        unsafe { &mut *<[u8] as crate::object::Pointee>::locate(self.0.pin.object().as_ptr()) }
    }
}
