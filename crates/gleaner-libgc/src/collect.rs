//! Asking for collections, holding them off, and the incremental mode that there is not.

use std::ffi::c_int;
use std::hint::black_box;

use gleaner_conservative::{Guard, Host, lock};
use gleaner_core::memory::{Addr, Bytes};
use gleaner_core::os;
use gleaner_core::sync::Ordering::Relaxed;

use crate::checks::{check_displacement, check_visible};
use crate::host::Program;
use crate::settings::{
    GC_dont_gc, INCREMENTAL_IS_FORBIDDEN, INCREMENTAL_IS_WANTED, SHRINK_ON_REQUEST, is_on,
};
use crate::start::{is_started, joined_heap, started_heap};

/// A function of the program, with its argument.
pub(crate) type Work = extern "C-unwind" fn(Addr) -> Addr;

#[unsafe(no_mangle)]
extern "C-unwind" fn GC_gcollect() {
    os::wipe_stack();
    joined_heap().collect(&mut || Program.should_abandon(), is_on(&SHRINK_ON_REQUEST));
}

#[unsafe(no_mangle)]
extern "C-unwind" fn GC_gcollect_and_unmap() {
    os::wipe_stack();
    joined_heap().collect(&mut || false, true);
}

#[unsafe(no_mangle)]
extern "C-unwind" fn GC_try_to_collect(stop: extern "C-unwind" fn() -> c_int) -> c_int {
    os::wipe_stack();
    joined_heap().collect(&mut || stop() != 0, is_on(&SHRINK_ON_REQUEST)).into()
}

#[unsafe(no_mangle)]
extern "C" fn GC_expand_hp(size: Bytes) -> c_int {
    started_heap().expand(size).into()
}

#[unsafe(no_mangle)]
extern "C" fn GC_disable() {
    let _lock = lock();
    GC_dont_gc.fetch_add(1, Relaxed);
}

#[unsafe(no_mangle)]
extern "C" fn GC_enable() {
    let _lock = lock();
    GC_dont_gc.fetch_sub(1, Relaxed);
}

#[unsafe(no_mangle)]
extern "C" fn GC_is_disabled() -> c_int {
    is_on(&GC_dont_gc).into()
}

#[unsafe(no_mangle)]
extern "C-unwind" fn GC_call_with_alloc_lock(work: Work, argument: Addr) -> Addr {
    let _lock = lock();
    work(argument)
}

#[unsafe(no_mangle)]
extern "C" fn GC_alloc_lock() {
    std::mem::forget(lock());
}

#[unsafe(no_mangle)]
unsafe extern "C" fn GC_alloc_unlock() {
    // SAFETY: by the header, this pairs with `GC_alloc_lock`.
    drop(unsafe { Guard::recover() });
}

#[unsafe(no_mangle)]
extern "C" fn GC_clear_stack(result: Addr) -> Addr {
    os::wipe_stack();
    result
}

#[unsafe(no_mangle)]
extern "C" fn GC_noop1(word: usize) {
    black_box(word);
}

// The header allows incremental mode to be unavailable. Each collection is then a single step.

#[unsafe(no_mangle)]
extern "C" fn GC_enable_incremental() {
    INCREMENTAL_IS_WANTED.store(1, Relaxed);
    started_heap();
}

#[unsafe(no_mangle)]
extern "C" fn GC_is_incremental_mode() -> c_int {
    0
}

#[unsafe(no_mangle)]
extern "C" fn GC_incremental_protection_needs() -> c_int {
    0
}

/// A program that has asked for incremental mode relies on this to bring a collection about.
#[unsafe(no_mangle)]
extern "C-unwind" fn GC_start_incremental_collection() {
    if is_on(&INCREMENTAL_IS_WANTED) && !is_on(&INCREMENTAL_IS_FORBIDDEN) {
        os::wipe_stack();
        joined_heap().collect_now();
    }
}

#[unsafe(no_mangle)]
extern "C-unwind" fn GC_collect_a_little() -> c_int {
    if is_started() {
        os::on_clean_stack(|| started_heap().collect_if_due());
    }
    0
}

macro_rules! write_barriers {
    ($($name:ident),*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name(_object: Addr) {}
    )*};
}

write_barriers!(
    GC_change_stubborn,
    GC_end_stubborn_change,
    GC_debug_change_stubborn,
    GC_debug_end_stubborn_change
);

#[unsafe(no_mangle)]
unsafe extern "C" fn GC_ptr_store_and_dirty(place: *mut Addr, value: Addr) {
    // SAFETY: by the header, `place` is a pointer in an object.
    unsafe { place.write(value) }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn GC_debug_ptr_store_and_dirty(place: Addr, value: Addr) {
    // SAFETY: by the header, `place` is in an object. A check that fails may let a misaligned one through.
    unsafe { check_visible(place).as_ptr::<Addr>().write_unaligned(check_displacement(value)) }
}
