//! Side tables that cost memory only where they are used.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use super::{Addr, Bytes, Span};
use crate::os::{MapError, Mapping};
use crate::sync::{AtomicU8, AtomicU32, AtomicU64, AtomicUsize};

/// A type that a [`Table`] can hold.
///
/// # Safety
/// All zero bytes must be a valid value, and the alignment must not exceed a page.
pub unsafe trait Zeroable {}

macro_rules! zeroable {
    ($($integer:ty),*) => {$(
        // SAFETY: zero is a valid integer.
        unsafe impl Zeroable for $integer {}
    )*};
}
zeroable!(u8, u16, u32, u64, usize, Bytes, AtomicU8, AtomicU32, AtomicU64, AtomicUsize);

/// A fixed-length array, all zeros at first, in a mapping of its own or in an [`Arena`](super::Arena).
/// Entries are never dropped.
#[derive(Debug)]
pub struct Table<T> {
    start: Addr,
    len: usize,
    _mapping: Option<Mapping>,
    entries: PhantomData<T>,
}

impl<T: Zeroable> Table<T> {
    /// A table of `len` zeros.
    pub fn new(len: usize) -> Result<Self, MapError> {
        let size = len.checked_mul(size_of::<T>()).expect("a table fits in the address space");
        let mapping = Mapping::new(Bytes::new(size))?;
        Ok(Self { start: mapping.start(), len, _mapping: Some(mapping), entries: PhantomData })
    }

    /// # Safety
    /// `memory` must start on a page and be this table's alone. Each entry must be mapped when it is used.
    pub(super) unsafe fn at(memory: Span) -> Self {
        let len = memory.size().get() / size_of::<T>();
        Self { start: memory.start, len, _mapping: None, entries: PhantomData }
    }

    /// # Safety
    /// The view must not outlive the table, and neither may be borrowed mutably.
    pub(super) unsafe fn view(&self) -> Self {
        Self { _mapping: None, ..*self }
    }
}

impl<T> Deref for Table<T> {
    type Target = [T];
    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: the memory is page-aligned and holds `len` entries, valid from the start by `Zeroable`.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl<T> DerefMut for Table<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: the memory is page-aligned and holds `len` entries, which `Zeroable` makes valid from the start.
        // `&mut self` excludes other borrows, and a table that has a `view` is never borrowed mutably.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}
