//! The instructions for calls, methods and closures.

use gleaner::{Field, Full, Gc, Mutator};

use super::interpreter::{Interpreter, error, undefined};
use super::{Frame, Stop};
use crate::bytecode::{Capture, Symbol, Symbols};
use crate::value::{BoundMethod, Class, Closure, Instance, Object, Upvalue, Value};

/// A call that would begin above this stack slot is a stack overflow.
const MAX_SLOTS: usize = 1 << 20;

impl<'m> Interpreter<'_, 'm> {
    #[inline(always)]
    pub fn call(&mut self, callee: Value<'m>, count: u8) -> Result<(), Stop> {
        let (closure, receiver) = match callee.as_other() {
            Some(Object::Closure(closure)) => (closure, callee),
            Some(Object::BoundMethod(bound)) => (bound.method, bound.receiver),
            Some(Object::Class(class)) => {
                let instance = Object::Instance(Instance::new(self.m, class)?).into();
                match class.methods.get(self.m, Symbols::INIT) {
                    Some(initializer) => (initializer, instance),
                    None => return self.return_at_once(count, instance),
                }
            }
            Some(Object::Clock) => {
                return self.return_at_once(count, self.host.started.elapsed().as_secs_f64().into());
            }
            _ => return Err(error("Can only call functions and classes.")),
        };
        self.enter(closure, receiver, count, self.top)
    }

    #[inline(always)]
    pub fn invoke(&mut self, name: Symbol, count: u8) -> Result<(), Stop> {
        let instance = self.instance(count.into(), "Only instances have methods.")?;
        match instance.field(self.m, name).and_then(Field::get) {
            Some(callee) => self.call(callee, count),
            None => self.enter(self.method(instance.class, name)?, self.peek(count.into()), count, self.top),
        }
    }

    /// The superclass is above the arguments.
    #[inline(always)]
    pub fn invoke_super(&mut self, name: Symbol, count: u8) -> Result<(), Stop> {
        self.enter(self.method(self.class(0), name)?, self.peek(usize::from(count) + 1), count, self.top - 1)
    }

    /// Begins a call whose `count` arguments end at `top`.
    #[inline(always)]
    fn enter(
        &mut self,
        closure: Gc<'m, Closure<'m>>,
        receiver: Value<'m>,
        count: u8,
        top: usize,
    ) -> Result<(), Stop> {
        check_arity(closure.function.arity, count)?;
        let (code, base) = (Gc::get(closure.function.code), top - usize::from(count) - 1);
        if base > MAX_SLOTS {
            return Err(error("Stack overflow."));
        }
        // No instruction pushes more than one value, and no loop leaves any behind.
        if top + code.len() > self.stack.len() {
            return Err(Stop::StackFull(top + code.len()));
        }
        self.stack[base] = receiver;
        self.callers.push(self.frame);
        (self.frame, self.code, self.top) = (Frame { closure, next: 0, base }, code, top);
        self.poll()
    }

    #[inline(always)]
    pub fn leave(&mut self) -> Result<(), Stop> {
        let result = self.pop();
        self.pop_locals(self.frame.base);
        self.push(result);
        self.frame = self.callers.pop().ok_or(Stop::Finished)?;
        self.code = Gc::get(self.frame.closure.function.code);
        Ok(())
    }

    /// Ends a call that takes no arguments and needs no frame.
    #[inline(always)]
    fn return_at_once(&mut self, count: u8, result: Value<'m>) -> Result<(), Stop> {
        check_arity(0, count)?;
        self.replace(1, result);
        self.poll()
    }

    /// Replaces `operands` values with a method that is bound to the first of them.
    #[inline(always)]
    pub fn bind(&mut self, class: Gc<'m, Class<'m>>, name: Symbol, operands: usize) -> Result<(), Stop> {
        let bound = BoundMethod { receiver: self.peek(operands - 1), method: self.method(class, name)? };
        self.replace(operands, Object::BoundMethod(self.m.try_alloc(bound)?));
        self.poll()
    }

    #[inline(always)]
    fn method(&self, class: Gc<'m, Class<'m>>, name: Symbol) -> Result<Gc<'m, Closure<'m>>, Stop> {
        let host = &*self.host;
        class.methods.get(self.m, name).ok_or_else(|| undefined(host, "property", name))
    }

    #[inline(always)]
    pub fn instance(&self, depth: usize, otherwise: &str) -> Result<&'m Instance<'m>, Stop> {
        match self.peek(depth).as_other() {
            Some(Object::Instance(instance)) => Ok(Gc::get(instance)),
            _ => Err(error(otherwise)),
        }
    }

    #[inline(always)]
    pub fn class(&self, depth: usize) -> Gc<'m, Class<'m>> {
        match self.peek(depth).as_other() {
            Some(Object::Class(class)) => class,
            _ => unreachable!("the compiler puts a class here"),
        }
    }

    #[inline(always)]
    pub fn make_closure(&mut self, function: Value<'m>) -> Result<(), Stop> {
        let closure = close_over(self.m, self.open, self.frame, function)?;
        self.push(Object::Closure(closure));
        self.poll()
    }

    /// Pops the slots from `first` up. Those that closures have captured move to the heap.
    #[inline(always)]
    pub fn pop_locals(&mut self, first: usize) {
        close_upvalues(self.m, self.open, self.stack, first);
        self.top = first;
    }
}

#[inline(always)]
fn check_arity(arity: u8, count: u8) -> Result<(), Stop> {
    #[cold]
    fn mismatch(arity: u8, count: u8) -> Stop {
        Stop::Error(format!("Expected {arity} arguments but got {count}."))
    }
    if arity == count { Ok(()) } else { Err(mismatch(arity, count)) }
}

#[inline(never)]
fn close_over<'m>(
    m: &'m Mutator,
    open: &mut Vec<Gc<'m, Upvalue<'m>>>,
    maker: Frame<'m>,
    function: Value<'m>,
) -> Result<Gc<'m, Closure<'m>>, Full> {
    let Some(Object::Function(function)) = function.as_other() else { unreachable!() };
    let upvalues = m.try_alloc_slice(function.captures.len(), |index| match function.captures[index] {
        Capture::Upvalue(index) => Ok(maker.closure.upvalues[index as usize]),
        Capture::Local(local) => {
            let slot = Some(maker.base as u32 + local);
            open.binary_search_by_key(&slot, |upvalue| upvalue.slot.get()).map(|at| open[at]).or_else(|at| {
                let upvalue = Upvalue { slot: Field::new(slot), closed: Field::new(Object::Nil.into()) };
                let upvalue = m.try_alloc(upvalue)?;
                open.insert(at, upvalue);
                Ok(upvalue)
            })
        }
    })?;
    m.try_alloc(Closure { function, upvalues })
}

#[inline(always)]
pub(super) fn close_upvalues<'m>(
    m: &'m Mutator,
    open: &mut Vec<Gc<'m, Upvalue<'m>>>,
    stack: &[Value<'m>],
    first: usize,
) {
    while let Some(upvalue) = open.pop_if(|upvalue| upvalue.slot.get() >= Some(first as u32)) {
        let slot = upvalue.slot.get().expect("an open upvalue has a slot");
        upvalue.closed.set(m, stack[slot as usize]);
        upvalue.slot.set(m, None);
    }
}
