//! Defining a C function with a variable number of arguments, which stable Rust cannot do by itself.

use std::ffi::{c_char, c_int};

/// What a C `va_list` is passed as a pointer to.
#[repr(C)]
pub struct Arguments([usize; 0]);

#[cfg_attr(target_env = "msvc", link(name = "legacy_stdio_definitions"))]
unsafe extern "C" {
    fn vsnprintf(buffer: *mut c_char, size: usize, format: *const c_char, arguments: *mut Arguments)
    -> c_int;
}

/// Formats as `printf` does, and returns as much of the text as fits in `buffer`.
///
/// # Safety
/// `format` must be a C string, and `arguments` an unused list that suits it.
pub unsafe fn format_c(buffer: &mut [u8], format: *const c_char, arguments: *mut Arguments) -> &[u8] {
    // SAFETY: the C library writes no more than the buffer's length, and the arguments suit the format.
    let length = unsafe { vsnprintf(buffer.as_mut_ptr().cast(), buffer.len(), format, arguments) };
    &buffer[..usize::try_from(length).unwrap_or(0).min(buffer.len().saturating_sub(1))]
}

/// Exports `void NAME(const char *, ...)`, which calls `TARGET`. That is an `extern "C"` function of the
/// string and a `*mut Arguments`, and must not unwind.
#[macro_export]
macro_rules! export_variadic {
    ($name:ident => $target:path) => {
        // SAFETY: the code builds the `va_list` that the processor's ABI describes, in a frame that it removes.
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(format: *const ::std::ffi::c_char) {
            // The caller has left room for the arguments in registers, just below the others.
            #[cfg(all(target_arch = "x86_64", windows))]
            ::std::arch::naked_asm!(
                "mov [rsp + 16], rdx", "mov [rsp + 24], r8", "mov [rsp + 32], r9",
                "lea rdx, [rsp + 16]", "sub rsp, 40", "call {}", "add rsp, 40", "ret",
                sym $target,
            );
            #[cfg(all(target_arch = "x86_64", not(windows)))]
            ::std::arch::naked_asm!(
                "sub rsp, 216",
                "mov [rsp + 40], rsi", "mov [rsp + 48], rdx", "mov [rsp + 56], rcx",
                "mov [rsp + 64], r8", "mov [rsp + 72], r9",
                ".irp n, 0, 1, 2, 3, 4, 5, 6, 7", "movaps [rsp + 80 + 16 * \\n], xmm\\n", ".endr",
                "mov dword ptr [rsp], 8", "mov dword ptr [rsp + 4], 48",
                "lea rax, [rsp + 224]", "mov [rsp + 8], rax", "lea rax, [rsp + 32]", "mov [rsp + 16], rax",
                "mov rsi, rsp", "call {}", "add rsp, 216", "ret",
                sym $target,
            );
            #[cfg(target_arch = "aarch64")]
            ::std::arch::naked_asm!(
                "stp x29, x30, [sp, -240]!", "mov x29, sp",
                "str x1, [sp, 56]", "stp x2, x3, [sp, 64]", "stp x4, x5, [sp, 80]", "stp x6, x7, [sp, 96]",
                "stp q0, q1, [sp, 112]", "stp q2, q3, [sp, 144]", "stp q4, q5, [sp, 176]", "stp q6, q7, [sp, 208]",
                "add x9, sp, 240", "add x10, sp, 112", "stp x9, x10, [sp, 16]", "str x9, [sp, 32]",
                "mov w9, -56", "mov w10, -128", "stp w9, w10, [sp, 40]",
                "add x1, sp, 16", "bl {}", "ldp x29, x30, [sp], 240", "ret",
                sym $target,
            );
        }
    };
}
