//! Where the calling thread's stack is.

use std::ptr;

use super::is_mapped;
use super::posix::own_attributes;
use crate::os::stack_pointer;
use crate::units::{Addr, Bytes, Span};

/// The stack that the calling thread was born with. The first thread's can grow, so it starts at null.
pub fn own_stack() -> Option<Span> {
    // SAFETY: `getauxval` has no preconditions.
    let random_bytes = unsafe { libc::getauxval(libc::AT_RANDOM) };
    // The kernel puts these bytes above `argv` and the first `environ`, where programs store pointers too.
    let first_end = Addr::exposed(random_bytes as usize & !7);
    let here = stack_pointer();
    // The C library would parse `/proc`, or probe every page, to answer for the first thread.
    if here < first_end && is_mapped(Span { start: here, end: first_end }) {
        return Some(Span { start: Addr::NULL, end: first_end });
    }
    own_attributes(|attributes| {
        let (mut start, mut size) = (ptr::null_mut(), 0);
        // SAFETY: the attributes are initialised, and the other two are valid places for the results.
        unsafe { libc::pthread_attr_getstack(attributes, &mut start, &mut size) };
        Span::new(Addr::new(start), Bytes::new(size))
    })
}

/// Whether the stack pointer `top` is in `stack`, which came from [`own_stack`].
pub fn is_on_stack(top: Addr, stack: Span) -> bool {
    let in_use = Span { start: top, end: stack.end };
    // The first thread's stack has no fixed start, so a far-off one is told by the gap in between.
    stack.start <= top && top <= stack.end && (in_use.size() <= Bytes::mib(8) || is_mapped(in_use))
}
