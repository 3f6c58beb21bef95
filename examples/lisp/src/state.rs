//! The interpreter's state, which evaluation and the primitives share.

use gleaner::{FinalizationQueue, Gc, InternTable, Root};

use crate::value::{Pair, Scope};

/// An interpreter, with its global variables.
pub struct Lisp {
    pub(crate) symbols: Root<InternTable<'static>>,
    pub(crate) globals: Root<Gc<'static, Scope<'static>>>,
    /// The pairs given to `guard!`, once they have died.
    pub(crate) guarded: FinalizationQueue<Pair<'static>>,
    /// How many evaluations are under way on the native stack.
    pub(crate) depth: usize,
}
