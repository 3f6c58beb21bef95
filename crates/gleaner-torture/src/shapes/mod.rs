//! Shapes: small programs that build up what real runtimes do, such as tables, weak maps, roots and pins.
//!
//! Each takes a size, does work in proportion to it, and checks its own result. `gleaner bench --shapes`
//! times them at two sizes, and `gleaner torture` runs them small under random options.

mod low_level;
mod meter;
mod safe;

use gleaner::observe::Statistics;
use gleaner::{Bytes, HeapError, Options, OutOfMemory};
use meter::Meter;
pub use meter::Reading;

/// A program and the size at which it is measured.
#[derive(Debug)]
pub struct Shape {
    /// Its name on the command line.
    pub name: &'static str,
    /// What it does, where N is its size.
    pub about: &'static str,
    /// The larger of its two sizes.
    pub size: usize,
    /// The heap limit at that size, if a limit is part of the shape.
    limit: Option<Bytes>,
    program: Program,
}

#[derive(Clone, Copy, Debug)]
enum Program {
    Safe(fn(&mut gleaner::Mutator, &mut Meter, usize) -> Result<(), OutOfMemory>),
    LowLevel(fn(&mut low_level::Attached, &mut Meter, usize) -> Result<(), OutOfMemory>),
}

impl Shape {
    /// Every shape.
    pub fn all() -> impl Iterator<Item = &'static Self> {
        safe::SHAPES.iter().chain(low_level::SHAPES)
    }

    /// The heap limit that goes with `size`, if a limit is part of the shape.
    pub fn limit(&self, size: usize) -> Option<Bytes> {
        self.limit.map(|limit| limit.scale(size as f64 / self.size as f64).max(Bytes::mib(2)))
    }

    /// Runs the program at `size`. A shape that measures the cost of keeping unchanged data allocates `garbage` bytes
    /// of short-lived objects meanwhile.
    ///
    /// # Errors
    /// If the heap cannot be made.
    ///
    /// # Panics
    /// If the program's result is wrong.
    pub fn run(&self, size: usize, garbage: Bytes, options: Options) -> Result<Reading, HeapError> {
        self.run_counting(size, garbage, options).map(|(reading, _)| reading)
    }

    pub(crate) fn run_counting(
        &self,
        size: usize,
        garbage: Bytes,
        options: Options,
    ) -> Result<(Reading, Statistics), HeapError> {
        match self.program {
            Program::Safe(program) => {
                let heap = gleaner::Heap::new(options)?;
                let mut meter = Meter::new(garbage);
                let outcome = heap.attach(|m| program(m, &mut meter, size)).expect("it attaches once");
                Ok((meter.read(outcome, &heap.statistics(), heap.limit()), heap.statistics()))
            }
            Program::LowLevel(program) => {
                let heap = gleaner_precise::Heap::new(low_level::Plain::default(), options)?;
                let mut meter = Meter::new(garbage);
                let outcome = program(&mut low_level::Attached::attach(&heap), &mut meter, size);
                Ok((meter.read(outcome, &heap.statistics(), heap.limit()), heap.statistics()))
            }
        }
    }

    const fn within_mib(mut self, limit: usize) -> Self {
        self.limit = Some(Bytes::mib(limit));
        self
    }
}
