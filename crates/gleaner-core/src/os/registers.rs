//! The calling thread's registers, and the top of its stack.

use std::arch::asm;
use std::hint::black_box;

use crate::units::Addr;

/// The size of the registers that a function must preserve.
const SAVED_WORDS: usize = match (cfg!(target_arch = "x86_64"), cfg!(windows)) {
    (true, false) => 6,
    (true, true) => 28,
    (false, _) => 20,
};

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
    let mut saved = [0_usize; SAVED_WORDS];
    // SAFETY: the stores stay within `saved`.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "mov [rax], rbx", "mov [rax + 8], rbp", "mov [rax + 16], r12",
            "mov [rax + 24], r13", "mov [rax + 32], r14", "mov [rax + 40], r15",
            in("rax") saved.as_mut_ptr(), options(nostack, preserves_flags),
        );
        #[cfg(all(target_arch = "x86_64", windows))]
        asm!(
            "mov [rax + 48], rsi", "mov [rax + 56], rdi", "movups [rax + 64], xmm6",
            "movups [rax + 80], xmm7", "movups [rax + 96], xmm8", "movups [rax + 112], xmm9",
            "movups [rax + 128], xmm10", "movups [rax + 144], xmm11", "movups [rax + 160], xmm12",
            "movups [rax + 176], xmm13", "movups [rax + 192], xmm14", "movups [rax + 208], xmm15",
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

/// Runs `work` so that nothing of it is left in the caller's frame.
#[inline(never)]
pub fn in_own_frame<T>(work: impl FnOnce() -> T) -> T {
    work()
}

/// Runs `work` in frames that inherit no stale address, and leaves none behind in them or in registers.
/// It reaches less deep than [`wipe_stack`], so that it suits every slow path.
#[inline(always)]
pub fn on_clean_stack<T>(work: impl FnOnce() -> T) -> T {
    wipe_frames_and_registers();
    let result = in_own_frame(work);
    wipe_frames_and_registers();
    result
}

#[inline(never)]
fn wipe_frames_and_registers() {
    // On Windows frames are larger, and the system's functions have theirs on this stack.
    black_box(&mut [0_usize; if cfg!(windows) { 384 } else { 128 }]);
    // SAFETY: this only zeroes registers that any call may change, and says that it does.
    unsafe {
        #[cfg(all(target_arch = "x86_64", not(windows)))]
        asm!(
            ".irp name, eax, ecx, edx, esi, edi, r8d, r9d, r10d, r11d",
            "xor \\name, \\name",
            ".endr",
            ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
            "xorps xmm\\n, xmm\\n",
            ".endr",
            clobber_abi("C"),
            options(nomem, nostack),
        );
        #[cfg(all(target_arch = "x86_64", windows))]
        asm!(
            ".irp name, eax, ecx, edx, r8d, r9d, r10d, r11d",
            "xor \\name, \\name",
            ".endr",
            ".irp n, 0, 1, 2, 3, 4, 5",
            "xorps xmm\\n, xmm\\n",
            ".endr",
            out("rax") _, out("rcx") _, out("rdx") _, out("r8") _, out("r9") _, out("r10") _, out("r11") _,
            out("xmm0") _, out("xmm1") _, out("xmm2") _, out("xmm3") _, out("xmm4") _, out("xmm5") _,
            options(nomem, nostack),
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17",
            "mov x\\n, 0",
            ".endr",
            ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23",
            "movi v\\n\\().16b, 0",
            ".endr",
            clobber_abi("C"),
            options(nomem, nostack),
        );
    }
}

/// Zeroes the registers that only the C library's `memcpy` uses, where what it copied could stay for good.
pub fn wipe_wide_registers() {
    #[cfg(target_arch = "x86_64")]
    if std::is_x86_feature_detected!("avx512vl") {
        // SAFETY: the processor has these registers, and any call may change them.
        unsafe {
            asm!(
                ".irp n, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31",
                "vpxord xmm\\n, xmm\\n, xmm\\n",
                ".endr",
                clobber_abi("C"),
                options(nomem, nostack, preserves_flags),
            );
        }
    }
}
