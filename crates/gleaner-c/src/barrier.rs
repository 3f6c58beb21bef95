//! Stores and loads that the collector must hear of. C passes words of either width in 64 bits.

use std::ffi::c_void;

use crate::error::{Result, Status, or_abort};
use crate::thread::{Thread, object_in, with_mutator};

pub(crate) trait Width: Copy {
    fn narrow(word: u64) -> Result<Self>;
    fn widen(self) -> u64;
}

impl Width for u64 {
    #[inline(always)]
    fn narrow(word: u64) -> Result<Self> {
        Ok(word)
    }

    #[inline(always)]
    fn widen(self) -> u64 {
        self
    }
}

impl Width for u32 {
    #[inline(always)]
    fn narrow(word: u64) -> Result<Self> {
        word.try_into().map_err(|_| {
            Status::BadArgument.because(format_args!("{word:#x} does not fit a compressed slot: compress it"))
        })
    }

    #[inline(always)]
    fn widen(self) -> u64 {
        self.into()
    }
}

/// # Safety
/// As for `Mutator::store`.
#[inline(always)]
unsafe fn store<W: Width>(thread: Option<&Thread>, slot: *mut W, value: W) -> Result<()> {
    with_mutator!(thread, |mutator| {
        let (word, width) = (Width::narrow(value.widen())?, size_of::<W>());
        if size_of_val(&word) != width {
            let other = if width == 8 { "gleaner_store32" } else { "gleaner_store" };
            return Err(Status::BadArgument.because(format_args!("this heap's slots need {other}")));
        }
        // SAFETY: the caller's promise, and the slot has the heap's width.
        unsafe { mutator.store(slot.cast(), word) };
    });
    Ok(())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gleaner_store_slow(thread: Option<&Thread>, slot: *mut u64, value: u64) {
    // SAFETY: the header's contract.
    or_abort("gleaner_store", || unsafe { store(thread, slot, value) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gleaner_store32_slow(thread: Option<&Thread>, slot: *mut u32, value: u32) {
    // SAFETY: the header's contract.
    or_abort("gleaner_store32", || unsafe { store(thread, slot, value) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gleaner_swap(thread: Option<&Thread>, slot: *mut c_void, value: u64) -> u64 {
    or_abort("gleaner_swap", || {
        with_mutator!(thread, |mutator| {
            // SAFETY: the header's contract.
            Ok(unsafe { mutator.swap(slot.cast(), Width::narrow(value)?) }.widen())
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gleaner_compare_exchange(
    thread: Option<&Thread>,
    slot: *mut c_void,
    expected: u64,
    value: u64,
) -> u64 {
    or_abort("gleaner_compare_exchange", || {
        with_mutator!(thread, |mutator| {
            let (expected, value) = (Width::narrow(expected)?, Width::narrow(value)?);
            // SAFETY: the header's contract.
            let (Ok(held) | Err(held)) = unsafe { mutator.compare_exchange(slot.cast(), expected, value) };
            Ok(held.widen())
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gleaner_load_weak(thread: Option<&Thread>, slot: *mut c_void) -> u64 {
    or_abort("gleaner_load_weak", || {
        with_mutator!(thread, |mutator| {
            // SAFETY: the header's contract.
            Ok(unsafe { mutator.load_weak(slot.cast()) }.widen())
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gleaner_log_object(thread: Option<&Thread>, object: *const c_void) {
    or_abort("gleaner_log_object", || {
        with_mutator!(thread, |mutator| {
            // SAFETY: the header's contract.
            unsafe { mutator.log_object(object_in(mutator, object)?) };
            Ok(())
        })
    })
}
