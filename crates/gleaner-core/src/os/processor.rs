//! The processors, and hints to them.

use crate::units::Addr;

/// The CPUs that this process may use, given its affinity mask and its container's quota.
pub fn usable_cpus() -> usize {
    // Counting the CPUs opens files, which a sandbox may forbid. We start no thread in a sandbox anyway.
    if super::is_newly_sandboxed() {
        return 1;
    }
    super::system::cpu_limit(std::thread::available_parallelism().map_or(1, usize::from))
}

/// Starts loading the cache line at `address`, which need not be mapped.
#[inline(always)]
pub fn prefetch(address: Addr) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults and changes nothing that the program can see.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.as_ptr());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults and changes nothing that the program can see.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address.bits(), options(nostack, nomem, preserves_flags));
    }
}

/// Writes a byte back as it is, in one atomic step, so that no other thread's store to it can be lost.
///
/// # Safety
/// The byte must be writable.
pub(crate) unsafe fn rewrite(byte: Addr) {
    // SAFETY: the caller says that the byte is writable, and the instruction is atomic and leaves its value as it is.
    // It is in assembly because the compiler would reduce it to a read.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("lock or byte ptr [{}], 0", in(reg) byte.as_ptr::<u8>(), options(nostack));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!(
            "2: ldxrb {value:w}, [{byte}]", "stxrb {failed:w}, {value:w}, [{byte}]", "cbnz {failed:w}, 2b",
            byte = in(reg) byte.as_ptr::<u8>(), value = out(reg) _, failed = out(reg) _, options(nostack),
        );
    }
}
