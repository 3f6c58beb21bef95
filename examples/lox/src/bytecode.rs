//! What the compiler makes and the VM runs. Nothing here refers to the heap.

use std::collections::HashMap;

use gleaner::Trace;

/// The name of a global, field or method, as an index into [`Symbols`].
pub type Symbol = u32;

/// Numbers the names in the source. Lox cannot compute a name, so running code never adds one.
pub struct Symbols {
    names: Vec<String>,
    numbers: HashMap<String, Symbol>,
}

impl Symbols {
    pub const INIT: Symbol = 0;
    pub const CLOCK: Symbol = 1;

    pub fn new() -> Self {
        let mut symbols = Self { names: Vec::new(), numbers: HashMap::new() };
        assert_eq!([symbols.intern("init"), symbols.intern("clock")], [Self::INIT, Self::CLOCK]);
        symbols
    }

    pub fn intern(&mut self, name: &str) -> Symbol {
        *self.numbers.entry(name.into()).or_insert_with(|| {
            self.names.push(name.into());
            self.names.len() as Symbol - 1
        })
    }

    pub fn count(&self) -> usize {
        self.names.len()
    }

    pub fn name(&self, symbol: Symbol) -> &str {
        &self.names[symbol as usize]
    }
}

/// One instruction, eight bytes long. Jumps hold the index of their target.
#[derive(Clone, Copy, Trace)]
pub enum Op {
    Constant(u32),
    Nil,
    True,
    False,
    Pop,
    GetLocal(u32),
    SetLocal(u32),
    GetUpvalue(u32),
    SetUpvalue(u32),
    /// Pops a local that a closure has captured.
    CloseUpvalue,
    DefineGlobal(Symbol),
    GetGlobal(Symbol),
    SetGlobal(Symbol),
    GetProperty(Symbol),
    SetProperty(Symbol),
    GetSuper(Symbol),
    Equal,
    Less,
    LessEqual,
    Greater,
    GreaterEqual,
    Add,
    Subtract,
    Multiply,
    Divide,
    Not,
    Negate,
    Print,
    Jump(u32),
    /// Pops its condition.
    JumpIfFalse(u32),
    /// Jumps if the left operand is the result, and otherwise pops it.
    And(u32),
    Or(u32),
    /// The jump that ends a loop body. It polls the collector.
    Loop(u32),
    /// Holds the number of arguments.
    Call(u8),
    Invoke(Symbol, u8),
    InvokeSuper(Symbol, u8),
    Return,
    /// Holds the constant that is its function.
    Closure(u32),
    /// Holds the constant that is its name.
    Class(u32),
    Inherit,
    Method(Symbol),
}

/// Where a new closure finds a variable in the function that makes it.
#[derive(Clone, Copy, Trace)]
pub enum Capture {
    Local(u32),
    Upvalue(u32),
}

/// A compiled function that has yet to be loaded into the heap.
#[derive(Default)]
pub struct Prototype {
    /// Empty for the top level of a script.
    pub name: String,
    pub arity: u8,
    pub code: Vec<Op>,
    /// The source line of each instruction.
    pub lines: Vec<u32>,
    pub constants: Vec<Constant>,
    pub captures: Vec<Capture>,
}

pub enum Constant {
    Number(f64),
    String(String),
    Function(Box<Prototype>),
}
