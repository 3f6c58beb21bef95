//! Splits source text into tokens.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    LeftParen,
    RightParen,
    LeftBrace,
    RightBrace,
    Comma,
    Dot,
    Semicolon,
    Minus,
    Plus,
    Slash,
    Star,
    Bang,
    BangEqual,
    Equal,
    EqualEqual,
    Greater,
    GreaterEqual,
    Less,
    LessEqual,
    Identifier,
    String,
    Number,
    And,
    Class,
    Else,
    False,
    For,
    Fun,
    If,
    Nil,
    Or,
    Print,
    Return,
    Super,
    This,
    True,
    Var,
    While,
    UnterminatedString,
    Unexpected,
    End,
}

#[derive(Clone, Copy)]
pub struct Token<'s> {
    pub kind: Kind,
    pub text: &'s str,
    /// The line on which it ends.
    pub line: u32,
}

pub struct Scanner<'s> {
    rest: &'s str,
    line: u32,
}

impl<'s> Scanner<'s> {
    pub fn new(source: &'s str) -> Self {
        Self { rest: source, line: 1 }
    }

    pub fn next_token(&mut self) -> Token<'s> {
        self.take(span(self.rest, u8::is_ascii_whitespace));
        while self.rest.starts_with("//") {
            self.take(span(self.rest, |&byte| byte != b'\n'));
            self.take(span(self.rest, u8::is_ascii_whitespace));
        }
        let (kind, length) = first_token(self.rest);
        Token { kind, text: self.take(length), line: self.line }
    }

    fn take(&mut self, length: usize) -> &'s str {
        let (taken, rest) = self.rest.split_at(length);
        self.line += taken.matches('\n').count() as u32;
        self.rest = rest;
        taken
    }
}

/// The kind and length of the token that starts `text`.
fn first_token(text: &str) -> (Kind, usize) {
    match text.as_bytes() {
        [] => (Kind::End, 0),
        [b'!', b'=', ..] => (Kind::BangEqual, 2),
        [b'=', b'=', ..] => (Kind::EqualEqual, 2),
        [b'>', b'=', ..] => (Kind::GreaterEqual, 2),
        [b'<', b'=', ..] => (Kind::LessEqual, 2),
        [b'!', ..] => (Kind::Bang, 1),
        [b'=', ..] => (Kind::Equal, 1),
        [b'>', ..] => (Kind::Greater, 1),
        [b'<', ..] => (Kind::Less, 1),
        [b'(', ..] => (Kind::LeftParen, 1),
        [b')', ..] => (Kind::RightParen, 1),
        [b'{', ..] => (Kind::LeftBrace, 1),
        [b'}', ..] => (Kind::RightBrace, 1),
        [b',', ..] => (Kind::Comma, 1),
        [b'.', ..] => (Kind::Dot, 1),
        [b';', ..] => (Kind::Semicolon, 1),
        [b'-', ..] => (Kind::Minus, 1),
        [b'+', ..] => (Kind::Plus, 1),
        [b'/', ..] => (Kind::Slash, 1),
        [b'*', ..] => (Kind::Star, 1),
        [b'"', ..] => match text[1..].find('"') {
            Some(length) => (Kind::String, length + 2),
            None => (Kind::UnterminatedString, text.len()),
        },
        [b'0'..=b'9', ..] => {
            let whole = span(text, u8::is_ascii_digit);
            let fraction = text[whole..].strip_prefix('.').map_or(0, |rest| span(rest, u8::is_ascii_digit));
            (Kind::Number, if fraction == 0 { whole } else { whole + 1 + fraction })
        }
        [b'a'..=b'z' | b'A'..=b'Z' | b'_', ..] => {
            let length = span(text, |&byte| byte.is_ascii_alphanumeric() || byte == b'_');
            (word_kind(&text[..length]), length)
        }
        _ => (Kind::Unexpected, text.ceil_char_boundary(1)),
    }
}

fn span(text: &str, belongs: impl Fn(&u8) -> bool) -> usize {
    text.bytes().take_while(belongs).count()
}

fn word_kind(word: &str) -> Kind {
    match word {
        "and" => Kind::And,
        "class" => Kind::Class,
        "else" => Kind::Else,
        "false" => Kind::False,
        "for" => Kind::For,
        "fun" => Kind::Fun,
        "if" => Kind::If,
        "nil" => Kind::Nil,
        "or" => Kind::Or,
        "print" => Kind::Print,
        "return" => Kind::Return,
        "super" => Kind::Super,
        "this" => Kind::This,
        "true" => Kind::True,
        "var" => Kind::Var,
        "while" => Kind::While,
        _ => Kind::Identifier,
    }
}
