//! A single-pass compiler from source text to bytecode. It never touches the heap.

mod declarations;
mod expressions;
#[cfg(test)]
mod fuzz;
mod scanner;
mod statements;
mod tokens;
mod variables;

pub use tokens::CompileErrors;

use crate::bytecode::{Constant, Op, Prototype, Symbols};
use scanner::Kind;
use tokens::Tokens;
use variables::Variables;

/// The parser recurses, so this bounds its use of the native stack.
const MAX_NESTING: usize = 2000;

pub fn compile(source: &str, symbols: &mut Symbols) -> Result<Prototype, CompileErrors> {
    let mut compiler = Compiler {
        tokens: Tokens::new(source),
        symbols,
        functions: Vec::new(),
        class_has_superclass: None,
        nesting: 0,
    };
    compiler.begin_function("", Role::Script);
    while !compiler.tokens.accept(Kind::End) {
        compiler.declaration();
    }
    let script = compiler.end_function();
    if compiler.tokens.errors.messages.is_empty() { Ok(script) } else { Err(compiler.tokens.errors) }
}

struct Compiler<'s> {
    tokens: Tokens<'s>,
    symbols: &'s mut Symbols,
    /// The functions under way, innermost last.
    functions: Vec<FunctionState<'s>>,
    /// `None` outside any class.
    class_has_superclass: Option<bool>,
    nesting: usize,
}

struct FunctionState<'s> {
    prototype: Prototype,
    role: Role,
    variables: Variables<'s>,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Script,
    Function,
    Method,
    Initializer,
}

impl<'s> Compiler<'s> {
    /// Every cycle of calls in the parser passes through here.
    fn nested(&mut self, parse: impl FnOnce(&mut Self)) {
        if self.nesting == MAX_NESTING {
            return self.tokens.abandon("Too deeply nested.");
        }
        self.nesting += 1;
        parse(self);
        self.nesting -= 1;
    }

    fn current(&mut self) -> &mut FunctionState<'s> {
        self.functions.last_mut().expect("the script is under way until the end")
    }

    fn begin_function(&mut self, name: &str, role: Role) {
        let prototype = Prototype { name: name.into(), ..Prototype::default() };
        let slot_zero = if matches!(role, Role::Method | Role::Initializer) { "this" } else { "" };
        self.functions.push(FunctionState { prototype, role, variables: Variables::new(slot_zero) });
    }

    fn end_function(&mut self) -> Prototype {
        self.emit_bare_return();
        self.functions.pop().expect("a function was begun").prototype
    }

    fn emit(&mut self, op: Op) {
        let line = self.tokens.previous.line;
        let prototype = &mut self.current().prototype;
        prototype.code.push(op);
        prototype.lines.push(line);
    }

    fn emit_constant(&mut self, op: fn(u32) -> Op, constant: Constant) {
        let constants = &mut self.current().prototype.constants;
        let index = constants.len() as u32;
        constants.push(constant);
        self.emit(op(index));
    }

    fn emit_bare_return(&mut self) {
        let result = if self.current().role == Role::Initializer { Op::GetLocal(0) } else { Op::Nil };
        self.emit(result);
        self.emit(Op::Return);
    }

    /// The index of the next instruction.
    fn here(&mut self) -> u32 {
        self.current().prototype.code.len() as u32
    }

    fn emit_jump(&mut self, op: fn(u32) -> Op) -> ForwardJump {
        let index = self.here() as usize;
        self.emit(op(0));
        ForwardJump { op, index }
    }

    fn patch_jump(&mut self, jump: ForwardJump) {
        let target = self.here();
        self.current().prototype.code[jump.index] = (jump.op)(target);
    }
}

/// A jump whose target is not yet known.
#[must_use]
struct ForwardJump {
    op: fn(u32) -> Op,
    index: usize,
}
