//! Values and scopes. Pairs never change, so lists have no cycles; nothing here recurses on their depth.

use std::{fmt, iter};

use gleaner::{ByIdentity, Erased, Full, Gc, GcMap, Mutator, Pack, Trace, WeakMap};

use crate::error::{Error, Result};

#[derive(Clone, Copy, Trace, Pack)]
pub enum Value<'m> {
    /// The result of a form that is run for its effect.
    Void,
    Nil,
    Bool(bool),
    Int(i64),
    /// An index into [`crate::primitives::ALL`].
    Primitive(u8),
    /// Interned, so one name is one object.
    Symbol(Gc<'m, str>),
    String(Gc<'m, str>),
    Pair(Gc<'m, Pair<'m>>),
    Lambda(Gc<'m, Lambda<'m>>),
    Table(Gc<'m, WeakMap<'m, Erased, Value<'m>>>),
}

#[derive(Trace)]
pub struct Pair<'m>(pub Value<'m>, pub Value<'m>);

#[derive(Trace)]
pub struct Lambda<'m> {
    pub parameters: Value<'m>,
    pub body: Value<'m>,
    pub scope: Gc<'m, Scope<'m>>,
}

#[derive(Trace)]
pub struct Scope<'m> {
    variables: GcMap<'m, ByIdentity<'m, str>, Value<'m>>,
    parent: Option<Gc<'m, Scope<'m>>>,
}

impl<'m> Scope<'m> {
    pub fn new(m: &'m Mutator, parent: Option<Gc<'m, Self>>) -> Result<Gc<'m, Self>> {
        Ok(m.try_alloc(Self { variables: GcMap::new(), parent })?)
    }

    pub fn define(&self, m: &'m Mutator, name: Gc<'m, str>, value: Value<'m>) -> Result<()> {
        self.variables.insert(m, ByIdentity(name), value)?;
        Ok(())
    }

    /// The innermost scope that has `name`, and its value there.
    pub fn find(&self, m: &Mutator, name: Gc<'m, str>) -> Result<(&Self, Value<'m>)> {
        iter::successors(Some(self), |scope| scope.parent.map(Gc::get))
            .find_map(|scope| Some((scope, scope.variables.get(m, ByIdentity(name))?)))
            .ok_or_else(|| Error::Program(format!("`{name}` is not defined")))
    }
}

impl<'m> Value<'m> {
    /// A list of `items` that ends in `tail`.
    pub fn list(m: &'m Mutator, items: &[Self], tail: Self) -> std::result::Result<Self, Full> {
        items.iter().try_rfold(tail, |rest, &item| m.try_alloc(Pair(item, rest)).map(Self::Pair))
    }

    pub fn is_true(self) -> bool {
        !matches!(self, Self::Bool(false))
    }

    pub fn int(self) -> Result<i64> {
        if let Self::Int(number) = self { Ok(number) } else { Err(Error::expected("a number", self)) }
    }

    pub fn symbol(self) -> Result<Gc<'m, str>> {
        if let Self::Symbol(name) = self { Ok(name) } else { Err(Error::expected("a name", self)) }
    }

    pub fn pair(self) -> Result<Gc<'m, Pair<'m>>> {
        if let Self::Pair(pair) = self { Ok(pair) } else { Err(Error::expected("a pair", self)) }
    }

    /// The object that it refers to, if any.
    pub fn object(self) -> Option<Gc<'m, Erased>> {
        match self {
            Self::Void | Self::Nil | Self::Bool(_) | Self::Int(_) | Self::Primitive(_) => None,
            Self::Symbol(text) | Self::String(text) => Some(Gc::erase(text)),
            Self::Pair(pair) => Some(Gc::erase(pair)),
            Self::Lambda(lambda) => Some(Gc::erase(lambda)),
            Self::Table(table) => Some(Gc::erase(table)),
        }
    }

    pub fn is_identical(self, other: Self) -> bool {
        match (self, other) {
            (Self::Void, Self::Void) | (Self::Nil, Self::Nil) => true,
            (Self::Bool(a), Self::Bool(b)) => a == b,
            (Self::Int(a), Self::Int(b)) => a == b,
            (Self::Primitive(a), Self::Primitive(b)) => a == b,
            _ => self.object().zip(other.object()).is_some_and(|(a, b)| Gc::ptr_eq(a, b)),
        }
    }

    /// The start of its text, for a message.
    pub fn brief(self) -> String {
        const MOST_CHARS: usize = 60;
        let text: String = self.pieces().take(MOST_CHARS + 1).collect();
        text.char_indices()
            .nth(MOST_CHARS)
            .map_or_else(|| text.clone(), |(end, _)| format!("{}...", &text[..end]))
    }

    /// The value's text, one atom or punctuation mark at a time.
    fn pieces(self) -> impl Iterator<Item = String> + use<'m> {
        enum Todo<'m> {
            Whole(Value<'m>),
            RestOfList(Value<'m>),
        }
        let mut todo = vec![Todo::Whole(self)];
        iter::from_fn(move || {
            let next = todo.pop()?;
            let mut then = |first, rest, mark: &str| {
                todo.extend([Todo::RestOfList(rest), Todo::Whole(first)]);
                mark.to_owned()
            };
            Some(match next {
                Todo::Whole(Self::Pair(pair)) => then(pair.0, pair.1, "("),
                Todo::RestOfList(Self::Pair(pair)) => then(pair.0, pair.1, " "),
                Todo::RestOfList(Self::Nil) => ")".into(),
                Todo::RestOfList(tail) => then(tail, Self::Nil, " . "),
                Todo::Whole(Self::Void) => "#<void>".into(),
                Todo::Whole(Self::Nil) => "()".into(),
                Todo::Whole(Self::Bool(truth)) => if truth { "#t" } else { "#f" }.into(),
                Todo::Whole(Self::Int(number)) => number.to_string(),
                Todo::Whole(Self::Symbol(name)) => name.to_string(),
                Todo::Whole(Self::String(text)) => format!("{text:?}"),
                Todo::Whole(Self::Primitive(_) | Self::Lambda(_)) => "#<procedure>".into(),
                Todo::Whole(Self::Table(_)) => "#<weak-table>".into(),
            })
        })
    }
}

impl Error {
    pub(crate) fn expected(wanted: &str, found: Value<'_>) -> Self {
        Self::Program(format!("expected {wanted}, not {}", found.brief()))
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.pieces().try_for_each(|piece| f.write_str(&piece))
    }
}
