//! Values that outlast safepoints.
//!
//! A [`Root`] keeps its value in a box, and lists the box in the heap's [`Registry`], where pauses find and update it.
//! If the value were stored inline, moving or forgetting the root would leave the collector a dangling pointer.
//!
//! The value's type is stored with `'static` for its brand, so a root borrows nothing and can be kept anywhere. The
//! value is only ever lent out under the brand of a mutator, after a check that the mutator is of the same heap.
//!
//! Invariant: the value is borrowed only while a mutator of its heap is running, and so never during a pause. Writes to
//! it need no barrier. Instead, lending it out in a way that could change it marks the whole root as dirty, and the
//! next young pause scans it.

use std::cell::UnsafeCell;
use std::fmt;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::sync::Arc;

use crate::Mutator;
use crate::root_registry::{Header, Registry};
use crate::trace::{At, Trace, Tracer};

/// Keeps any traced value alive, and up to date, across safepoints and attachments.
///
/// `S` is the value's type with `'static` for its brand, such as `Vec<Gc<'static, str>>`. Making one takes
/// a `malloc` and a lock, where a [`Handle`](crate::Handle) takes neither. Young pauses scan a root
/// only if it may have changed lately. It may be dropped at any time, even after its heap.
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

impl<K> Mutator<K> {
    /// Moves `value` into a new root.
    pub fn root<'m, T: Trace<'m>>(&'m self, value: T) -> Root<T::At<'static>> {
        unsafe fn update<'m, T: Trace<'m>>(header: NonNull<Header>, tracer: &mut Tracer<'_, '_>) {
            // SAFETY: the header begins a `Node<T>`, whose value no one borrows in a pause.
            unsafe { T::update(&mut (*header.cast::<Node<T>>().as_ptr()).value, tracer) }
        }
        let header = Header::new(update::<T>);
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
        // Only a `Field` lets a reference be stored through a shared borrow.
        let value = self.value(m, S::SHAPE.has_field);
        // SAFETY: no pause can begin while `m` is borrowed.
        unsafe { &*value }
    }

    /// Borrows the value to change it, until the next safepoint. The changes need no barrier.
    ///
    /// # Panics
    /// If the root is of another heap.
    #[inline]
    #[track_caller]
    pub fn get_mut<'r, 'm: 'r, K>(&'r mut self, m: &'m Mutator<K>) -> &'r mut At<'m, S> {
        // SAFETY: no pause can begin while `m` is borrowed, and `&mut self` excludes every other borrow of the value.
        unsafe { &mut *self.value(m, !S::SHAPE.is_leaf()) }
    }

    /// Takes the value out.
    ///
    /// # Panics
    /// If the root is of another heap.
    #[track_caller]
    pub fn into_inner<'m, K>(self, m: &'m Mutator<K>) -> At<'m, S> {
        let value = self.value(m, false);
        // SAFETY: the value is read out once. The root is then rebuilt with `ManuallyDrop<S>`, which has the same
        // layout, so dropping it frees the node without dropping the value again.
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
    fn value<'m, K>(&self, m: &'m Mutator<K>, may_change: bool) -> *mut At<'m, S> {
        assert!(
            Arc::ptr_eq(&self.registry, &m.attachment().roots),
            "this root belongs to another heap: use it with a mutator of the heap that made it"
        );
        let header = self.node.cast::<Header>();
        // SAFETY: the node is in the registry as long as the root lives. The two types differ only in
        // their brand.
        unsafe {
            if may_change && !header.as_ref().is_dirty() {
                self.registry.make_dirty(header);
            }
            (&raw mut (*self.node.as_ptr()).value).cast()
        }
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
