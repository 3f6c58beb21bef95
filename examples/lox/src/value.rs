//! Lox's values, and the objects in the heap that they refer to.
//!
//! A value is one word, which holds a number or an [`Object`]. In an object, a part that changes is a `Field` or a
//! collection, so that the collector sees each store. The other parts are plain Rust fields.

use std::fmt;

use gleaner::{Field, Full, Gc, GcMap, InternTable, Mutator, NanBox, Pack, Trace};
use gpoint::GPoint;

use crate::bytecode::{Capture, Constant, Op, Prototype, Symbol};

pub type Value<'m> = NanBox<Object<'m>>;

/// Any value but a number.
#[derive(Clone, Copy, Trace, Pack)]
pub enum Object<'m> {
    Nil,
    Bool(bool),
    /// The one native function.
    Clock,
    /// Always interned, so equal strings are one object.
    String(Gc<'m, str>),
    /// Only ever a constant: scripts see closures.
    Function(Gc<'m, Function<'m>>),
    Closure(Gc<'m, Closure<'m>>),
    Class(Gc<'m, Class<'m>>),
    Instance(Gc<'m, Instance<'m>>),
    BoundMethod(Gc<'m, BoundMethod<'m>>),
}

impl<'m> From<Object<'m>> for Value<'m> {
    fn from(object: Object<'m>) -> Self {
        Self::new(object)
    }
}

pub fn is_truthy(value: Value<'_>) -> bool {
    !value.is_identical(Object::Bool(false).into()) && !value.is_identical(Object::Nil.into())
}

pub fn are_equal<'m>(left: Value<'m>, right: Value<'m>) -> bool {
    match (left.as_float(), right.as_float()) {
        (Some(left), Some(right)) => left == right,
        _ => left.is_identical(right),
    }
}

/// A value as `print` shows it.
pub struct Printed<'m>(pub Value<'m>);

impl fmt::Display for Printed<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let function = match self.0.as_other() {
            None => return GPoint(self.0.as_float().expect("every number is a float")).fmt(f),
            Some(Object::Nil) => return f.write_str("nil"),
            Some(Object::Bool(truth)) => return truth.fmt(f),
            Some(Object::Clock) => return f.write_str("<native fn>"),
            Some(Object::String(text)) => return text.fmt(f),
            Some(Object::Class(class)) => return class.name.fmt(f),
            Some(Object::Instance(instance)) => return write!(f, "{} instance", instance.class.name),
            Some(Object::Function(function)) => function,
            Some(Object::Closure(closure)) => closure.function,
            Some(Object::BoundMethod(bound)) => bound.method.function,
        };
        write!(f, "<fn {}>", function.name)
    }
}

#[derive(Trace)]
pub struct Function<'m> {
    pub name: Gc<'m, str>,
    pub arity: u8,
    pub code: Gc<'m, [Op]>,
    pub lines: Gc<'m, [u32]>,
    pub constants: Gc<'m, [Value<'m>]>,
    pub captures: Gc<'m, [Capture]>,
}

impl<'m> Function<'m> {
    /// Copies a compiled function into the heap. Nothing collects meanwhile, so nothing needs a root.
    pub fn load(m: &'m Mutator, strings: &InternTable<'m>, source: &Prototype) -> Result<Gc<'m, Self>, Full> {
        let mut constants = Vec::new();
        for constant in &source.constants {
            constants.push(match constant {
                Constant::Number(number) => Value::float(*number),
                Constant::String(text) => Object::String(strings.intern(m, text)?).into(),
                Constant::Function(inner) => Object::Function(Self::load(m, strings, inner)?).into(),
            });
        }
        m.try_alloc(Self {
            name: m.alloc_str(&source.name)?,
            arity: source.arity,
            code: m.alloc_slice_copy(&source.code)?,
            lines: m.alloc_slice_copy(&source.lines)?,
            constants: m.alloc_slice_copy(&constants)?,
            captures: m.alloc_slice_copy(&source.captures)?,
        })
    }
}

#[derive(Trace)]
pub struct Closure<'m> {
    pub function: Gc<'m, Function<'m>>,
    pub upvalues: Gc<'m, [Gc<'m, Upvalue<'m>>]>,
}

/// A variable that a closure has captured.
#[derive(Trace)]
pub struct Upvalue<'m> {
    /// The variable's slot on the stack, until its scope ends.
    pub slot: Field<Option<u32>>,
    /// The variable's value once its scope has ended.
    pub closed: Field<Value<'m>>,
}

#[derive(Trace)]
pub struct BoundMethod<'m> {
    pub receiver: Value<'m>,
    pub method: Gc<'m, Closure<'m>>,
}

#[derive(Trace)]
pub struct Class<'m> {
    pub name: Gc<'m, str>,
    pub methods: GcMap<'m, Symbol, Gc<'m, Closure<'m>>>,
    /// For each field that any instance has had, its index in an instance's `fields`.
    pub layout: GcMap<'m, Symbol, u32>,
}

/// `None` is a field that this instance has not been given.
type Fields<'m> = [Field<Option<Value<'m>>>];

#[derive(Trace)]
pub struct Instance<'m> {
    pub class: Gc<'m, Class<'m>>,
    fields: Field<Gc<'m, Fields<'m>>>,
}

impl<'m> Instance<'m> {
    /// Keeps one instance with very many fields from making all the later ones big.
    const MOST_FIELDS_AT_BIRTH: usize = 16;

    #[inline]
    pub fn new(m: &'m Mutator, class: Gc<'m, Class<'m>>) -> Result<Gc<'m, Self>, Full> {
        let fields =
            m.alloc_slice(class.layout.len().min(Self::MOST_FIELDS_AT_BIRTH), |_| Field::new(None))?;
        m.try_alloc(Self { class, fields: Field::new(fields) })
    }

    #[inline(always)]
    pub fn field(&self, m: &Mutator, name: Symbol) -> Option<&'m Field<Option<Value<'m>>>> {
        Gc::get(self.fields.get()).get(self.class.layout.get(m, name)? as usize)
    }

    /// Makes room for a field that [`field`](Self::field) does not find.
    #[cold]
    pub fn add_field(&self, m: &'m Mutator, name: Symbol) -> Result<&'m Field<Option<Value<'m>>>, Full> {
        let layout = &self.class.layout;
        let index = layout.get(m, name).unwrap_or(layout.len() as u32);
        layout.insert(m, name, index)?;
        let (old, index) = (self.fields.get(), index as usize);
        if index >= old.len() {
            let copy = |at| Field::new(old.get(at).and_then(Field::get));
            self.fields.set(m, m.alloc_slice((index + 1).next_power_of_two(), copy)?);
        }
        Ok(&Gc::get(self.fields.get())[index])
    }
}
