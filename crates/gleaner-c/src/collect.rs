//! Asking for collections.

use std::ffi::{c_uint, c_void};
use std::mem::MaybeUninit;
use std::time::Duration;

use gleaner_precise::Request;

use crate::error::{Status, required, status};
use crate::runtime::attachment::{Attachment, with_mutator};

#[unsafe(no_mangle)]
extern "C" fn gleaner_collect(thread: Option<&Attachment>, request: c_uint) -> Status {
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
    thread: Option<&Attachment>,
    abandon: Option<unsafe extern "C" fn(*mut c_void) -> bool>,
    data: *mut c_void,
    finished: *mut MaybeUninit<bool>,
) -> Status {
    status(|| {
        let abandon = required(abandon, "abandon")?;
        // SAFETY: the program gave `data` as the argument for `abandon`, which by the header's rule 4 returns
        // normally.
        let abandon = || unsafe { abandon(data) };
        let has_finished = with_mutator!(thread, |mutator| mutator.collect_unless(abandon));
        // SAFETY: the program passes null or a `bool` that may be written.
        if let Some(finished) = unsafe { finished.as_mut() } {
            finished.write(has_finished);
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn gleaner_release_memory(thread: Option<&Attachment>) -> Status {
    status(|| {
        with_mutator!(thread, |mutator| mutator.release_memory());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn gleaner_idle(thread: Option<&Attachment>, nanoseconds: u64) -> Status {
    status(|| {
        with_mutator!(thread, |mutator| mutator.idle(Duration::from_nanos(nanoseconds)));
        Ok(())
    })
}
