//! Objects, and the descriptions of their types.
//!
//! ```text
//! | header | length, if the type has elements | body | elements | identity hash, if it is carried |
//! ```
//!
//! The header is one word: the address of a [`TypeInfo`], an age and flags. The type gives the layout as data, so
//! most objects are measured and scanned with no call into the runtime.
//!
//! An object's identity hash comes from its address. It gains a word to carry the hash only if it moves after it was
//! asked for one, so that the many objects that are never hashed pay nothing.
//!
//! Invariant: an object's size follows from its header and its length, and unused space between objects starts with a
//! *filler*, a header that gives only a size. So a run of objects can be walked from its start.

mod header;
mod type_info;

use std::ptr::NonNull;

use gleaner_core::memory::{Addr, Bytes, Span};
use gleaner_core::sync::Ordering::{Acquire, Release};
use gleaner_core::sync::{AtomicU64, Ordering::Relaxed, yield_now};
pub(crate) use header::Header;
pub use type_info::TypeInfo;

/// The address of an object's header. It is stale after any call that takes `&mut Mutator`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Object(NonNull<u8>);

// SAFETY: it is only an address; every access through it is `unsafe`.
unsafe impl Send for Object {}
// SAFETY: sharing an address gives no access by itself; every access through it is `unsafe`.
unsafe impl Sync for Object {}

impl Object {
    /// Where the body starts, in a type without elements.
    pub const BODY_OFFSET: usize = 8;
    /// Where the body starts, in a type with elements. The length is the word before it.
    pub const ARRAY_BODY_OFFSET: usize = 16;

    /// The object whose header is at `pointer`.
    ///
    /// # Safety
    /// `pointer` must have come from [`as_ptr`](Self::as_ptr), or be what the collector changed that to.
    #[inline(always)]
    pub unsafe fn from_ptr(pointer: NonNull<u8>) -> Self {
        Self(pointer)
    }

    /// The object whose header is at `address`.
    ///
    /// # Safety
    /// `address` must have come from [`address`](Self::address), or be what the collector changed that to.
    #[inline(always)]
    pub unsafe fn from_address(address: usize) -> Self {
        // SAFETY: no object is at address zero.
        Self(unsafe { NonNull::new_unchecked(std::ptr::with_exposed_provenance_mut(address)) })
    }

    /// A pointer to the header, aligned to 8.
    #[inline(always)]
    pub fn as_ptr(self) -> NonNull<u8> {
        self.0
    }

    /// The address of the header, to be tagged and stored in slots.
    #[inline(always)]
    pub fn address(self) -> usize {
        // The heap's provenance was exposed when it was mapped.
        self.0.addr().get()
    }

    /// The type that the object was allocated with.
    ///
    /// # Safety
    /// The object must not be stale.
    #[inline(always)]
    pub unsafe fn type_info(self) -> &'static TypeInfo {
        // SAFETY: outside the collector, the header of a current object always names its type.
        unsafe { self.header().type_info() }
    }

    /// The number of elements.
    ///
    /// # Safety
    /// The object must not be stale, and its type must have elements.
    #[inline(always)]
    pub unsafe fn length(self) -> usize {
        // SAFETY: such an object's second word is its length, which never changes.
        unsafe { (self.addr() + Bytes::WORD).as_ptr::<usize>().read() }
    }

    /// The start of the body.
    ///
    /// # Safety
    /// The object must not be stale.
    #[inline(always)]
    pub unsafe fn body(self) -> *mut u8 {
        // SAFETY: the object is not stale, so its header names its type.
        (self.addr() + unsafe { self.type_info() }.body_offset()).as_ptr()
    }

    /// The first element.
    ///
    /// # Safety
    /// The object must not be stale.
    #[inline(always)]
    pub unsafe fn elements(self) -> *mut u8 {
        // SAFETY: the header of an object that is not stale can be read for its type.
        (self.addr() + unsafe { self.type_info() }.fixed_size()).as_ptr()
    }

    /// `address` is inside the heap, or a destructor's copy, and so never null.
    #[inline(always)]
    pub(crate) fn at(address: Addr) -> Self {
        debug_assert!(address != Addr::NULL && address.bits().is_multiple_of(8));
        // SAFETY: callers pass an address in the heap or in a destructor's batch, and neither is null.
        Self(unsafe { NonNull::new_unchecked(address.as_ptr()) })
    }

    #[inline(always)]
    pub(crate) fn addr(self) -> Addr {
        Addr::new(self.0.as_ptr())
    }

    /// # Safety
    /// The object's memory must not have been freed. The same goes for every method below.
    #[inline(always)]
    pub(crate) unsafe fn header_word<'a>(self) -> &'a AtomicU64 {
        // SAFETY: once an object is shared, its header is only ever accessed atomically.
        unsafe { AtomicU64::from_ptr(self.addr().as_ptr()) }
    }

    /// Relaxed: the type never changes, and whoever acts on a flag uses a stronger access.
    #[inline(always)]
    pub(crate) unsafe fn header(self) -> Header {
        // SAFETY: the caller guarantees that the object's memory has not been freed.
        Header(unsafe { self.header_word() }.load(Relaxed))
    }

    /// Only for an object that no other thread can be using.
    #[inline(always)]
    pub(crate) unsafe fn set_header(self, header: Header) {
        // SAFETY: the object's memory has not been freed, so its first word can be written.
        unsafe { self.header_word() }.store(header.0, Relaxed);
    }

    /// The number of elements, which is zero if `info`, the object's type, has none.
    #[inline(always)]
    pub(crate) unsafe fn element_count(self, info: &TypeInfo) -> usize {
        // SAFETY: the type has elements.
        if info.has_elements() { unsafe { self.length() } } else { 0 }
    }

    /// The size without the hash word. `info` is the object's type.
    #[inline(always)]
    pub(crate) unsafe fn plain_size(self, info: &TypeInfo) -> Bytes {
        if info.has_elements() {
            // SAFETY: the type has elements. The sum was checked when the object was allocated.
            info.fixed_size() + (info.element_size() * unsafe { self.length() }).round_up(Bytes::WORD)
        } else {
            info.fixed_size()
        }
    }

    /// The whole size, given the object's `header`, which is neither forwarded nor a filler's.
    #[inline(always)]
    pub(crate) unsafe fn size(self, header: Header) -> Bytes {
        // SAFETY: the header is neither forwarded nor a filler's, so it names this object's type.
        let plain = unsafe { self.plain_size(header.type_info()) };
        plain + Bytes::WORD * usize::from(header.has(Header::CARRIES_HASH))
    }

    /// Runs `work` while no other thread is inside this function for this object. It gets the header.
    pub(crate) unsafe fn exclusively<T>(self, work: impl FnOnce(Header) -> T) -> T {
        // SAFETY: the object's memory has not been freed, and the word is used only during this call.
        let word = unsafe { self.header_word() };
        let header = loop {
            // Acquire pairs with the Release below: a writer must not change what a tracer still reads.
            match Header(word.fetch_or(Header::BUSY, Acquire)) {
                header if header.has(Header::BUSY) => yield_now(),
                header => break header,
            }
        };
        let result = work(header);
        word.fetch_and(!Header::BUSY, Release);
        result
    }
}

/// Makes unused space parsable.
///
/// # Safety
/// The caller must own `gap`, which is word-aligned heap memory.
#[inline]
pub(crate) unsafe fn fill(gap: Span) {
    if !gap.is_empty() {
        // SAFETY: the gap holds at least a word, and is ours.
        unsafe { Object::at(gap.start).set_header(Header::filler(gap.size())) }
    }
}

/// The objects that lie end to end in `run`, without fillers, with their headers and sizes.
/// Each is measured before it is yielded, so the caller may overwrite it.
///
/// # Safety
/// `run` must hold only whole fillers and objects that are not forwarded, for as long as it is walked.
#[inline]
pub(crate) unsafe fn objects_in(mut run: Span) -> impl Iterator<Item = (Object, Header, Bytes)> {
    std::iter::from_fn(move || {
        while run.start < run.end {
            let object = Object::at(run.start);
            // SAFETY: the previous object ended here, so a header starts here.
            let header = unsafe { object.header() };
            if let Some(size) = header.filler_size() {
                run.start = run.start + size;
                continue;
            }
            // SAFETY: it is no filler, and the caller guarantees that no object in the run is forwarded.
            let size = unsafe { object.size(header) };
            run.start = run.start + size;
            return Some((object, header, size));
        }
        None
    })
}
