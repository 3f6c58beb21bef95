//! A tree-walking Lisp on Gleaner's safe API: a small Scheme with tail calls, weak tables and finalization.
//!
//! It has two kinds of function. Those that may collect take `&mut Mutator`, and pass values in handles:
//! they are all in `eval`. The others take `&Mutator` and use plain values, which cannot move meanwhile.

#![forbid(unsafe_code)]

mod error;
mod eval;
mod primitives;
mod reader;
mod state;
mod value;

use gleaner::{FinalizationQueue, InternTable, Mutator};

pub use error::Error;
use error::{Result, with_room};
use reader::Reader;
pub use state::Lisp;
use value::{Scope, Value};

/// The native stack that a thread needs to reach the limit on recursion, even in a debug build.
pub const STACK_BYTES: usize = 64 << 20;

impl Lisp {
    /// An interpreter that knows the primitives and the prelude.
    pub fn new(m: &mut Mutator) -> Result<Self> {
        let mut lisp = with_room(m, |m| {
            let (symbols, globals) = (InternTable::new(), Scope::new(m, None)?);
            for (index, (name, _)) in (0..).zip(primitives::ALL) {
                globals.define(m, symbols.intern(m, name)?, Value::Primitive(index))?;
            }
            let guarded = FinalizationQueue::new(m);
            Ok(Self { symbols: m.root(symbols), globals: m.root(globals), guarded, depth: 0 })
        })?;
        lisp.run(m, include_str!("prelude.lisp"), |_| Ok(()))?;
        Ok(lisp)
    }

    /// Reads all of `source`, then evaluates each form and passes any result to `show`, as text.
    pub fn run(
        &mut self,
        m: &mut Mutator,
        source: &str,
        mut show: impl FnMut(&dyn std::fmt::Display) -> std::io::Result<()>,
    ) -> Result<()> {
        let forms = with_room(m, |m| Ok(m.handle(Reader::new(source).read_all(m, self.symbols.get(m))?)))?;
        let globals = m.handle(*self.globals.get(m));
        while let Some(form) = eval::next(m, &forms)? {
            match self.eval(m, form, &globals)?.get(m) {
                Value::Void => {}
                result => show(&result)?,
            }
        }
        Ok(())
    }
}

/// The code in the guides runs with this crate's tests.
#[cfg(doctest)]
mod guides {
    #[doc = include_str!("../../../README.md")]
    mod readme {}
    #[doc = include_str!("../../../docs/guide-rust.md")]
    mod rust {}
    #[doc = include_str!("../../../docs/from-gc-arena-or-rc.md")]
    mod from_gc_arena_or_rc {}
}

/// So does the code that the guides of an earlier version showed.
#[cfg(doctest)]
mod earlier_guides {
    #[doc = include_str!("../../../compatibility/25fa843/front-page.md")]
    mod readme {}
    #[doc = include_str!("../../../compatibility/25fa843/guide-rust.md")]
    mod rust {}
    #[doc = include_str!("../../../compatibility/25fa843/from-gc-arena-or-rc.md")]
    mod from_gc_arena_or_rc {}
}
