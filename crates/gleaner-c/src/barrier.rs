//! The barriers' slow paths, atomic updates and weak loads. C passes slots of either width as 64-bit words.

use std::ffi::c_void;

use crate::error::{Result, Status, or_abort};
use crate::runtime::attachment::{Attachment, object_in, with_mutator};

/// The contents of a slot, converted to and from the 64-bit word that C passes.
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
/// `slot` must be in a live object of the thread's heap, and `value` must not be a stale reference.
#[inline(always)]
unsafe fn store<W: Width>(thread: Option<&Attachment>, slot: *mut W, value: W) -> Result<()> {
    with_mutator!(thread, |mutator| {
        let (word, width) = (Width::narrow(value.widen())?, size_of::<W>());
        if size_of_val(&word) != width {
            let other = if width == 8 { "gleaner_store32" } else { "gleaner_store" };
            return Err(Status::BadArgument.because(format_args!("this heap's slots need {other}")));
        }
        // SAFETY: `slot` is in a live object of this heap, `word` is not stale, and the width was just checked.
        unsafe { mutator.store(slot.cast(), word) };
    });
    Ok(())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gleaner_store_slow(thread: Option<&Attachment>, slot: *mut u64, value: u64) {
    // SAFETY: the program passes a slot of an object, and by the header's rule 1 neither argument is stale.
    or_abort("gleaner_store", || unsafe { store(thread, slot, value) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gleaner_store32_slow(thread: Option<&Attachment>, slot: *mut u32, value: u32) {
    // SAFETY: the program passes a compressed slot of an object, and by the header's rule 1 neither argument is
    // stale.
    or_abort("gleaner_store32", || unsafe { store(thread, slot, value) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gleaner_swap(thread: Option<&Attachment>, slot: *mut c_void, value: u64) -> u64 {
    or_abort("gleaner_swap", || {
        with_mutator!(thread, |mutator| {
            // SAFETY: the program passes an object's slot of the heap's width, and by rule 1 `value` is not stale.
            Ok(unsafe { mutator.swap(slot.cast(), Width::narrow(value)?) }.widen())
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gleaner_compare_exchange(
    thread: Option<&Attachment>,
    slot: *mut c_void,
    expected: u64,
    value: u64,
) -> u64 {
    or_abort("gleaner_compare_exchange", || {
        with_mutator!(thread, |mutator| {
            let (expected, value) = (Width::narrow(expected)?, Width::narrow(value)?);
            // SAFETY: the program passes an object's slot of the heap's width, and by rule 1 neither word is stale.
            let (Ok(held) | Err(held)) = unsafe { mutator.compare_exchange(slot.cast(), expected, value) };
            Ok(held.widen())
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gleaner_load_weak(thread: Option<&Attachment>, slot: *mut c_void) -> u64 {
    or_abort("gleaner_load_weak", || {
        with_mutator!(thread, |mutator| {
            // SAFETY: the program passes a weak slot or an ephemeron's value, in an object that by rule 1 is not
            // stale.
            Ok(unsafe { mutator.load_weak(slot.cast()) }.widen())
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gleaner_log_object(thread: Option<&Attachment>, object: *const c_void) {
    or_abort("gleaner_log_object", || {
        with_mutator!(thread, |mutator| {
            // SAFETY: the program passes a `GLEANER_LOGGED` object that is not stale, and `object_in` checks its
            // heap.
            unsafe { mutator.log_object(object_in(mutator, object)?) };
            Ok(())
        })
    })
}
