//! The compiler's place in the source, and the errors that it has met.

use super::scanner::{Kind, Scanner, Token};
use crate::error::Error;

#[derive(Default)]
pub struct CompileErrors {
    pub messages: Vec<String>,
    /// The source was valid until it ended inside braces or a string, so more lines could complete it.
    pub unfinished: bool,
}

impl From<CompileErrors> for Error {
    fn from(errors: CompileErrors) -> Self {
        Self::Compile(errors.messages.join("\n"))
    }
}

#[derive(PartialEq)]
enum Mode {
    Reporting,
    /// Further errors in this statement would only be echoes of the first.
    Recovering,
    Abandoned,
}

pub struct Tokens<'s> {
    scanner: Scanner<'s>,
    pub previous: Token<'s>,
    pub next: Token<'s>,
    open_braces: isize,
    mode: Mode,
    pub errors: CompileErrors,
}

impl<'s> Tokens<'s> {
    pub fn new(source: &'s str) -> Self {
        let nothing = Token { kind: Kind::End, text: "", line: 1 };
        let mut tokens = Self {
            scanner: Scanner::new(source),
            previous: nothing,
            next: nothing,
            open_braces: 0,
            mode: Mode::Reporting,
            errors: CompileErrors::default(),
        };
        tokens.advance();
        tokens
    }

    pub fn advance(&mut self) -> Token<'s> {
        self.previous = self.next;
        match self.previous.kind {
            Kind::LeftBrace => self.open_braces += 1,
            Kind::RightBrace => self.open_braces -= 1,
            _ => {}
        }
        loop {
            self.next = self.scanner.next_token();
            match self.next.kind {
                Kind::Unexpected => self.error_at(self.next, "Unexpected character."),
                Kind::UnterminatedString => self.error_at(self.next, "Unterminated string."),
                _ => return self.previous,
            }
        }
    }

    pub fn at(&self, kind: Kind) -> bool {
        self.next.kind == kind
    }

    pub fn accept(&mut self, kind: Kind) -> bool {
        let found = self.at(kind);
        if found {
            self.advance();
        }
        found
    }

    pub fn expect(&mut self, kind: Kind, message: &str) {
        if !self.accept(kind) {
            self.error_at(self.next, message);
        }
    }

    pub fn expect_name(&mut self, message: &str) -> &'s str {
        self.expect(Kind::Identifier, message);
        self.previous.text
    }

    pub fn error(&mut self, message: &str) {
        self.error_at(self.previous, message);
    }

    pub fn error_at(&mut self, token: Token<'_>, message: &str) {
        if self.mode != Mode::Reporting {
            return;
        }
        self.mode = Mode::Recovering;
        if self.errors.messages.is_empty() {
            self.errors.unfinished =
                token.kind == Kind::UnterminatedString || (token.kind == Kind::End && self.open_braces > 0);
        }
        let place = match token.kind {
            Kind::End => " at end".into(),
            Kind::Unexpected | Kind::UnterminatedString => String::new(),
            _ => format!(" at '{}'", token.text),
        };
        self.errors.messages.push(format!("[line {}] Error{place}: {message}", token.line));
    }

    /// Reports one last error and skips the rest of the source.
    pub fn abandon(&mut self, message: &str) {
        self.error_at(self.next, message);
        self.mode = Mode::Abandoned;
        while self.advance().kind != Kind::End {}
    }

    /// After an error, skips to what looks like the start of a statement.
    pub fn recover(&mut self) {
        use Kind::{Class, End, For, Fun, If, Print, Return, Semicolon, Var, While};
        if self.mode == Mode::Recovering {
            self.mode = Mode::Reporting;
            while self.previous.kind != Semicolon
                && !matches!(self.next.kind, Class | Fun | Var | For | If | While | Print | Return | End)
            {
                self.advance();
            }
        }
    }
}
