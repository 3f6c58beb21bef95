//! Where the collector's own `Vec`s and `Box`es live.
//!
//! A program may define `malloc` as a call to the collector. So they come from the C library's allocator by
//! its other names, which such a program leaves alone.

use std::alloc::{GlobalAlloc, Layout};

/// What `malloc` aligns to.
const ALIGNMENT: usize = 16;

unsafe extern "C" {
    safe fn __libc_malloc(size: usize) -> *mut u8;
    safe fn __libc_memalign(alignment: usize, size: usize) -> *mut u8;
    fn __libc_free(memory: *mut u8);
}

struct OriginalMalloc;

#[global_allocator]
static ALLOCATOR: OriginalMalloc = OriginalMalloc;

// SAFETY: both functions return null or a block of that size and alignment, which `__libc_free` takes back.
unsafe impl GlobalAlloc for OriginalMalloc {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.align() <= ALIGNMENT {
            __libc_malloc(layout.size())
        } else {
            __libc_memalign(layout.align(), layout.size())
        }
    }

    unsafe fn dealloc(&self, memory: *mut u8, _: Layout) {
        // SAFETY: the caller passes a block from `alloc`, once.
        unsafe { __libc_free(memory) }
    }
}
