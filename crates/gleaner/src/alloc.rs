//! Allocation.
//!
//! Every method here asks the precise heap for an uninitialised object of the right [`TypeInfo`], writes the value into
//! it, and counts what the value owns outside the heap. The fast path is a pointer bump that is inlined into the
//! caller.
//!
//! Invariant: allocation never collects. The methods take `&self`, and a safepoint needs `&mut self`, so no pause can
//! see an object before it is complete. A new object is therefore filled with plain stores and no write barrier. If a
//! closure fails halfway through a slice, the object is abandoned, so the collector never scans the unwritten part.
//!
//! Most collectors collect inside the allocation that runs out of room. Here that would end the life of every `Gc` at
//! each allocation, and the program would have to root each intermediate value. Instead, a thread that is past its
//! budget asks for a safepoint and goes on allocating. It gets [`Full`] only when there is no room left.

use std::mem::{self, MaybeUninit};

use gleaner_precise::{Object as RawObject, Owned, TypeInfo};

use crate::descriptor::{ArrayInfoOf, DynInfoOf, InfoOf, STR_INFO};
use crate::layout::Layout;
use crate::object::{Object, Unsize};
use crate::trace::{Meter, Occasion};
use crate::{Admits, Full, Gc, Mutator, Trace, WithTail};

impl<K> Mutator<K> {
    /// Moves `value` into the heap.
    ///
    /// # Panics
    /// If the heap is [`Full`], which it cannot be until the thread has allocated the
    /// [headroom](crate::Options::headroom) since its last safepoint.
    #[inline(always)]
    #[track_caller]
    pub fn alloc<'m, T: Trace<'m>>(&'m self, value: T) -> Gc<'m, T>
    where
        K: Admits<T::At<'static>>,
    {
        expect_room(self.try_alloc(value))
    }

    /// Moves `value` into the heap, or drops it if there is no room without a collection.
    #[inline(always)]
    pub fn try_alloc<'m, T: Trace<'m>>(&'m self, value: T) -> Result<Gc<'m, T>, Full>
    where
        K: Admits<T::At<'static>>,
    {
        // SAFETY: `InfoOf::<T>::VALUE` describes a `T`, and the bound on `K` says that the heap admits one.
        unsafe { self.place_traced(InfoOf::<T>::VALUE, value) }
    }

    /// What [`alloc_dyn!`](crate::alloc_dyn) calls.
    #[doc(hidden)]
    #[inline(always)]
    #[track_caller]
    pub fn alloc_dyn<'m, D: ?Sized + Object<'m> + Unsize<T>, T: Trace<'m>>(&'m self, value: T) -> Gc<'m, D>
    where
        K: Admits<T::At<'static>>,
    {
        expect_room(self.try_alloc_dyn(value))
    }

    /// Moves `value` into the heap as the trait object `D`. See [`gc_dyn!`](crate::gc_dyn).
    #[inline(always)]
    pub fn try_alloc_dyn<'m, D: ?Sized + Object<'m> + Unsize<T>, T: Trace<'m>>(
        &'m self,
        value: T,
    ) -> Result<Gc<'m, D>, Full>
    where
        K: Admits<T::At<'static>>,
    {
        // SAFETY: the bound on `K` admits the elements, any heap admits `()`, and a slice is an array with no head.
        unsafe { self.place_traced(DynInfoOf::<T, D>::VALUE, value) }
    }

    /// Copies a string into the heap.
    #[inline]
    pub fn alloc_str<'m>(&'m self, text: &str) -> Result<Gc<'m, str>, Full> {
        self.alloc_concat(&[text])
    }

    /// Joins strings into a new one in the heap.
    #[inline]
    pub fn alloc_concat<'m>(&'m self, parts: &[&str]) -> Result<Gc<'m, str>, Full> {
        let len = parts.iter().fold(0_usize, |len, part| len.saturating_add(part.len()));
        // SAFETY: the parts fill the new object exactly, and UTF-8 stays valid when joined.
        unsafe {
            let object = self.raw.try_allocate_uninit(STR_INFO, len)?;
            let mut next = begin_array::<(), u8>(object).1;
            for part in parts {
                next.copy_from_nonoverlapping(part.as_ptr(), part.len());
                next = next.add(part.len());
            }
            Ok(Gc::from_raw(object))
        }
    }

    /// A slice whose elements are `element(0)` to `element(len - 1)`. The closure may allocate.
    #[inline]
    pub fn alloc_slice<'m, T: Trace<'m>>(
        &'m self,
        len: usize,
        mut element: impl FnMut(usize) -> T,
    ) -> Result<Gc<'m, [T]>, Full>
    where
        K: Admits<T::At<'static>>,
    {
        self.try_alloc_slice(len, |index| Ok(element(index)))
    }

    /// [`alloc_slice`](Self::alloc_slice) with a closure that may find the heap full. If it does, the
    /// elements made so far are dropped.
    #[inline]
    pub fn try_alloc_slice<'m, T: Trace<'m>>(
        &'m self,
        len: usize,
        element: impl FnMut(usize) -> Result<T, Full>,
    ) -> Result<Gc<'m, [T]>, Full>
    where
        K: Admits<T::At<'static>>,
    {
        // SAFETY: the heap admits a `T`.
        unsafe { self.build_array((), len, element) }
    }

    /// A slice of `len` copies of `value`.
    #[inline]
    pub fn alloc_slice_fill<'m, T: Trace<'m> + Copy>(
        &'m self,
        len: usize,
        value: T,
    ) -> Result<Gc<'m, [T]>, Full>
    where
        K: Admits<T::At<'static>>,
    {
        // SAFETY: the new object has room for `len` elements, and all are written.
        unsafe {
            let object = self.raw.try_allocate_uninit(InfoOf::<T>::SLICE, len)?;
            std::slice::from_raw_parts_mut(begin_array::<(), T>(object).1.cast(), len)
                .fill(MaybeUninit::new(value));
            Ok(Gc::from_raw(object))
        }
    }

    /// Copies a slice into the heap.
    #[inline]
    pub fn alloc_slice_copy<'m, T: Trace<'m> + Copy>(&'m self, values: &[T]) -> Result<Gc<'m, [T]>, Full>
    where
        K: Admits<T::At<'static>>,
    {
        // SAFETY: the heap admits a `T`, and a slice is an array with no head.
        unsafe { self.copy_array(InfoOf::<T>::SLICE, (), values) }
    }

    /// An object of `head`, followed by `element(0)` to `element(len - 1)`. The closure may allocate.
    #[inline]
    pub fn alloc_with_tail<'m, H: Trace<'m>, E: Trace<'m>>(
        &'m self,
        head: H,
        len: usize,
        mut element: impl FnMut(usize) -> E,
    ) -> Result<Gc<'m, WithTail<H, [E]>>, Full>
    where
        K: Admits<H::At<'static>> + Admits<E::At<'static>>,
    {
        // SAFETY: the bounds on `K` admit the head and the elements, and the result is a `WithTail` of those types.
        unsafe { self.build_array(head, len, |index| Ok(element(index))) }
    }

    /// An object of `head`, followed by a copy of `tail`.
    #[inline]
    pub fn alloc_with_slice<'m, H: Trace<'m>, E: Trace<'m> + Copy>(
        &'m self,
        head: H,
        tail: &[E],
    ) -> Result<Gc<'m, WithTail<H, [E]>>, Full>
    where
        K: Admits<H::At<'static>> + Admits<E::At<'static>>,
    {
        // SAFETY: the bounds on `K` admit the head and the elements, and `ArrayInfoOf` describes exactly those types.
        unsafe { self.copy_array(ArrayInfoOf::<H, E, WithTail<H, [E]>>::INFO, head, tail) }
    }

    /// An object of `head`, followed by a copy of `text`.
    #[inline]
    pub fn alloc_with_str<'m, H: Trace<'m>>(
        &'m self,
        head: H,
        text: &str,
    ) -> Result<Gc<'m, WithTail<H, str>>, Full>
    where
        K: Admits<H::At<'static>>,
    {
        // SAFETY: the bound on `K` admits the head, and any heap admits bytes. They come from a `str`, so they are
        // UTF-8.
        unsafe { self.copy_array(ArrayInfoOf::<H, u8, WithTail<H, str>>::INFO, head, text.as_bytes()) }
    }

    /// Calls [`place`](Self::place), and then counts what the value owns outside the heap.
    ///
    /// # Safety
    /// `info` describes a `T` that is seen as a `U`, and the heap admits a `T`.
    #[inline(always)]
    unsafe fn place_traced<'m, T: Trace<'m>, U: ?Sized>(
        &'m self,
        info: &'static TypeInfo,
        value: T,
    ) -> Result<Gc<'m, U>, Full> {
        // SAFETY: `info` gives the size and layout of a `T`, which the heap admits. The `Gc<T>` is used only to measure
        // it.
        let object = unsafe { self.place::<T, T>(info, value)? };
        self.count_new::<T>(|meter| meter.visit(Gc::get(object)));
        // SAFETY: the object is now initialised, and `info` says that it is seen as a `U`.
        Ok(unsafe { Gc::from_raw(Gc::raw(object)) })
    }

    /// Counts what a new object owns, if it holds a `T` that can own anything.
    #[inline(always)]
    fn count_new<T>(&self, measure: impl FnOnce(&mut Meter)) {
        if mem::needs_drop::<T>() {
            self.raw.count_owned(Owned::default(), Meter::total(Occasion::Allocation, measure));
        }
    }

    /// # Safety
    /// `info` describes a `T` that is seen as a `U`, and the heap admits it.
    #[inline(always)]
    pub(crate) unsafe fn place<'m, T, U: ?Sized>(
        &'m self,
        info: &'static TypeInfo,
        value: T,
    ) -> Result<Gc<'m, U>, Full> {
        // SAFETY: the body has the size and alignment of a `T`, and is written at once.
        unsafe {
            let object = self.raw.try_allocate_uninit(info, 0)?;
            Layout::value::<T>().begin(object.as_ptr()).cast::<T>().write(value);
            Ok(Gc::from_raw(object))
        }
    }

    /// # Safety
    /// `info` describes an `H` with elements of type `E` that is seen as an `O`, and the heap admits both.
    #[inline(always)]
    pub(crate) unsafe fn copy_array<'m, H: Trace<'m>, E: Copy, O: ?Sized>(
        &'m self,
        info: &'static TypeInfo,
        head: H,
        elements: &[E],
    ) -> Result<Gc<'m, O>, Full> {
        // SAFETY: the new object has room for the head and the elements, and overlaps nothing.
        unsafe {
            let object = self.raw.try_allocate_uninit(info, elements.len())?;
            let (start, first) = begin_array::<H, E>(object);
            start.write(head);
            first.copy_from_nonoverlapping(elements.as_ptr(), elements.len());
            self.count_new::<H>(|meter| meter.visit(&*start));
            Ok(Gc::from_raw(object))
        }
    }

    /// # Safety
    /// The heap admits an `H` and an `E`, and an `O` is laid out as a `WithTail<H, [E]>`.
    #[inline]
    pub(crate) unsafe fn build_array<'m, H: Trace<'m>, E: Trace<'m>, O: ?Sized + Object<'m>>(
        &'m self,
        head: H,
        len: usize,
        mut element: impl FnMut(usize) -> Result<E, Full>,
    ) -> Result<Gc<'m, O>, Full> {
        // SAFETY: the closure cannot reach a safepoint while `self` is borrowed, and by the end everything is
        // written or the object is abandoned.
        let (object, (start, first)) = unsafe {
            let object = self.raw.try_allocate_uninit(ArrayInfoOf::<H, E, O>::INFO, len)?;
            (object, begin_array::<H, E>(object))
        };
        let mut built = HalfBuilt { mutator: self, object, first, len: 0 };
        while built.len < len {
            let value = element(built.len)?;
            // SAFETY: the index is below the object's length.
            unsafe { built.first.add(built.len).write(value) };
            built.len += 1;
        }
        mem::forget(built);
        // SAFETY: the object has room for the head, which completes it.
        unsafe {
            start.write(head);
            self.count_new::<(H, E)>(|meter| {
                meter.visit(&*start);
                meter.visit_all(std::slice::from_raw_parts(first, len).iter());
            });
            Ok(Gc::from_raw(object))
        }
    }
}

/// Returns the addresses of a new array's head and first element.
///
/// # Safety
/// The object is new, and was allocated for those types.
#[inline(always)]
unsafe fn begin_array<H, E>(array: RawObject) -> (*mut H, *mut E) {
    // SAFETY: the object is new and was allocated for an `H` with elements of type `E`, so it has this layout.
    let start = unsafe { WithTail::<H, [E]>::LAYOUT.begin(array.as_ptr()) };
    (start.cast(), start.wrapping_add(WithTail::<H, [E]>::TAIL_OFFSET).cast())
}

/// A slice whose first `len` elements are written. It is dropped only if the closure that fills it fails or panics.
struct HalfBuilt<'m, T, K> {
    mutator: &'m Mutator<K>,
    object: RawObject,
    first: *mut T,
    len: usize,
}

impl<T, K> Drop for HalfBuilt<'_, T, K> {
    fn drop(&mut self) {
        // SAFETY: nothing refers to the object, and exactly `len` elements were written. Abandoning the object
        // overwrites them, so they are moved out first. They are dropped last, so that a panic in a destructor leaves
        // the heap valid.
        unsafe {
            let mut written = Vec::<T>::new();
            if mem::needs_drop::<T>() {
                written.extend((0..self.len).map(|index| self.first.add(index).read()));
            }
            self.mutator.raw.abandon(self.object);
        }
    }
}

#[inline(always)]
#[track_caller]
fn expect_room<T>(allocated: Result<T, Full>) -> T {
    #[cold]
    #[inline(never)]
    #[track_caller]
    fn fail(full: Full) -> ! {
        panic!("{full}")
    }
    match allocated {
        Ok(value) => value,
        Err(full) => fail(full),
    }
}
