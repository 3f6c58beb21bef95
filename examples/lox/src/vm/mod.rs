//! The VM's state, and its dealings with the collector.
//!
//! All the state is in one [`Root`]. An [`Interpreter`] borrows it, and runs with plain references until the collector
//! asks for a safepoint. The interpreter then writes its registers back and returns to [`Vm::run`], which calls the
//! safepoint and starts a new one. The borrow checker proves that no reference is left outside the root.
//!
//! An instruction that finds the heap full returns in the same way, and is run again after a collection. So no
//! instruction has to root its operands, as it would if any allocation could collect.

mod calls;
mod interpreter;
mod profile;

use std::io::{self, BufWriter, IsTerminal, Stdout, Write};
use std::time::Instant;

use gleaner::{Full, Gc, InternTable, Mutator, OutOfMemory, Root, Trace};

use crate::bytecode::{Prototype, Symbols};
use crate::error::Error;
use crate::value::{Closure, Function, Object, Printed, Upvalue, Value};
use interpreter::Interpreter;

/// The calls listed at each end of a long stack trace.
const TRACE_ENDS: usize = 20;

pub struct Vm {
    pub host: Host,
    state: Root<State<'static>>,
}

/// The part of the VM that has no references into the heap.
pub struct Host {
    pub symbols: Symbols,
    /// The name of the script's file, for heap profiles.
    pub file: String,
    output: BufWriter<Stdout>,
    is_terminal: bool,
    started: Instant,
}

#[derive(Default, Trace)]
struct State<'m> {
    /// Longer than the `top` slots in use, so that a push need not grow it.
    stack: Vec<Value<'m>>,
    top: usize,
    frames: Vec<Frame<'m>>,
    /// The upvalues that are still on the stack, in the order of their slots.
    open: Vec<Gc<'m, Upvalue<'m>>>,
    /// Indexed by symbol. Every pause scans a root whole, so a table that scripts could grow at run time
    /// would be a `GcVec` instead.
    globals: Vec<Option<Value<'m>>>,
    strings: InternTable<'m>,
}

#[derive(Clone, Copy, Trace)]
struct Frame<'m> {
    closure: Gc<'m, Closure<'m>>,
    /// The index of the next instruction.
    next: usize,
    /// The stack slot of its first local.
    base: usize,
}

/// Why the interpreter stopped.
enum Stop {
    Finished,
    /// The collector wants a safepoint.
    Yield,
    /// The instruction has had no effect, and can run again once the heap has room.
    HeapFull(Full),
    /// The instruction has had no effect, and can run again once the stack has this many slots.
    StackFull(usize),
    Error(String),
    Output(io::Error),
}

impl From<Full> for Stop {
    fn from(full: Full) -> Self {
        Self::HeapFull(full)
    }
}

impl From<OutOfMemory> for Stop {
    fn from(error: OutOfMemory) -> Self {
        Self::Error(format!("Runtime error: {error}."))
    }
}

impl Vm {
    pub fn new(m: &Mutator) -> Self {
        let mut globals = vec![None; Symbols::CLOCK as usize];
        globals.push(Some(Object::Clock.into()));
        let host = Host {
            symbols: Symbols::new(),
            file: String::new(),
            output: BufWriter::new(io::stdout()),
            is_terminal: io::stdout().is_terminal(),
            started: Instant::now(),
        };
        Self { host, state: m.root(State { globals, ..State::default() }) }
    }

    pub fn run(&mut self, m: &mut Mutator, script: &Prototype) -> Result<(), Error> {
        let loaded = m.retry(|m| self.state.get_mut(m).begin(m, script, self.host.symbols.count()));
        let mut outcome = loaded.map_err(Stop::from);
        m.defer_stacks(true);
        let result = loop {
            m.give_stack(|stack| self.state.get(m).walk_calls(&self.host.file, stack));
            outcome = match outcome {
                Ok(()) => Err(Interpreter::run(m, self.state.get_mut(m), &mut self.host)),
                Err(Stop::Yield) => m.safepoint().map_err(Stop::from),
                Err(Stop::HeapFull(_)) => self.repeat_instruction(m),
                Err(Stop::StackFull(slots)) => {
                    self.state.get_mut(m).stack.resize(slots.next_power_of_two(), Object::Nil.into());
                    Ok(())
                }
                Err(Stop::Finished) => break Ok(()),
                Err(Stop::Error(text)) => break Err(Error::Runtime(text + &self.state.get(m).trace_calls())),
                Err(Stop::Output(error)) => break Err(Error::Output(error)),
            };
        };
        m.defer_stacks(false);
        self.state.get_mut(m).unwind(m);
        result.and(self.host.output.flush().map_err(Error::Output))
    }

    /// Collects until the instruction that found the heap full can run.
    fn repeat_instruction(&mut self, m: &mut Mutator) -> Result<(), Stop> {
        m.retry(|m| match Interpreter::run_one(m, self.state.get_mut(m), &mut self.host) {
            Err(Stop::HeapFull(full)) => Err(full),
            outcome => Ok(outcome),
        })?
    }
}

impl Host {
    fn print(&mut self, value: Value<'_>) -> io::Result<()> {
        writeln!(self.output, "{}", Printed(value))?;
        if self.is_terminal { self.output.flush() } else { Ok(()) }
    }
}

impl<'m> State<'m> {
    fn begin(&mut self, m: &'m Mutator, script: &Prototype, symbols: usize) -> Result<(), Full> {
        let function = Function::load(m, &self.strings, script)?;
        let closure = m.try_alloc(Closure { function, upvalues: m.alloc_slice_copy(&[])? })?;
        self.globals.resize(symbols, None);
        self.top = 1;
        self.stack = vec![Object::Nil.into(); self.top + function.code.len()];
        self.frames.push(Frame { closure, next: 0, base: 0 });
        Ok(())
    }

    /// Drops any calls that an error has left. Closures that escaped from them keep their variables.
    fn unwind(&mut self, m: &'m Mutator) {
        calls::close_upvalues(m, &mut self.open, &self.stack, 0);
        self.frames.clear();
        self.stack.clear();
    }

    fn trace_calls(&self) -> String {
        let mut text = String::new();
        for (depth, Frame { closure, next, .. }) in self.frames.iter().rev().enumerate() {
            let Function { name, lines, .. } = &*closure.function;
            let line = lines[next.saturating_sub(1)];
            if depth < TRACE_ENDS || depth + TRACE_ENDS >= self.frames.len() {
                let place = if name.is_empty() { "script".into() } else { format!("{name}()") };
                text += &format!("\n[line {line}] in {place}");
            } else if depth == TRACE_ENDS {
                text += &format!("\n[{} more calls]", self.frames.len() - 2 * TRACE_ENDS);
            }
        }
        text
    }
}
