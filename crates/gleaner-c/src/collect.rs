//! Asking for collections.

use std::ffi::{c_uint, c_void};
use std::mem::MaybeUninit;
use std::time::Duration;

use gleaner_precise::Request;

use crate::error::{Status, required, status};
use crate::thread::{Thread, with_mutator};

#[unsafe(no_mangle)]
extern "C" fn gleaner_collect(thread: Option<&Thread>, request: c_uint) -> Status {
    status(|| {
        with_mutator!(thread, |mutator| match request {
            0 => mutator.collect(Request::Young),
            1 => mutator.collect(Request::Concurrent),
            2 => mutator.collect(Request::Full),
            _ => return Err(Status::BadArgument.because(format_args!("{request} is no gleaner_request"))),
        });
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gleaner_collect_unless(
    thread: Option<&Thread>,
    abandon: Option<unsafe extern "C" fn(*mut c_void) -> bool>,
    data: *mut c_void,
    finished: *mut MaybeUninit<bool>,
) -> Status {
    status(|| {
        let abandon = required(abandon, "abandon")?;
        // SAFETY: the header's contract.
        let abandon = || unsafe { abandon(data) };
        let has_finished = with_mutator!(thread, |mutator| mutator.collect_unless(abandon));
        // SAFETY: the header's contract.
        unsafe { finished.as_mut() }.map(|finished| finished.write(has_finished));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn gleaner_release_memory(thread: Option<&Thread>) -> Status {
    status(|| {
        with_mutator!(thread, |mutator| mutator.release_memory());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn gleaner_idle(thread: Option<&Thread>, nanoseconds: u64) -> Status {
    status(|| {
        with_mutator!(thread, |mutator| mutator.idle(Duration::from_nanos(nanoseconds)));
        Ok(())
    })
}
