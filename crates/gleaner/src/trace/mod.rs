//! How a type tells the collector where its references are.

mod shape;
mod standard;

use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use gleaner_core::trace::Filter;
use gleaner_precise::{Runtime, Slots};
pub use shape::Shape;
pub(crate) use shape::Walk;

use crate::runtime::SafeRuntime;

/// A type that can live in the heap or in a root. Derive it.
///
/// `'m` is the *brand*: the lifetime of every [`Gc`](crate::Gc) in the type, and the only lifetime that
/// it may have. Every field must be `Trace` too, which covers numbers, strings, tuples, arrays and the
/// standard containers; wrap anything else in a [`Leaf`]. A type parameter must be `Trace` unless it is
/// declared `'static`. A derived type cannot implement `Drop`, which could see dead objects.
///
/// ```
/// use gleaner::{Gc, Leaf, Trace};
///
/// #[derive(Trace)]
/// enum Port<'m> {
///     Text { source: Gc<'m, str>, position: usize },
///     File(Leaf<std::fs::File>),
///     Joined(Vec<Port<'m>>),
/// }
/// ```
///
/// # Safety
/// Implementations other than the derived ones are not supported. `At` must be `Self` with only the
/// brand changed. The shape and both walks must each name every reference once, at its real address.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be traced",
    note = "derive `Trace` for it or, if it holds no `Gc`, wrap it in a `Leaf`"
)]
pub unsafe trait Trace<'m>: Sized + 'm {
    /// `Self` with `'m` replaced by `'a`.
    type At<'a>: 'a;

    /// Whether the type mentions the brand. If not, it can hold no reference.
    #[doc(hidden)]
    const BRANDED: bool;

    #[doc(hidden)]
    const SHAPE: Shape;

    /// Reports the slots to be read. Mutators may be running. Neither walk is a method, which would
    /// hide those of a `Gc`'s target.
    #[doc(hidden)]
    fn trace(this: &Self, tracer: &mut Tracer<'_, '_>);

    /// Reports the slots to be rewritten, in a pause.
    #[doc(hidden)]
    fn update(this: &mut Self, tracer: &mut Tracer<'_, '_>);
}

/// The stored type `S`, such as `Node<'static>`, as code under the brand `'m` sees it.
pub type At<'m, S> = <S as Trace<'static>>::At<'m>;

/// The derive implements this, which conflicts with an implementation of `Drop`.
pub trait TracedTypesCannotImplementDrop {}

#[expect(drop_bounds, reason = "it is the explicit implementation that is meant, not drop glue")]
impl<T: Drop + ?Sized> TracedTypesCannotImplementDrop for T {}

/// Takes the addresses of slots. Only the collector makes one.
pub struct Tracer<'a, 'b> {
    slots: &'a mut Slots<'b>,
    filter: Filter,
    reported: usize,
    skipped: usize,
}

impl<'a, 'b> Tracer<'a, 'b> {
    #[inline(always)]
    pub(crate) fn new(slots: &'a mut Slots<'b>) -> Self {
        Self { filter: slots.filter(), slots, reported: 0, skipped: 0 }
    }

    /// # Safety
    /// `slot` is an aligned word of the value being walked, and follows the encoding of [`crate::pack`].
    #[inline(always)]
    pub(crate) unsafe fn slot(&mut self, slot: *mut u64) {
        // SAFETY: the word is valid, and others store to it only atomically. Relaxed: it is not followed.
        let word = unsafe { AtomicU64::from_ptr(slot) }.load(Relaxed);
        if self.filter.admits(SafeRuntime::decode(word)) {
            self.reported += 1;
            // SAFETY: the value being walked stays in place until the collector has done with its slots.
            unsafe { self.slots.full(slot) }
        } else {
            self.skipped += 1;
        }
    }

    /// Walks `items` with a tracer that is a local variable, so that its filter and counts stay in registers.
    #[inline(always)]
    pub(crate) fn for_each<T>(
        &mut self,
        items: impl Iterator<Item = T>,
        walk: impl Fn(T, &mut Tracer<'_, '_>),
    ) {
        let mut local = Tracer { slots: self.slots, filter: self.filter, reported: 0, skipped: 0 };
        for item in items {
            walk(item, &mut local);
        }
        self.reported += local.reported;
        self.skipped += std::mem::take(&mut local.skipped);
    }

    /// Whether roots that hold nothing young may be left out. If so, only young references are reported.
    pub(crate) fn is_young_only(&self) -> bool {
        self.filter.is_young_only()
    }

    /// How many slots the collector has had a use for.
    #[inline(always)]
    pub(crate) fn reported(&self) -> usize {
        self.reported
    }

    /// Has the collector finish with the slots so far.
    pub(crate) fn flush(&mut self) {
        self.slots.flush();
    }
}

impl Drop for Tracer<'_, '_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.slots.add_skipped(self.skipped);
    }
}

/// Any value that holds no [`Gc`](crate::Gc). The collector never looks into it.
///
/// If it needs dropping, that happens once, at a safepoint after its object has died, or when the heap
/// is dropped. Objects with nothing to drop pay nothing for this.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Leaf<T>(pub T);

impl<T> Deref for Leaf<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for Leaf<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}
