//! From text to values. Open lists wait on a stack of their own, so any depth can be read.

use gleaner::{InternTable, Mutator};

use crate::error::{Error, Result};
use crate::value::Value;

pub struct Reader<'s> {
    source: &'s str,
    rest: &'s str,
}

enum Open<'m> {
    Quote,
    List(Vec<Value<'m>>),
    /// A list after its dot, with its tail once that has been read.
    Dotted(Vec<Value<'m>>, Option<Value<'m>>),
}

impl<'s> Reader<'s> {
    pub fn new(source: &'s str) -> Self {
        Self { source, rest: source.trim_start_matches('\u{feff}') }
    }

    /// A list of all the forms. Nothing can collect while `m` is borrowed, so plain `Vec`s may hold them.
    pub fn read_all<'m>(mut self, m: &'m Mutator, symbols: &InternTable<'m>) -> Result<Value<'m>> {
        let (mut forms, mut open, mut form_start) = (Vec::new(), Vec::new(), self.rest);
        while let Some(token) = self.token() {
            if open.is_empty() {
                form_start = self.rest;
            }
            let mut value = match token {
                "'" | "(" => {
                    open.push(if token == "(" { Open::List(Vec::new()) } else { Open::Quote });
                    continue;
                }
                "." | ")" => match (token, open.pop()) {
                    (".", Some(Open::List(items))) if !items.is_empty() => {
                        open.push(Open::Dotted(items, None));
                        continue;
                    }
                    (")", Some(Open::List(items))) => Value::list(m, &items, Value::Nil)?,
                    (")", Some(Open::Dotted(items, Some(tail)))) => Value::list(m, &items, tail)?,
                    _ => return Err(self.error(&format!("unexpected `{token}`"))),
                },
                "\"" => match self.string()? {
                    Some(text) => Value::String(m.alloc_str(&text)?),
                    None => return Err(Error::Unfinished(self.line_of(form_start))),
                },
                "#t" | "#f" => Value::Bool(token == "#t"),
                _ if token.trim_start_matches(['-', '+']).starts_with(|c: char| c.is_ascii_digit()) => {
                    let not_a_number = |_| self.error(&format!("`{token}` is not a 64-bit integer"));
                    Value::Int(token.parse().map_err(not_a_number)?)
                }
                _ => Value::Symbol(symbols.intern(m, token)?),
            };
            while open.pop_if(|open| matches!(open, Open::Quote)).is_some() {
                value = Value::list(m, &[Value::Symbol(symbols.intern(m, "quote")?), value], Value::Nil)?;
            }
            match open.last_mut() {
                None => forms.push(value),
                Some(Open::List(items)) => items.push(value),
                Some(Open::Dotted(_, tail @ None)) => *tail = Some(value),
                Some(_) => return Err(self.error("only one form may follow a dot")),
            }
        }
        if !open.is_empty() {
            return Err(Error::Unfinished(self.line_of(form_start)));
        }
        Ok(Value::list(m, &forms, Value::Nil)?)
    }

    fn token(&mut self) -> Option<&'s str> {
        while let Some(comment) = self.rest.trim_start().strip_prefix(';') {
            self.rest = comment.trim_start_matches(|c| c != '\n' && c != '\r');
        }
        let text = self.rest.trim_start();
        let length = text.find(|c: char| c.is_whitespace() || "()'\";".contains(c)).unwrap_or(text.len());
        let token;
        (token, self.rest) = text.split_at_checked(length.max(1))?;
        Some(token)
    }

    /// The rest of a string, or `None` if it never ends.
    fn string(&mut self) -> Result<Option<String>> {
        let (mut text, mut chars) = (String::new(), self.rest.chars());
        while let Some(char) = chars.next() {
            self.rest = chars.as_str();
            match char {
                '"' => return Ok(Some(text)),
                '\r' if self.rest.starts_with('\n') => {}
                '\\' => text.push(match chars.next() {
                    Some('n') => '\n',
                    Some(same @ ('"' | '\\')) => same,
                    _ => return Err(self.error(r#"the escapes in a string are \n, \" and \\"#)),
                }),
                _ => text.push(char),
            }
        }
        Ok(None)
    }

    fn line_of(&self, rest: &str) -> usize {
        self.source[..self.source.len() - rest.len()].split('\n').count()
    }

    fn error(&self, problem: &str) -> Error {
        Error::Program(format!("line {}: {problem}", self.line_of(self.rest)))
    }
}
