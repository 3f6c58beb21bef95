//! Where the C library keeps any thread's thread-local variables.
//!
//! Those of the program and its start-up libraries are *static*: they lie at fixed offsets from the thread
//! pointer, with spare room for some libraries that are opened later. Other libraries get a block for each
//! thread when it first needs one, which the thread's *dynamic thread vector* lists.

use std::ops::{ControlFlow, Range};
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};

use super::loader::for_each_object;
use super::{c_library, is_readable, thread_pointer};
use crate::units::{Addr, Bytes, Span};

/// The offsets of the whole static area and the thread's descriptor, or zeros. Relaxed: each end is valid alone.
static WHOLE_AREA: [AtomicIsize; 2] = [const { AtomicIsize::new(0) }; 2];

/// Asks the loader how large the static area is with its spare room, which takes the loader's lock.
pub(super) fn measure_static_thread_locals() {
    let Range { start, end } = c_library::static_thread_area().unwrap_or_default();
    WHOLE_AREA.iter().zip([start, end]).for_each(|(place, end)| place.store(end, Relaxed));
}

/// Where static thread-local variables lie, as offsets from any thread's [`thread_pointer`]. It is empty with musl,
/// where every block must be found through the vector.
pub fn static_thread_locals() -> Range<isize> {
    if !c_library::THREADS_SHARE_A_LAYOUT {
        return 0..0;
    }
    let whole = WHOLE_AREA[0].load(Relaxed)..WHOLE_AREA[1].load(Relaxed);
    if whole.start < 0 && whole.end > 0 { whole } else { packed_blocks() }
}

/// The blocks that adjoin the thread pointer, or one that does.
fn packed_blocks() -> Range<isize> {
    /// More than the control block that AArch64 puts first.
    const GAP: isize = 64;
    let origin = thread_pointer().bits();
    let mut packed = 0..0;
    loop {
        let before = packed.clone();
        for_each_object(&mut |object, headers| {
            if let Some(header) = headers.iter().find(|header| header.p_type == libc::PT_TLS) {
                let start = object.dlpi_tls_data.addr().wrapping_sub(origin) as isize;
                let (end, gap) = (start + header.p_memsz as isize, GAP + header.p_align as isize);
                if start <= packed.end + gap && end >= packed.start - gap {
                    packed = packed.start.min(start)..packed.end.max(end);
                }
            }
            ControlFlow::Continue(())
        });
        if packed == before {
            return packed;
        }
    }
}

/// The thread-local variables of a library that was opened later.
#[derive(Clone, Copy, Debug)]
pub struct DynamicThreadLocals {
    /// Its place in every thread's vector.
    index: usize,
    size: Bytes,
}

impl DynamicThreadLocals {
    /// Visits those of each library whose variables are not known to be at the `fixed` offsets.
    pub fn for_each(fixed: &Range<isize>, mut visit: impl FnMut(Self)) {
        for_each_object(&mut |object, headers| {
            let offset = object.dlpi_tls_data.addr().wrapping_sub(thread_pointer().bits()) as isize;
            if let Some(header) =
                headers.iter().find(|it| it.p_type == libc::PT_TLS && !fixed.contains(&offset))
            {
                visit(Self { index: object.dlpi_tls_modid, size: Bytes::new(header.p_memsz as usize) });
            }
            ControlFlow::Continue(())
        });
    }

    /// The block of the thread with this pointer, if it has one. It must be probed before it is read: the
    /// thread may have been stopped while it changed its vector, or not have heard that a library was closed.
    ///
    /// # Safety
    /// The thread must be alive.
    pub unsafe fn block_of(self, thread: Addr) -> Option<Span> {
        const UNALLOCATED: usize = usize::MAX;
        // SAFETY: the word has just been probed.
        let read = |at: Addr| is_readable(at).then(|| unsafe { at.as_ptr::<usize>().read_volatile() });
        // SAFETY: a live thread's control block is mapped, and has the vector's address.
        let vector = unsafe { c_library::place_of_vector(thread).as_ptr::<Addr>().read_volatile() };
        read(c_library::place_of_length(vector)).filter(|&length| self.index <= length)?;
        let block = read(vector + c_library::VECTOR_ENTRY * self.index)
            .filter(|&block| block != 0 && block != UNALLOCATED)?;
        block.checked_add(self.size.get()).map(|_| Span::new(Addr::exposed(block), self.size))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ways_find_a_static_thread_local() {
        thread_local!(static LOCAL: AtomicIsize = const { AtomicIsize::new(0) });
        let offset = LOCAL.with(|local| local.as_ptr().addr().wrapping_sub(thread_pointer().bits())) as isize;
        measure_static_thread_locals();
        let (packed, whole) = (packed_blocks(), static_thread_locals());
        assert!(packed.contains(&offset));
        if c_library::THREADS_SHARE_A_LAYOUT {
            assert!(whole.start <= packed.start && packed.end <= whole.end);
        }
    }

    #[test]
    fn the_vector_leads_to_a_thread_local() {
        thread_local!(static LOCAL: AtomicIsize = const { AtomicIsize::new(0) });
        let (local, mut found) = (LOCAL.with(|local| Addr::new(local.as_ptr())), 0);
        DynamicThreadLocals::for_each(&(0..0), |locals| {
            // SAFETY: the thread is the calling one, so it is alive.
            let block = unsafe { locals.block_of(thread_pointer()) };
            found += usize::from(block.is_some_and(|block| (block.start..block.end).contains(&local)));
        });
        assert_eq!(found, 1);
    }
}
