//! Keeping the collector's arithmetic out of the program's floating-point state.
//!
//! Almost any division raises the "inexact" flag, which a numeric program may read or trap on. The program
//! may also have changed the rounding mode, which Rust code assumes that nobody does.

use std::arch::asm;
use std::fmt;

use crate::units::Bytes;

/// The control and status registers.
#[derive(Clone, Copy, PartialEq, Eq)]
struct State(u64, u64);

impl State {
    /// No trap, no flag, and rounding to the nearest.
    const DEFAULT: Self = Self(if cfg!(target_arch = "x86_64") { 0x1f80 } else { 0 }, 0);

    #[inline(always)]
    fn read() -> Self {
        let mut state = Self(0, 0);
        // SAFETY: this only copies registers into `state`.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!("stmxcsr [{}]", in(reg) &raw mut state.0, options(nostack, preserves_flags));
            #[cfg(target_arch = "aarch64")]
            asm!("mrs {}, fpcr", "mrs {}, fpsr", out(reg) state.0, out(reg) state.1, options(nostack));
        }
        state
    }

    #[inline(always)]
    fn write(self) {
        // SAFETY: the value is the default, which Rust code assumes, or the one that the program had set.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!("ldmxcsr [{}]", in(reg) &raw const self.0, options(nostack));
            #[cfg(target_arch = "aarch64")]
            asm!("msr fpcr, {}", "msr fpsr, {}", in(reg) self.0, in(reg) self.1, options(nostack));
        }
    }

    /// Whether arithmetic neither traps nor rounds otherwise than by default.
    #[inline(always)]
    fn has_default_modes(self) -> bool {
        const FLAGS: u64 = if cfg!(target_arch = "x86_64") { 0x3f } else { 0 };
        self.0 & !FLAGS == Self::DEFAULT.0
    }
}

/// Runs `work` with no floating-point trap and the default rounding, and then puts the thread's flags,
/// traps and rounding back as they were.
#[inline(always)]
pub fn with_default_floats<T>(work: impl FnOnce() -> T) -> T {
    struct Restore(State);
    impl Drop for Restore {
        #[inline(always)]
        fn drop(&mut self) {
            // Writing the register is slow, and is seldom needed: our arithmetic raises only the "inexact" flag, which
            // most programs have raised already.
            if State::read() != self.0 {
                self.0.write();
            }
        }
    }
    /// The compiler moves arithmetic freely past assembly, but not into or out of an opaque call.
    #[inline(never)]
    fn opaque_call<T>(work: impl FnOnce() -> T) -> T {
        std::hint::black_box(work())
    }
    let saved = Restore(State::read());
    if !saved.0.has_default_modes() {
        State::DEFAULT.write();
    }
    opaque_call(work)
}

// Showing a size divides in floating point, on whichever thread asks.
impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        with_default_floats(|| bytesize::ByteSize(self.get() as u64).fmt(f))
    }
}
