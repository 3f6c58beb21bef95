//! The dispatch loop.
//!
//! Invariant: an instruction allocates before it changes the stack, so one that finds the heap full can run again.
//! After allocating it *polls*, which means that it checks whether the collector wants a safepoint. Loops and calls
//! poll too.
//!
//! Every method of [`Interpreter`] is inlined, which lets its fields live in registers.

use gleaner::{Gc, GcMap, InternTable, Mutator};

use super::{Frame, Host, State, Stop};
use crate::bytecode::{Op, Symbol};
use crate::value::{Class, Object, Upvalue, Value, are_equal, is_truthy};

/// A view of the [`State`] that lasts until the next safepoint.
pub(super) struct Interpreter<'a, 'm> {
    pub m: &'m Mutator,
    pub host: &'a mut Host,
    pub stack: &'a mut [Value<'m>],
    pub top: usize,
    pub frame: Frame<'m>,
    pub code: &'m [Op],
    pub callers: &'a mut Vec<Frame<'m>>,
    pub open: &'a mut Vec<Gc<'m, Upvalue<'m>>>,
    globals: &'a mut [Option<Value<'m>>],
    strings: &'a InternTable<'m>,
}

impl<'m> Interpreter<'_, 'm> {
    #[inline(never)]
    pub fn run(m: &'m Mutator, state: &mut State<'m>, host: &mut Host) -> Stop {
        Self::resume::<false>(m, state, host).expect_err("only a stop ends the loop")
    }

    #[cold]
    pub fn run_one(m: &'m Mutator, state: &mut State<'m>, host: &mut Host) -> Result<(), Stop> {
        Self::resume::<true>(m, state, host)
    }

    #[inline(always)]
    fn resume<const ONCE: bool>(m: &'m Mutator, state: &mut State<'m>, host: &mut Host) -> Result<(), Stop> {
        let State { stack, top, frames: callers, open, globals, strings } = state;
        let frame = callers.pop().expect("a script has begun");
        let code = Gc::get(frame.closure.function.code);
        let mut this =
            Interpreter { m, host, stack, top: *top, frame, code, callers, open, globals, strings };
        let outcome = loop {
            match this.step() {
                Ok(()) if !ONCE => {}
                outcome => break outcome,
            }
        };
        if let Err(Stop::HeapFull(_) | Stop::StackFull(_)) = outcome {
            this.frame.next -= 1;
        }
        this.callers.push(this.frame);
        // What was popped must not keep garbage alive.
        this.stack[this.top..].fill(Object::Nil.into());
        *top = this.top;
        outcome
    }

    #[inline(always)]
    fn step(&mut self) -> Result<(), Stop> {
        let (m, op) = (self.m, &self.code[self.frame.next]);
        self.frame.next += 1;
        match *op {
            Op::Constant(index) => self.push(self.constant(index)),
            Op::Nil => self.push(Object::Nil),
            Op::True => self.push(Object::Bool(true)),
            Op::False => self.push(Object::Bool(false)),
            Op::Pop => self.top -= 1,

            Op::GetLocal(slot) => self.push(self.stack[self.frame.base + slot as usize]),
            Op::SetLocal(slot) => self.stack[self.frame.base + slot as usize] = self.peek(0),
            Op::GetUpvalue(index) => {
                let Upvalue { slot, closed } = Gc::get(self.frame.closure.upvalues[index as usize]);
                self.push(slot.get().map_or(closed.get(), |slot| self.stack[slot as usize]));
            }
            Op::SetUpvalue(index) => {
                let Upvalue { slot, closed } = Gc::get(self.frame.closure.upvalues[index as usize]);
                match slot.get() {
                    Some(slot) => self.stack[slot as usize] = self.peek(0),
                    None => closed.set(m, self.peek(0)),
                }
            }
            Op::CloseUpvalue => self.pop_locals(self.top - 1),
            Op::DefineGlobal(name) => self.globals[name as usize] = Some(self.pop()),
            Op::GetGlobal(name) => self.push(self.global(name)?),
            Op::SetGlobal(name) => {
                self.global(name)?;
                self.globals[name as usize] = Some(self.peek(0));
            }

            Op::GetProperty(name) => {
                let instance = self.instance(0, "Only instances have properties.")?;
                match instance.field(m, name).and_then(|field| field.get()) {
                    Some(value) => self.replace(1, value),
                    None => self.bind(instance.class, name, 1)?,
                }
            }
            Op::SetProperty(name) => {
                let (instance, value) = (self.instance(1, "Only instances have fields.")?, self.peek(0));
                let known = instance.field(m, name);
                known.map_or_else(|| instance.add_field(m, name), Ok)?.set(m, Some(value));
                self.replace(2, value);
                if known.is_none() {
                    self.poll()?;
                }
            }
            Op::GetSuper(name) => self.bind(self.class(0), name, 2)?,

            Op::Equal => self.replace(2, Object::Bool(are_equal(self.peek(1), self.peek(0)))),
            Op::Less => self.arithmetic(|a, b| Object::Bool(a < b))?,
            Op::LessEqual => self.arithmetic(|a, b| Object::Bool(a <= b))?,
            Op::Greater => self.arithmetic(|a, b| Object::Bool(a > b))?,
            Op::GreaterEqual => self.arithmetic(|a, b| Object::Bool(a >= b))?,
            Op::Add => match (self.peek(1).as_float(), self.peek(0).as_float()) {
                (Some(a), Some(b)) => self.replace(2, a + b),
                _ => {
                    self.replace(2, concatenate(m, self.strings, self.peek(1), self.peek(0))?);
                    self.poll()?;
                }
            },
            Op::Subtract => self.arithmetic(|a, b| a - b)?,
            Op::Multiply => self.arithmetic(|a, b| a * b)?,
            Op::Divide => self.arithmetic(|a, b| a / b)?,
            Op::Not => self.replace(1, Object::Bool(!is_truthy(self.peek(0)))),
            Op::Negate => {
                let number = self.peek(0).as_float().ok_or_else(|| error("Operand must be a number."))?;
                self.replace(1, -number);
            }
            Op::Print => {
                let value = self.pop();
                self.host.print(value).map_err(Stop::Output)?;
            }

            Op::Jump(target) => self.frame.next = target as usize,
            Op::JumpIfFalse(target) => {
                if !is_truthy(self.pop()) {
                    // Keeps this a branch, which the processor can predict, and not a conditional move.
                    std::hint::cold_path();
                    self.frame.next = target as usize;
                }
            }
            Op::And(target) if !is_truthy(self.peek(0)) => self.frame.next = target as usize,
            Op::Or(target) if is_truthy(self.peek(0)) => self.frame.next = target as usize,
            Op::And(_) | Op::Or(_) => self.top -= 1,
            Op::Loop(target) => {
                self.frame.next = target as usize;
                self.poll()?;
            }

            Op::Call(count) => self.call(self.peek(count.into()), count)?,
            Op::Invoke(name, count) => self.invoke(name, count)?,
            Op::InvokeSuper(name, count) => self.invoke_super(name, count)?,
            Op::Return => self.leave()?,
            Op::Closure(index) => self.make_closure(self.constant(index))?,

            Op::Class(index) => {
                let Some(Object::String(name)) = self.constant(index).as_other() else { unreachable!() };
                let class = m.try_alloc(Class { name, methods: GcMap::new(), layout: GcMap::new() })?;
                self.push(Object::Class(class));
                self.poll()?;
            }
            Op::Inherit => {
                let Some(Object::Class(superclass)) = self.peek(1).as_other() else {
                    return Err(error("Superclass must be a class."));
                };
                for (name, method) in superclass.methods.iter() {
                    self.class(0).methods.insert(m, name, method)?;
                }
                self.top -= 1;
                self.poll()?;
            }
            Op::Method(name) => {
                let Some(Object::Closure(method)) = self.peek(0).as_other() else { unreachable!() };
                self.class(1).methods.insert(m, name, method)?;
                self.top -= 1;
                self.poll()?;
            }
        }
        Ok(())
    }

    #[inline(always)]
    pub fn poll(&self) -> Result<(), Stop> {
        if self.m.should_yield() { Err(Stop::Yield) } else { Ok(()) }
    }

    #[inline(always)]
    pub fn push(&mut self, value: impl Into<Value<'m>>) {
        self.replace(0, value);
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Value<'m> {
        self.top -= 1;
        self.stack[self.top]
    }

    #[inline(always)]
    pub fn peek(&self, depth: usize) -> Value<'m> {
        self.stack[self.top - 1 - depth]
    }

    /// Pops `operands` values and pushes `result`.
    #[inline(always)]
    pub fn replace(&mut self, operands: usize, result: impl Into<Value<'m>>) {
        self.stack[self.top - operands] = result.into();
        self.top = self.top - operands + 1;
    }

    #[inline(always)]
    fn constant(&self, index: u32) -> Value<'m> {
        self.frame.closure.function.constants[index as usize]
    }

    #[inline(always)]
    fn global(&self, name: Symbol) -> Result<Value<'m>, Stop> {
        let host = &*self.host;
        self.globals[name as usize].ok_or_else(|| undefined(host, "variable", name))
    }

    #[inline(always)]
    fn arithmetic<R: Into<Value<'m>>>(&mut self, apply: impl Fn(f64, f64) -> R) -> Result<(), Stop> {
        let (Some(a), Some(b)) = (self.peek(1).as_float(), self.peek(0).as_float()) else {
            return Err(error("Operands must be numbers."));
        };
        self.replace(2, apply(a, b));
        Ok(())
    }
}

#[inline(never)]
fn concatenate<'m>(
    m: &'m Mutator,
    strings: &InternTable<'m>,
    left: Value<'m>,
    right: Value<'m>,
) -> Result<Object<'m>, Stop> {
    let (Some(Object::String(left)), Some(Object::String(right))) = (left.as_other(), right.as_other())
    else {
        return Err(error("Operands must be two numbers or two strings."));
    };
    // If the table already has this text then the copy is garbage, which costs next to nothing.
    let joined = m.alloc_concat(&[&left, &right])?;
    Ok(Object::String(strings.get_or_insert_with(m, &*joined, || Ok(joined))?))
}

#[cold]
pub(super) fn error(message: &str) -> Stop {
    Stop::Error(message.into())
}

#[cold]
pub(super) fn undefined(host: &Host, kind: &str, name: Symbol) -> Stop {
    Stop::Error(format!("Undefined {kind} '{}'.", host.symbols.name(name)))
}
