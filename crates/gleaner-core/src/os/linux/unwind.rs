//! The calling thread's native stack, from the unwinder that serves exceptions and panics.
//!
//! It reads the tables in `.eh_frame`, so it needs no frame pointers. It stops at code that has no table, such
//! as most generated code, but first reads the code there to see if it returns from a signal. A coroutine's
//! stack may end in a return address that cannot be read, so on such a stack only the first caller is taken.

use std::ffi::{c_int, c_void};

use super::code::is_in_our_library;
use crate::units::{Addr, Span};

type Step = unsafe extern "C" fn(context: *mut c_void, walk: *mut c_void) -> c_int;

const GO_ON: c_int = 0;
const STOP: c_int = 4;

// The standard library links the unwinder.
unsafe extern "C" {
    fn _Unwind_Backtrace(step: Step, walk: *mut c_void) -> c_int;
    fn _Unwind_GetIPInfo(context: *mut c_void, is_interrupted: *mut c_int) -> usize;
    fn _Unwind_GetCFA(context: *mut c_void) -> usize;
}

struct Walk<'a> {
    /// The stack pointer of the last frame to pass over, until it has been passed.
    own: Option<Addr>,
    is_on_own_stack: bool,
    visit: &'a mut dyn FnMut(usize) -> bool,
}

/// Gives `visit` an address inside each call that leads to the function whose stack pointer is `own`, the
/// innermost first, for as long as it returns true. `stack` is the one that the thread was born with.
#[inline(always)]
pub(crate) fn for_each_caller(own: Addr, stack: Span, visit: &mut dyn FnMut(usize) -> bool) {
    unsafe extern "C" fn step(context: *mut c_void, walk: *mut c_void) -> c_int {
        let mut is_interrupted = 0;
        // SAFETY: the unwinder passes a frame's context, and our own argument.
        let (walk, stack_pointer, address) = unsafe {
            (
                &mut *walk.cast::<Walk<'_>>(),
                _Unwind_GetCFA(context),
                _Unwind_GetIPInfo(context, &mut is_interrupted),
            )
        };
        walk.own = walk.own.filter(|own| stack_pointer <= own.bits());
        if walk.own.is_some() {
            return GO_ON;
        }
        // A return address may belong to the line after the call.
        let goes_on = address != 0 && (walk.visit)(address - usize::from(is_interrupted == 0));
        if goes_on && (walk.is_on_own_stack || is_in_our_library(address)) { GO_ON } else { STOP }
    }
    let mut walk = Walk { own: Some(own), is_on_own_stack: super::is_on_stack(own, stack), visit };
    // SAFETY: `step` expects this argument, which outlives the call.
    unsafe { _Unwind_Backtrace(step, (&raw mut walk).cast()) };
}
