//! A Lox value: one word, which holds a number or anything else.

use std::fmt;

use gleaner::{Gc, NanBox, Pack, Trace};
use gpoint::GPoint;

use crate::objects::{BoundMethod, Class, Closure, Function, Instance};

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
