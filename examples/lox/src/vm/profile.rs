//! Lox's calls as a heap profile shows them.
//!
//! A sample asks for a safepoint, and the interpreter polls after each instruction that allocates. So when it
//! stops, its frames still point at the line that allocated.

use gleaner::observe::CallStack;

use super::{Frame, State};
use crate::value::Function;

impl State<'_> {
    pub(super) fn walk_calls(&self, file: &str, stack: &mut CallStack) {
        // Skip a frame that has run no instruction. It is an initializer's, and its caller allocated the instance.
        for Frame { closure, next, .. } in self.frames.iter().rev().filter(|frame| frame.next > 0) {
            let Function { name, lines, .. } = &*closure.function;
            if !stack.push(if name.is_empty() { "script" } else { name }, file, lines[next - 1]) {
                break;
            }
        }
    }
}
