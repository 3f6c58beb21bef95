//! Expressions, by precedence climbing.

use super::Compiler;
use super::scanner::Kind;
use crate::bytecode::{Constant, Op};

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Precedence {
    Assignment,
    Or,
    And,
    Equality,
    Comparison,
    Sum,
    Product,
    Unary,
    Call,
}

/// How tightly a token binds to the operand before it.
fn precedence(kind: Kind) -> Precedence {
    match kind {
        Kind::Or => Precedence::Or,
        Kind::And => Precedence::And,
        Kind::EqualEqual | Kind::BangEqual => Precedence::Equality,
        Kind::Less | Kind::LessEqual | Kind::Greater | Kind::GreaterEqual => Precedence::Comparison,
        Kind::Plus | Kind::Minus => Precedence::Sum,
        Kind::Star | Kind::Slash => Precedence::Product,
        Kind::LeftParen | Kind::Dot => Precedence::Call,
        _ => Precedence::Assignment,
    }
}

impl Compiler<'_> {
    pub(super) fn expression(&mut self) {
        self.operand_of(Precedence::Assignment);
    }

    /// Compiles an expression whose operators all bind tighter than `floor`.
    fn operand_of(&mut self, floor: Precedence) {
        self.nested(|this| {
            let assignable = floor == Precedence::Assignment;
            if !this.prefix(assignable) {
                return this.tokens.error("Expect expression.");
            }
            while precedence(this.tokens.next.kind) > floor {
                this.infix(assignable);
            }
            if assignable && this.tokens.accept(Kind::Equal) {
                this.tokens.error("Invalid assignment target.");
            }
        });
    }

    /// Returns false if the next token cannot start an expression.
    fn prefix(&mut self, assignable: bool) -> bool {
        let token = self.tokens.advance();
        match token.kind {
            Kind::Nil => self.emit(Op::Nil),
            Kind::True => self.emit(Op::True),
            Kind::False => self.emit(Op::False),
            Kind::Number => {
                let number = token.text.parse().expect("the scanner took only digits and a point");
                self.emit_constant(Op::Constant, Constant::Number(number));
            }
            Kind::String => {
                self.emit_constant(Op::Constant, Constant::String(token.text.trim_matches('"').into()));
            }
            Kind::Identifier => {
                let (read, write) = self.accessors(token.text);
                self.read_or_assign(read, write, assignable);
            }
            Kind::This if self.class_has_superclass.is_none() => {
                self.tokens.error("Can't use 'this' outside of a class.");
            }
            Kind::This => self.emit_read("this"),
            Kind::Super => self.super_method(),
            Kind::LeftParen => {
                self.expression();
                self.tokens.expect(Kind::RightParen, "Expect ')' after expression.");
            }
            Kind::Minus | Kind::Bang => {
                self.operand_of(Precedence::Unary);
                self.emit(if token.kind == Kind::Minus { Op::Negate } else { Op::Not });
            }
            _ => return false,
        }
        true
    }

    fn infix(&mut self, assignable: bool) {
        let operator = self.tokens.advance().kind;
        let op = match operator {
            Kind::Dot => return self.property(assignable),
            Kind::LeftParen => {
                let count = self.arguments();
                return self.emit(Op::Call(count));
            }
            Kind::And | Kind::Or => {
                let skip = self.emit_jump(if operator == Kind::And { Op::And } else { Op::Or });
                self.operand_of(precedence(operator));
                return self.patch_jump(skip);
            }
            Kind::EqualEqual | Kind::BangEqual => Op::Equal,
            Kind::Less => Op::Less,
            Kind::LessEqual => Op::LessEqual,
            Kind::Greater => Op::Greater,
            Kind::GreaterEqual => Op::GreaterEqual,
            Kind::Plus => Op::Add,
            Kind::Minus => Op::Subtract,
            Kind::Star => Op::Multiply,
            Kind::Slash => Op::Divide,
            _ => unreachable!("only operators bind tighter than assignment"),
        };
        self.operand_of(precedence(operator));
        self.emit(op);
        if operator == Kind::BangEqual {
            self.emit(Op::Not);
        }
    }

    fn read_or_assign(&mut self, read: Op, write: Op, assignable: bool) {
        if assignable && self.tokens.accept(Kind::Equal) {
            self.expression();
            self.emit(write);
        } else {
            self.emit(read);
        }
    }

    fn property(&mut self, assignable: bool) {
        let name = self.symbols.intern(self.tokens.expect_name("Expect property name after '.'."));
        if self.tokens.accept(Kind::LeftParen) {
            let count = self.arguments();
            self.emit(Op::Invoke(name, count));
        } else {
            self.read_or_assign(Op::GetProperty(name), Op::SetProperty(name), assignable);
        }
    }

    fn super_method(&mut self) {
        match self.class_has_superclass {
            None => self.tokens.error("Can't use 'super' outside of a class."),
            Some(false) => self.tokens.error("Can't use 'super' in a class with no superclass."),
            Some(true) => {}
        }
        self.tokens.expect(Kind::Dot, "Expect '.' after 'super'.");
        let name = self.symbols.intern(self.tokens.expect_name("Expect superclass method name."));
        self.emit_read("this");
        let called = self.tokens.accept(Kind::LeftParen);
        let op = if called { Op::InvokeSuper(name, self.arguments()) } else { Op::GetSuper(name) };
        self.emit_read("super");
        self.emit(op);
    }

    fn arguments(&mut self) -> u8 {
        let mut count: u8 = 0;
        let mut more = !self.tokens.at(Kind::RightParen);
        while more {
            self.expression();
            if count == u8::MAX {
                self.tokens.error("Can't have more than 255 arguments.");
            }
            count = count.saturating_add(1);
            more = self.tokens.accept(Kind::Comma);
        }
        self.tokens.expect(Kind::RightParen, "Expect ')' after arguments.");
        count
    }
}
