//! A thread-local word that is reached with two loads and no call.
//!
//! In a shared library `thread_local!` costs a call that may itself `malloc`. This word uses ELF's initial-exec model
//! instead, in which it lies at a fixed offset from the thread pointer. So it suits an allocation fast path and a
//! signal handler.
//!
//! musl cannot open a library that uses that model. There the offset comes from a *TLS descriptor*, a call of two
//! instructions that never allocates, and which the linker removes from a static program.

use std::arch::{asm, global_asm};

use crate::units::Addr;

global_asm!(
    ".pushsection .tbss.gleaner_thread_word, \"awT\", %nobits",
    ".p2align 3",
    ".globl gleaner_thread_word",
    ".hidden gleaner_thread_word",
    ".type gleaner_thread_word, %tls_object",
    ".size gleaner_thread_word, 8",
    "gleaner_thread_word: .zero 8",
    ".popsection",
);

/// The address from which the calling thread's thread-local variables are reached.
#[inline(always)]
pub fn thread_pointer() -> Addr {
    let pointer: *mut u8;
    // SAFETY: the ABI keeps the thread pointer there.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("mov {}, fs:0", out(reg) pointer, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, nomem, preserves_flags));
    }
    Addr::new(pointer)
}

#[cfg(target_env = "musl")]
#[inline(always)]
fn offset() -> isize {
    let offset;
    // SAFETY: this is the ABI's sequence for a descriptor, whose function changes no other register.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "leaq gleaner_thread_word@tlsdesc(%rip), %rax", "call *gleaner_thread_word@tlscall(%rax)",
            out("rax") offset, options(att_syntax),
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            "adrp x0, :tlsdesc:gleaner_thread_word", "ldr x1, [x0, :tlsdesc_lo12:gleaner_thread_word]",
            "add x0, x0, :tlsdesc_lo12:gleaner_thread_word", ".tlsdesccall gleaner_thread_word", "blr x1",
            out("x0") offset, out("x1") _, out("x30") _,
        );
    }
    offset
}

#[cfg(target_env = "gnu")]
#[inline(always)]
fn offset() -> isize {
    let offset;
    // SAFETY: this reads the entry that the loader filled in for the word.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "mov {}, [rip + gleaner_thread_word@GOTTPOFF]",
            out(reg) offset,
            options(nostack, pure, nomem, preserves_flags),
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            "adrp {0}, :gottprel:gleaner_thread_word", "ldr {0}, [{0}, :gottprel_lo12:gleaner_thread_word]",
            out(reg) offset, options(nostack, pure, nomem, preserves_flags),
        );
    }
    offset
}

fn place() -> *mut *mut u8 {
    thread_pointer().as_ptr::<*mut u8>().wrapping_byte_offset(offset())
}

/// The calling thread's word, null at first.
#[inline(always)]
pub fn thread_word() -> Addr {
    let word: *mut u8;
    // SAFETY: the word is at that offset from the thread pointer, and is this thread's alone.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("mov {0}, fs:[{0}]", inout(reg) offset() => word, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        {
            word = place().read_volatile();
        }
    }
    Addr::new(word)
}

/// Sets the calling thread's word.
///
/// # Safety
/// The word has one user in a program, the conservative heap, which trusts what it finds there.
pub unsafe fn set_thread_word(word: Addr) {
    // SAFETY: the place is this thread's alone. The write is volatile because a signal handler reads it.
    unsafe { place().write_volatile(word.as_ptr()) }
}
