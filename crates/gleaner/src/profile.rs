//! Heap profiles: writing one, and naming a script's functions in it.

use std::io;
use std::path::Path;

use crate::Mutator;
use crate::observe::CallStack;

impl<K> Mutator<K> {
    /// Writes the heap profile so far, for `gleaner report` or pprof. Objects count as alive as of the last
    /// collection that examined them, so [`collect`](Self::collect) first for exact figures.
    ///
    /// # Errors
    /// If the file cannot be written, or the heap has neither the option [`profile`](crate::Options::profile)
    /// nor [`sample_every`](crate::Options::sample_every).
    pub fn write_profile(&mut self, file: impl AsRef<Path>) -> io::Result<()> {
        self.raw.write_profile(file)
    }

    /// Sets whether this thread's allocation samples get their stack from [`give_stack`](Self::give_stack), instead of
    /// from the native stack. Each sample then makes [`should_yield`](Self::should_yield) true, so an interpreter that
    /// polls after allocating stops at the instruction that allocated.
    pub fn defer_stacks(&self, on: bool) {
        self.raw.defer_stacks(on);
    }

    /// If samples are waiting for a stack, calls `walk` to add the script's frames. Call it just before each safepoint:
    /// a sample that is still waiting at a safepoint gets an empty stack.
    ///
    /// ```
    /// # gleaner::Heap::new(gleaner::Options::new().sample_every(1))?.attach(|m| {
    /// m.defer_stacks(true);
    /// m.alloc_str("a string of the script's").unwrap();
    /// assert!(m.should_yield());
    /// m.give_stack(|stack| {
    ///     stack.push("greet", "hello.lox", 2);
    ///     stack.push("main", "hello.lox", 7);
    /// });
    /// m.safepoint().unwrap();
    /// # })?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn give_stack(&self, walk: impl FnOnce(&mut CallStack)) {
        self.raw.give_stack(walk);
    }
}
