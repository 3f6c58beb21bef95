//! Heap profiles.

use std::ffi::c_char;
use std::ptr::NonNull;

use gleaner_core::observe::c::{CStackWalker, push_c_frame};
use gleaner_precise::observe::CallStack;

use crate::error::{Status, or_abort, required, status};
use crate::observe::path_argument;
use crate::thread::{Thread, with_mutator};

#[unsafe(no_mangle)]
unsafe extern "C" fn gleaner_write_profile(thread: Option<&Thread>, path: Option<NonNull<c_char>>) -> Status {
    status(|| {
        // SAFETY: the header asks for a string.
        let path = unsafe { path_argument(path) }?;
        with_mutator!(thread, |mutator| mutator.write_profile(path)).map_err(|error| {
            let status = if error.raw_os_error().is_none() && error.kind() == std::io::ErrorKind::Unsupported
            {
                Status::BadOption
            } else {
                Status::SystemError
            };
            status.because(format_args!("cannot write {path:?}: {error}"))
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn gleaner_set_stack_walker(thread: Option<&Thread>, walker: CStackWalker) -> Status {
    status(|| {
        with_mutator!(thread, |mutator| mutator.roots_mut().stack_walker = walker);
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gleaner_add_script_frame(
    stack: Option<&mut CallStack>,
    function: *const c_char,
    file: *const c_char,
    line: u32,
) -> bool {
    let stack = or_abort("gleaner_add_script_frame", || required(stack, "stack"));
    // SAFETY: the header asks for strings or nulls.
    unsafe { push_c_frame(stack, function, file, line) }
}
