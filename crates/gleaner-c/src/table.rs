//! Weak tables.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use gleaner_precise::{Mutator, Runtime, WeakTable};

use crate::barrier::Width;
use crate::error::{Result, Status, or_abort, required, status};
use crate::runtime::attachment::{Attachment, object_in, with_mutator};
use crate::types::Type;

/// # Safety
/// `holder` must not be stale, its first slot must be used only as a table, and no other thread may use that table
/// while the result lives.
unsafe fn table_in<R: Runtime>(mutator: &Mutator<R>, holder: *const c_void) -> Result<WeakTable<'_, R>> {
    let holder = object_in(mutator, holder)?;
    // SAFETY: `holder` is a current object of this heap. `check_table` shows that its first slot is traced, and the
    // caller keeps that slot for the table and other threads away from it.
    unsafe {
        Type::of(holder).check_table()?;
        Ok(WeakTable::of(mutator, holder))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gleaner_table_find(
    thread: Option<&Attachment>,
    table: *const c_void,
    hash: u64,
    matches: Option<unsafe extern "C" fn(*mut c_void, u64) -> bool>,
    data: *mut c_void,
) -> u64 {
    or_abort("gleaner_table_find", || {
        let matches = required(matches, "matches")?;
        with_mutator!(thread, |mutator| {
            // SAFETY: the program passes a current table that no other thread is using, and `matches` does not use
            // the heap.
            let found = unsafe { table_in(mutator, table)?.find(hash, |key| matches(data, key.widen())) };
            Ok(found.map_or(0, Width::widen))
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gleaner_table_get(
    thread: Option<&Attachment>,
    table: *const c_void,
    hash: u64,
    key: u64,
    value: Option<&mut MaybeUninit<u64>>,
) -> bool {
    let found = or_abort("gleaner_table_get", || {
        with_mutator!(thread, |mutator| {
            // SAFETY: the program passes a current table, which no other thread uses during this lookup.
            Ok(unsafe { table_in(mutator, table) }?.get(hash, Width::narrow(key)?).map(Width::widen))
        })
    });
    if let (Some(value), Some(found)) = (value, found) {
        value.write(found);
    }
    found.is_some()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gleaner_table_insert(
    thread: Option<&Attachment>,
    table: *const c_void,
    hash: u64,
    key: u64,
    value: u64,
) -> Status {
    status(|| {
        with_mutator!(thread, |mutator| {
            let (key, value) = (Width::narrow(key)?, Width::narrow(value)?);
            let no_key =
                || Status::BadArgument.because(format_args!("the key {key:#x} is no object of this heap"));
            let held = [
                Some(object_in(mutator, table)?),
                Some(mutator.referent(key).ok_or_else(no_key)?),
                mutator.referent(value),
            ];
            // SAFETY: the program passes a current table, key and value, and no other thread uses the table. All
            // three are pinned before `retry` can collect, so their addresses stay valid.
            unsafe {
                let outcome = table_in(mutator, table)?.insert(hash, key, value);
                if outcome.is_ok() || required(thread, "thread")?.has_explicit_safepoints.get() {
                    return Ok(outcome?);
                }
                let _pins = held.map(|object| object.map(|object| mutator.pin(object)));
                let holder = object_in(mutator, table)?;
                Ok(mutator.retry(|mutator| WeakTable::of(mutator, holder).insert(hash, key, value))?)
            }
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gleaner_table_remove(
    thread: Option<&Attachment>,
    table: *const c_void,
    hash: u64,
    key: u64,
) -> bool {
    or_abort("gleaner_table_remove", || {
        with_mutator!(thread, |mutator| {
            // SAFETY: the program passes a current table, which no other thread uses during this removal.
            Ok(unsafe { table_in(mutator, table) }?.remove(hash, Width::narrow(key)?).is_some())
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gleaner_table_each(
    thread: Option<&Attachment>,
    table: *const c_void,
    visit: Option<unsafe extern "C" fn(*mut c_void, u64, u64)>,
    data: *mut c_void,
) {
    or_abort("gleaner_table_each", || {
        let visit = required(visit, "visit")?;
        with_mutator!(thread, |mutator| {
            // SAFETY: the program passes a current table that no other thread is using, and `visit` does not use the
            // heap.
            unsafe {
                table_in(mutator, table)?
                    .entries()
                    .for_each(|(key, value)| visit(data, key.widen(), value.widen()))
            };
            Ok(())
        })
    })
}
