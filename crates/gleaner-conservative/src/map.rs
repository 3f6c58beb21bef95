//! Hash tables in mappings of their own. They never wait for `malloc`, whose lock a stopped thread may
//! hold, and what they give up goes straight back to the system.

use std::alloc::Layout;
use std::ptr::NonNull;

use allocator_api2::alloc::{AllocError, Allocator};
use gleaner_core::fatal;
use gleaner_core::memory::{Addr, Bytes};
use gleaner_core::os::{self, Mapping};
use hashbrown::{DefaultHashBuilder, HashMap};

/// Tables of up to this many entries are not worth shrinking.
const SMALL: usize = 1024;

/// A hash table whose keys are addresses.
pub type AddrMap<V> = HashMap<Addr, V, DefaultHashBuilder, Mapped>;

/// Gives back the memory of a table that has lost most of its entries.
pub fn shrink_if_sparse<V>(map: &mut AddrMap<V>) {
    let room = map.allocation_size() / (size_of::<(Addr, V)>() + 1);
    if room > SMALL.max(8 * map.len()) {
        map.shrink_to(2 * map.len());
    }
}

/// Keeps each allocation's `Mapping` in a header just before it. A refusal aborts with its cause, since a
/// table that a collection is changing cannot be left as it was.
#[derive(Clone, Copy, Default)]
pub struct Mapped;

const HEADER: Bytes = Bytes::new(64);

// SAFETY: each allocation lies in its own mapping, which lasts until it is deallocated, and starts
// `HEADER` bytes into a page, which suits every alignment that is accepted.
unsafe impl Allocator for Mapped {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        assert!(layout.align() <= HEADER.get() && size_of::<Mapping>() <= HEADER.get());
        let _errno = os::SavedErrno::new();
        let mapping = Mapping::new(HEADER + Bytes::new(layout.size())).unwrap_or_else(|error| {
            fatal::abort(format_args!(
                "cannot grow a table of finalizers, links or guards: {error}. Raise the address-space limit."
            ))
        });
        let start = mapping.start();
        // SAFETY: the header is aligned, large enough and unused.
        unsafe { start.as_ptr::<Mapping>().write(mapping) };
        let memory = NonNull::new((start + HEADER).as_ptr()).ok_or(AllocError)?;
        Ok(NonNull::slice_from_raw_parts(memory, layout.size()))
    }

    unsafe fn deallocate(&self, memory: NonNull<u8>, _: Layout) {
        // SAFETY: `allocate` wrote the header, and the caller deallocates once.
        drop(unsafe { (Addr::new(memory.as_ptr()) - HEADER).as_ptr::<Mapping>().read() });
    }
}
