//! Values that outlast safepoints.
//!
//! A root's value is boxed, so moving or forgetting the root cannot leave the collector a dangling
//! pointer. It is stored under the brand `'static` and lent out only under a mutator's.

use std::cell::UnsafeCell;
use std::fmt;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use gleaner_core::sync::Mutex;
use gleaner_precise::Slots;

use crate::Mutator;
use crate::trace::{At, Trace, Tracer};

/// Keeps any traced value alive, and up to date, across safepoints and attachments.
///
/// `S` is the value's type with `'static` for its brand, such as `Vec<Gc<'static, str>>`. Making one takes
/// a `malloc` and a lock, where a [`Handle`](crate::Handle) takes neither. Every pause scans every root
/// whole, so big tables belong in the heap. It may be dropped at any time, even after its heap.
pub struct Root<S> {
    node: NonNull<Node<S>>,
    registry: Arc<Registry>,
    value: PhantomData<UnsafeCell<S>>,
}

// SAFETY: it owns an `S` as a box would. The collector touches only slots, in pauses, under the lock.
unsafe impl<S: Send> Send for Root<S> {}
// SAFETY: a shared root lends only shared references.
unsafe impl<S: Sync> Sync for Root<S> {}

#[repr(C)]
struct Node<S> {
    header: Header,
    value: S,
}

struct Header {
    /// The node's place in the registry. Relaxed, since it changes only under the registry's lock.
    index: AtomicUsize,
    update: unsafe fn(NonNull<Header>, &mut Tracer<'_, '_>),
}

impl<K> Mutator<K> {
    /// Moves `value` into a new root.
    pub fn root<'m, T: Trace<'m>>(&'m self, value: T) -> Root<T::At<'static>> {
        unsafe fn update<'m, T: Trace<'m>>(header: NonNull<Header>, tracer: &mut Tracer<'_, '_>) {
            // SAFETY: the header begins a `Node<T>`, whose value no one borrows in a pause.
            unsafe { T::update(&mut (*header.cast::<Node<T>>().as_ptr()).value, tracer) }
        }
        let header = Header { index: AtomicUsize::new(0), update: update::<T> };
        let node = NonNull::from(Box::leak(Box::new(Node { header, value })));
        let registry = self.attachment().roots.clone();
        // SAFETY: the root removes the node before it frees it.
        unsafe { registry.insert(node.cast()) };
        Root { node: node.cast(), registry, value: PhantomData }
    }
}

impl<S: Trace<'static>> Root<S> {
    /// Borrows the value until the next safepoint.
    ///
    /// # Panics
    /// If the root is of another heap.
    #[inline]
    #[track_caller]
    pub fn get<'r, 'm: 'r, K>(&'r self, m: &'m Mutator<K>) -> &'r At<'m, S> {
        // SAFETY: no pause can begin while `m` is borrowed.
        unsafe { &*self.value(m) }
    }

    /// Borrows the value to change it, until the next safepoint. The changes need no barrier.
    ///
    /// # Panics
    /// If the root is of another heap.
    #[inline]
    #[track_caller]
    pub fn get_mut<'r, 'm: 'r, K>(&'r mut self, m: &'m Mutator<K>) -> &'r mut At<'m, S> {
        // SAFETY: as in `get`, and the root is borrowed uniquely.
        unsafe { &mut *self.value(m) }
    }

    /// Takes the value out.
    ///
    /// # Panics
    /// If the root is of another heap.
    #[track_caller]
    pub fn into_inner<'m, K>(self, m: &'m Mutator<K>) -> At<'m, S> {
        let value = self.value(m);
        // SAFETY: the value is moved out once, and the root is then dropped as one that does not drop it.
        unsafe {
            let value = value.read();
            let this = ManuallyDrop::new(self);
            let registry = std::ptr::read(&this.registry);
            drop(Root::<ManuallyDrop<S>> { node: this.node.cast(), registry, value: PhantomData });
            value
        }
    }

    #[inline(always)]
    #[track_caller]
    fn value<'m, K>(&self, m: &'m Mutator<K>) -> *mut At<'m, S> {
        assert!(
            Arc::ptr_eq(&self.registry, &m.attachment().roots),
            "this root belongs to another heap: use it with a mutator of the heap that made it"
        );
        // SAFETY: the node lives as long as the root. The two types differ only in their brand.
        unsafe { (&raw mut (*self.node.as_ptr()).value).cast() }
    }
}

impl<S> Drop for Root<S> {
    fn drop(&mut self) {
        // SAFETY: the node is in the registry, and is ours alone once out of it. The value is dropped
        // after the lock is released, since it may own more roots.
        unsafe {
            self.registry.remove(self.node.cast());
            drop(Box::from_raw(self.node.as_ptr()));
        }
    }
}

impl<S> fmt::Debug for Root<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Root").finish_non_exhaustive()
    }
}

/// One heap's roots. Each root shares it, so its address also tells which heap a root is of.
#[derive(Default)]
pub(crate) struct Registry(Mutex<Vec<NonNull<Header>>>);

// SAFETY: headers are reached only under the lock, and values only by `trace`.
unsafe impl Send for Registry {}
// SAFETY: as for `Send`.
unsafe impl Sync for Registry {}

impl Registry {
    /// # Safety
    /// The node stays valid until it is removed.
    unsafe fn insert(&self, node: NonNull<Header>) {
        let mut nodes = self.0.lock();
        // SAFETY: the node is valid.
        unsafe { node.as_ref() }.index.store(nodes.len(), Relaxed);
        nodes.push(node);
    }

    /// # Safety
    /// The node is in this registry.
    unsafe fn remove(&self, node: NonNull<Header>) {
        let mut nodes = self.0.lock();
        // SAFETY: nodes in the registry are valid.
        let index = unsafe { node.as_ref() }.index.load(Relaxed);
        nodes.swap_remove(index);
        if let Some(moved) = nodes.get(index) {
            // SAFETY: as above.
            unsafe { moved.as_ref() }.index.store(index, Relaxed);
        }
    }

    /// Runs `fork` while no other thread holds the lock.
    pub(crate) fn around_fork<T>(&self, fork: impl FnOnce() -> T) -> T {
        let _nodes = self.0.lock();
        fork()
    }

    /// # Safety
    /// No mutator of the heap is running.
    pub(crate) unsafe fn trace(&self, slots: &mut Slots<'_>) {
        let nodes = self.0.lock();
        for &node in nodes.iter() {
            // SAFETY: the node is valid, and borrowing its value takes a running mutator.
            unsafe { (node.as_ref().update)(node, &mut Tracer::new(slots)) };
        }
        // Once the lock is released, a thread outside the pause may free any of these slots.
        slots.flush();
    }
}
