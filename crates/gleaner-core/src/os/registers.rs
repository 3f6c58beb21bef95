//! The calling thread's stack and registers.

use std::arch::asm;
use std::ffi::c_void;
use std::hint::black_box;
use std::ptr;

use super::is_mapped;
use super::posix::own_attributes;
use crate::memory::{Addr, Bytes, Span};

unsafe extern "C" {
    static __libc_stack_end: *mut c_void;
}

/// An address at or below every frame of the callers.
#[inline(always)]
pub fn stack_pointer() -> Addr {
    let pointer: *mut u8;
    // SAFETY: this only reads a register.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("mov {}, rsp", out(reg) pointer, options(nomem, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("mov {}, sp", out(reg) pointer, options(nomem, preserves_flags));
    }
    Addr::new(pointer)
}

/// The stack that the calling thread was born with. The first thread's can grow, so it starts at null.
pub fn own_stack() -> Option<Span> {
    // SAFETY: the loader writes this once, before any code of ours runs.
    let first_end = Addr::new(unsafe { __libc_stack_end });
    let here = stack_pointer();
    // The C library would parse `/proc` to answer for the first thread.
    if here < first_end && is_mapped(Span { start: here, end: first_end }) {
        return Some(Span { start: Addr::NULL, end: first_end });
    }
    own_attributes(|attributes| {
        let (mut start, mut size) = (ptr::null_mut(), 0);
        // SAFETY: the attributes are initialised, and the other two are valid places for the results.
        unsafe { libc::pthread_attr_getstack(attributes, &mut start, &mut size) };
        Span::new(Addr::new(start), Bytes::new(size))
    })
}

/// Calls `work` with an address above which the stack holds every value that the callers still need,
/// those in registers included.
#[inline(never)]
pub fn with_registers_on_stack<T>(work: impl FnOnce(Addr) -> T) -> T {
    #[inline(never)]
    fn in_a_deeper_frame<T>(work: impl FnOnce(Addr) -> T, top: Addr) -> T {
        work(top)
    }
    // A register that this function has already changed was saved in its frame. `setjmp` would not do:
    // it scrambles some.
    let mut saved = [0_usize; if cfg!(target_arch = "x86_64") { 6 } else { 20 }];
    // SAFETY: the stores stay within `saved`.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "mov [rax], rbx", "mov [rax + 8], rbp", "mov [rax + 16], r12",
            "mov [rax + 24], r13", "mov [rax + 32], r14", "mov [rax + 40], r15",
            in("rax") saved.as_mut_ptr(), options(nostack, preserves_flags),
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            "stp x19, x20, [x9]", "stp x21, x22, [x9, 16]", "stp x23, x24, [x9, 32]",
            "stp x25, x26, [x9, 48]", "stp x27, x28, [x9, 64]", "stp x29, x30, [x9, 80]",
            "stp d8, d9, [x9, 96]", "stp d10, d11, [x9, 112]", "stp d12, d13, [x9, 128]",
            "stp d14, d15, [x9, 144]",
            in("x9") saved.as_mut_ptr(), options(nostack, preserves_flags),
        );
    }
    let result = in_a_deeper_frame(work, stack_pointer());
    black_box(&saved);
    result
}

/// Zeroes the stack just below the caller, so that later frames do not inherit stale addresses.
#[inline(never)]
pub fn wipe_stack() {
    black_box(&mut [0_usize; 384]);
}
