//! Scopes, and how a name resolves to a local, an upvalue or a global.

use std::collections::HashMap;

use super::Compiler;
use crate::bytecode::{Capture, Op};

/// The variables of one function.
pub struct Variables<'s> {
    /// Indexed by stack slot.
    locals: Vec<Local<'s>>,
    /// The slot of the innermost local of each name.
    slots: HashMap<&'s str, u32>,
    upvalues: HashMap<&'s str, u32>,
    depth: u32,
}

#[derive(Default)]
struct Local<'s> {
    name: &'s str,
    depth: u32,
    shadows: Option<u32>,
    initializing: bool,
    captured: bool,
}

impl<'s> Variables<'s> {
    /// Slot zero holds the receiver of a method, or else the callee.
    pub fn new(slot_zero: &'s str) -> Self {
        Self {
            locals: vec![Local { name: slot_zero, ..Local::default() }],
            slots: HashMap::from([(slot_zero, 0)]),
            upvalues: HashMap::new(),
            depth: 0,
        }
    }
}

impl<'s> Compiler<'s> {
    pub(super) fn begin_scope(&mut self) {
        self.current().variables.depth += 1;
    }

    pub(super) fn end_scope(&mut self) {
        self.current().variables.depth -= 1;
        loop {
            let Variables { locals, slots, depth, .. } = &mut self.current().variables;
            let Some(local) = locals.pop_if(|local| local.depth > *depth) else { return };
            match local.shadows {
                Some(slot) => slots.insert(local.name, slot),
                None => slots.remove(local.name),
            };
            self.emit(if local.captured { Op::CloseUpvalue } else { Op::Pop });
        }
    }

    /// Gives a local the next stack slot. A global needs no declaration.
    pub(super) fn declare(&mut self, name: &'s str) {
        let Variables { locals, slots, depth, .. } = &mut self.current().variables;
        if *depth == 0 {
            return;
        }
        let shadows = slots.insert(name, locals.len() as u32);
        locals.push(Local { name, depth: *depth, shadows, initializing: true, captured: false });
        if shadows.is_some_and(|slot| locals[slot as usize].depth == *depth) {
            self.tokens.error("Already a variable with this name in this scope.");
        }
    }

    /// Lets code use the local declared last.
    pub(super) fn mark_ready(&mut self) {
        if let Some(local) = self.current().variables.locals.last_mut() {
            local.initializing = false;
        }
    }

    /// Makes the top of the stack the value of the variable declared last.
    pub(super) fn define(&mut self, name: &str) {
        self.mark_ready();
        if self.current().variables.depth == 0 {
            let symbol = self.symbols.intern(name);
            self.emit(Op::DefineGlobal(symbol));
        }
    }

    pub(super) fn emit_read(&mut self, name: &'s str) {
        let (read, _) = self.accessors(name);
        self.emit(read);
    }

    /// The instructions that read and write a variable.
    pub(super) fn accessors(&mut self, name: &'s str) -> (Op, Op) {
        match self.resolve(self.functions.len() - 1, name) {
            Some(Capture::Local(slot)) => (Op::GetLocal(slot), Op::SetLocal(slot)),
            Some(Capture::Upvalue(index)) => (Op::GetUpvalue(index), Op::SetUpvalue(index)),
            None => {
                let symbol = self.symbols.intern(name);
                (Op::GetGlobal(symbol), Op::SetGlobal(symbol))
            }
        }
    }

    /// Finds `name` for the function at `level`, passing it in through each function that lies between.
    fn resolve(&mut self, level: usize, name: &'s str) -> Option<Capture> {
        let variables = &self.functions[level].variables;
        if let Some(&slot) = variables.slots.get(name) {
            if variables.locals[slot as usize].initializing {
                self.tokens.error("Can't read local variable in its own initializer.");
            }
            return Some(Capture::Local(slot));
        }
        if let Some(&index) = variables.upvalues.get(name) {
            return Some(Capture::Upvalue(index));
        }
        let capture = self.resolve(level.checked_sub(1)?, name)?;
        if let Capture::Local(slot) = capture {
            self.functions[level - 1].variables.locals[slot as usize].captured = true;
        }
        let function = &mut self.functions[level];
        let index = function.prototype.captures.len() as u32;
        function.prototype.captures.push(capture);
        function.variables.upvalues.insert(name, index);
        Some(Capture::Upvalue(index))
    }
}
