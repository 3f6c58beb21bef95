//! Adding up what a value owns outside the heap.
//!
//! An object is measured when it is allocated, and the heap adds the result to its total. It is measured again when it
//! is destroyed, and the heap subtracts the result. The two must agree. They do, because what is measured can change
//! only inside a [`Lock`](crate::Lock), which reports each change and remembers the last figure that it reported.

use std::any::Any;
use std::mem::needs_drop;

use gleaner_precise::{Bytes, Owned};

use super::{MOST_DEPTH, Trace};

/// A part of a value that was nested too deeply to measure at once, and the function that measures it.
type Deferred = (*const (), unsafe fn(*const (), &mut Meter));

/// Why a value is being measured.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Occasion {
    Allocation,
    /// The value is the contents of a lock.
    Write,
    Destruction,
}

/// Adds up what a value owns outside the heap, for [`Trace::measure`]. Only this crate makes one.
pub struct Meter {
    owned: Owned,
    pub(crate) occasion: Occasion,
    /// Whether it looks at the items of containers, or only counts them.
    enters_items: bool,
    /// How many items have been seen that may own something.
    items: usize,
    depth: u32,
    /// Empty whenever the depth is zero.
    deferred: Vec<Deferred>,
}

impl Meter {
    /// Runs `measure` with a new meter, and returns the total.
    #[inline(always)]
    pub(crate) fn total(occasion: Occasion, measure: impl FnOnce(&mut Self)) -> Owned {
        let mut meter = Self::new(occasion, true);
        measure(&mut meter);
        meter.owned
    }

    /// Returns what the contents of a lock own, and how many of their items may own something. What those items own is
    /// included only if `enters_items` is true.
    #[inline(always)]
    pub(crate) fn contents<'m, T: Trace<'m>>(contents: &T, enters_items: bool) -> (Owned, usize) {
        let mut meter = Self::new(Occasion::Write, enters_items);
        T::measure(contents, &mut meter);
        (meter.owned, meter.items)
    }

    #[inline(always)]
    fn new(occasion: Occasion, enters_items: bool) -> Self {
        Self { owned: Owned::default(), occasion, enters_items, items: 0, depth: 0, deferred: Vec::new() }
    }

    /// Counts memory that the value has allocated.
    #[inline(always)]
    pub fn add_bytes(&mut self, bytes: usize) {
        self.owned.size += Bytes::new(bytes);
    }

    /// Counts something of unknown size that the value releases when it is dropped, such as a file.
    #[inline(always)]
    pub fn add_resource(&mut self) {
        self.owned.resources += 1;
    }

    #[inline(always)]
    pub(crate) fn add(&mut self, owned: Owned) {
        self.owned += owned;
    }

    /// Counts what a part that lies inline in the value owns.
    #[inline(always)]
    pub fn visit<'m, T: Trace<'m>>(&mut self, part: &T) {
        if needs_drop::<T>() {
            T::measure(part, self);
        }
    }

    /// Counts what the items of a container own, but not their own size. It takes no time for items that need
    /// no dropping.
    #[inline(always)]
    pub fn visit_all<'m: 'a, 'a, T: Trace<'m>>(&mut self, items: impl ExactSizeIterator<Item = &'a T>) {
        if needs_drop::<T>() && self.enters(items.len()) {
            self.measure_items(items);
        }
    }

    /// This is the only step that is not always inlined, so that a measurement that skips the items is just a few
    /// loads.
    fn measure_items<'m: 'a, 'a, T: Trace<'m>>(&mut self, items: impl Iterator<Item = &'a T>) {
        unsafe fn measure<'m, T: Trace<'m>>(item: *const (), meter: &mut Meter) {
            // SAFETY: this is a reference that `visit_all` was given, which rule 2 of `Trace` keeps valid.
            T::measure(unsafe { &*item.cast() }, meter);
        }
        if self.depth >= MOST_DEPTH {
            return self
                .deferred
                .extend(items.map(|item| (std::ptr::from_ref(item).cast(), measure::<T> as _)));
        }
        self.depth += 1;
        items.for_each(|item| T::measure(item, self));
        if self.depth == 1 && !self.deferred.is_empty() {
            self.measure_deferred();
        }
        self.depth -= 1;
    }

    /// Counts a value that is not `Trace`. Text and bytes have a known size, and all else that needs dropping is a
    /// resource.
    #[inline(always)]
    pub fn visit_leaf<T: 'static>(&mut self, value: &T) {
        match known_size(value) {
            Some(size) => self.add_bytes(size),
            None if needs_drop::<T>() => self.add_resource(),
            None => {}
        }
    }

    /// [`visit_leaf`](Self::visit_leaf) for the keys of a map.
    #[inline]
    pub(crate) fn visit_leaves<'a, T: 'static>(&mut self, values: impl ExactSizeIterator<Item = &'a T>) {
        if needs_drop::<T>() && self.enters(values.len()) {
            values.for_each(|value| self.visit_leaf(value));
        }
    }

    #[inline(always)]
    fn enters(&mut self, items: usize) -> bool {
        self.items += items;
        self.enters_items && items > 0
    }

    #[cold]
    #[inline(never)]
    fn measure_deferred(&mut self) {
        while let Some((item, measure)) = self.deferred.pop() {
            // SAFETY: `measure_items` stored each item with the function for its type. The outermost value is still
            // being measured, so the item is still borrowed.
            unsafe { measure(item, self) }
        }
    }
}

#[inline(always)]
fn known_size(value: &dyn Any) -> Option<usize> {
    (value.downcast_ref().map(String::capacity))
        .or_else(|| value.downcast_ref().map(Vec::<u8>::capacity))
        .or_else(|| value.downcast_ref::<Box<str>>().map(|text| text.len()))
        .or_else(|| value.downcast_ref::<Box<[u8]>>().map(|bytes| bytes.len()))
}

/// The memory of a hash table with room for `capacity` entries of type `T`. An eighth of its buckets stay free,
/// and each has a byte of its own.
#[inline(always)]
pub(super) fn hash_table_bytes<T>(capacity: usize) -> usize {
    (capacity + capacity.div_ceil(8)) * (size_of::<T>() + 1)
}

/// The memory of a B-tree with `len` entries of type `T`. Its nodes are about two thirds full.
#[inline(always)]
pub(super) fn tree_bytes<T>(len: usize) -> usize {
    (len + len / 2) * size_of::<T>()
}
