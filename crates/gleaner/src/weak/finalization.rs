//! Queues that hand dead objects back to the program.

use std::fmt;
use std::marker::PhantomData;

use crate::trace::leaves;
use crate::{Gc, Mutator, Object};

/// Where registered objects arrive, alive again and whole, once nothing else refers to them.
///
/// `T` is their type with `'static` for its brand. Nothing runs by itself: the program takes objects out
/// when it suits it. An object's [`Leaf`](crate::Leaf) values are dropped only when it dies again. Clones
/// are the same queue; when the last goes, its registrations and what waits in it are forgotten.
///
/// ```
/// use gleaner::{FinalizationQueue, Heap, Options, Request};
///
/// Heap::new(Options::new())?.attach(|m| {
///     let closed = FinalizationQueue::<str>::new(m);
///     closed.register(m, m.alloc_str("a file").unwrap());
///     m.collect(Request::Full);
///     assert_eq!(closed.pop(m).as_deref(), Some("a file"));
/// })?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct FinalizationQueue<T: ?Sized> {
    raw: gleaner_precise::FinalizationQueue,
    objects: PhantomData<fn(&T) -> &T>,
}

leaves!([T: ?Sized + 'static] FinalizationQueue<T>, |_, _| {});

impl<T: ?Sized + Object<'static>> FinalizationQueue<T> {
    /// An empty queue for this mutator's heap.
    pub fn new<K>(m: &Mutator<K>) -> Self {
        Self { raw: m.raw.heap().finalization_queue(), objects: PhantomData }
    }

    /// Registers `object`, so that it is put in this queue when it dies. Each registration is delivered once, in no
    /// particular order. The members of a dead cycle are delivered together.
    ///
    /// # Panics
    /// If the queue is of another heap.
    pub fn register<'m, K>(&self, m: &'m Mutator<K>, object: Gc<'m, T::Of<'m>>) {
        // SAFETY: a `Gc` is initialised and not stale.
        unsafe { m.raw.register_finalizer(Gc::raw(object), &self.raw) }
    }

    /// Takes the next object out.
    ///
    /// # Panics
    /// If the queue is of another heap.
    pub fn pop<'m, K>(&self, m: &'m Mutator<K>) -> Option<Gc<'m, T::Of<'m>>> {
        // SAFETY: only `register` adds objects, and the last pause brought them up to date.
        m.raw.next_finalizable(&self.raw).map(|object| unsafe { Gc::from_raw(object) })
    }

    /// The number of objects that are waiting.
    pub fn len(&self) -> usize {
        self.raw.len()
    }

    /// Whether none is waiting.
    pub fn is_empty(&self) -> bool {
        self.raw.is_empty()
    }
}

impl<T: ?Sized> Clone for FinalizationQueue<T> {
    fn clone(&self) -> Self {
        Self { raw: self.raw.clone(), objects: PhantomData }
    }
}

impl<T: ?Sized> fmt::Debug for FinalizationQueue<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.raw.fmt(f)
    }
}
