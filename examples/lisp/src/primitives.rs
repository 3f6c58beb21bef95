//! The built-in procedures. None can collect, so they use plain values.
//!
//! Invariant: each allocates before it has any effect, so one that finds the heap full can run again.

use std::io::{self, Write};

use gleaner::{Erased, Gc, Mutator, WeakMap};

use crate::Lisp;
use crate::error::{Error, Result};
use crate::value::Value::{self, Bool, Int, Nil, Void};

type Primitive = for<'m> fn(&Lisp, &'m Mutator, &[Value<'m>]) -> Result<Value<'m>>;

pub const ALL: &[(&str, Primitive)] = &[
    ("+", |_, _, arguments| fold(0, arguments, i64::checked_add)),
    ("*", |_, _, arguments| fold(1, arguments, i64::checked_mul)),
    ("-", |_, _, arguments| match arguments {
        [first, rest @ ..] if !rest.is_empty() => fold(first.int()?, rest, i64::checked_sub),
        _ => fold(0, &exactly::<1>(arguments)?, i64::checked_sub),
    }),
    ("quotient", |_, _, arguments| {
        exactly(arguments).and_then(|[a, b]| fold(a.int()?, &[b], i64::checked_div))
    }),
    ("=", |_, _, arguments| exactly(arguments).and_then(|[a, b]| Ok(Bool(a.int()? == b.int()?)))),
    ("<", |_, _, arguments| exactly(arguments).and_then(|[a, b]| Ok(Bool(a.int()? < b.int()?)))),
    ("eq?", |_, _, arguments| exactly(arguments).map(|[a, b]| Bool(a.is_identical(b)))),
    ("pair?", |_, _, arguments| exactly(arguments).map(|[value]| Bool(matches!(value, Value::Pair(_))))),
    ("cons", |_, m, arguments| exactly(arguments).and_then(|[car, cdr]| Ok(Value::list(m, &[car], cdr)?))),
    ("car", |_, _, arguments| exactly(arguments).and_then(|[pair]| Ok(pair.pair()?.0))),
    ("cdr", |_, _, arguments| exactly(arguments).and_then(|[pair]| Ok(pair.pair()?.1))),
    ("string-append", |_, m, arguments| {
        let parts: Vec<_> = arguments.iter().map(|&part| string(part)).collect::<Result<_>>()?;
        Ok(Value::String(m.alloc_concat(&parts)?))
    }),
    ("string->symbol", |lisp, m, arguments| {
        let [name] = exactly(arguments)?;
        Ok(Value::Symbol(lisp.symbols.get(m).intern(m, string(name)?)?))
    }),
    ("print", |_, _, arguments| {
        for argument in arguments {
            match argument {
                Value::String(text) => write!(io::stdout(), "{text}")?,
                other => write!(io::stdout(), "{other}")?,
            }
        }
        writeln!(io::stdout())?;
        Ok(Void)
    }),
    // An entry of a weak table lasts while something other than its own value refers to its key.
    ("make-weak-table", |_, m, arguments| {
        let [] = exactly(arguments)?;
        Ok(Value::Table(m.try_alloc(WeakMap::new())?))
    }),
    ("table-set!", |_, m, arguments| {
        let [entries, name, value] = exactly(arguments)?;
        table(entries)?.insert(m, key(name)?, value)?;
        Ok(Void)
    }),
    ("table-ref", |_, m, arguments| {
        let [entries, name] = exactly(arguments)?;
        Ok(table(entries)?.get(m, key(name)?).unwrap_or(Bool(false)))
    }),
    ("table-count", |_, m, arguments| {
        let [entries] = exactly(arguments)?;
        Ok(Int(table(entries)?.iter(m).count() as i64))
    }),
    // Once a guarded pair has died, `reclaim` returns it, so that the program can clean up after it.
    ("guard!", |lisp, m, arguments| {
        let [pair] = exactly(arguments)?;
        lisp.guarded.register(m, pair.pair()?);
        Ok(pair)
    }),
    ("reclaim", |lisp, m, arguments| {
        exactly(arguments).map(|[]| lisp.guarded.pop(m).map_or(Bool(false), Value::Pair))
    }),
    ("list", |_, m, arguments| Ok(Value::list(m, arguments, Nil)?)),
];

pub fn apply<'m>(lisp: &Lisp, m: &'m Mutator, index: u8, arguments: &[Value<'m>]) -> Result<Value<'m>> {
    let (name, primitive) = ALL[usize::from(index)];
    primitive(lisp, m, arguments).map_err(|error| match error {
        Error::Program(problem) => Error::Program(format!("{name}: {problem}")),
        other => other,
    })
}

fn exactly<'m, const N: usize>(arguments: &[Value<'m>]) -> Result<[Value<'m>; N]> {
    let mismatch = |_| Error::Program(format!("expected {N} argument(s), but got {}", arguments.len()));
    arguments.try_into().map_err(mismatch)
}

fn fold<'m>(start: i64, numbers: &[Value<'m>], apply: fn(i64, i64) -> Option<i64>) -> Result<Value<'m>> {
    let no_result = || Error::Program("the result is undefined, or does not fit in 64 bits".into());
    numbers.iter().try_fold(start, |total, number| apply(total, number.int()?).ok_or_else(no_result)).map(Int)
}

fn string(value: Value<'_>) -> Result<&str> {
    if let Value::String(text) = value { Ok(Gc::get(text)) } else { Err(Error::expected("a string", value)) }
}

fn table(value: Value<'_>) -> Result<Gc<'_, WeakMap<'_, Erased, Value<'_>>>> {
    if let Value::Table(table) = value { Ok(table) } else { Err(Error::expected("a weak table", value)) }
}

fn key(value: Value<'_>) -> Result<Gc<'_, Erased>> {
    value.object().ok_or_else(|| Error::expected("a key that can die, such as a pair", value))
}
