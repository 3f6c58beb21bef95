//! Statements and control flow.

use super::scanner::Kind;
use super::{Compiler, Role};
use crate::bytecode::Op;

impl Compiler<'_> {
    pub(super) fn statement(&mut self) {
        let parse: fn(&mut Self) = match self.tokens.next.kind {
            Kind::Print => Self::print_statement,
            Kind::Return => Self::return_statement,
            Kind::If => Self::if_statement,
            Kind::While => Self::while_statement,
            Kind::For => Self::for_statement,
            Kind::LeftBrace => Self::block_statement,
            _ => return self.expression_statement(),
        };
        self.tokens.advance();
        self.nested(parse);
    }

    pub(super) fn block(&mut self) {
        while !self.tokens.at(Kind::RightBrace) && !self.tokens.at(Kind::End) {
            self.declaration();
        }
        self.tokens.expect(Kind::RightBrace, "Expect '}' after block.");
    }

    fn block_statement(&mut self) {
        self.begin_scope();
        self.block();
        self.end_scope();
    }

    fn expression_statement(&mut self) {
        self.expression();
        self.tokens.expect(Kind::Semicolon, "Expect ';' after expression.");
        self.emit(Op::Pop);
    }

    fn print_statement(&mut self) {
        self.expression();
        self.tokens.expect(Kind::Semicolon, "Expect ';' after value.");
        self.emit(Op::Print);
    }

    fn return_statement(&mut self) {
        let role = self.current().role;
        if role == Role::Script {
            self.tokens.error("Can't return from top-level code.");
        }
        if self.tokens.accept(Kind::Semicolon) {
            return self.emit_bare_return();
        }
        if role == Role::Initializer {
            self.tokens.error("Can't return a value from an initializer.");
        }
        self.expression();
        self.tokens.expect(Kind::Semicolon, "Expect ';' after return value.");
        self.emit(Op::Return);
    }

    /// Loops over `else if`, so that a long chain does not count as nesting.
    fn if_statement(&mut self) {
        let mut exits = Vec::new();
        loop {
            self.condition("Expect '(' after 'if'.");
            let skip = self.emit_jump(Op::JumpIfFalse);
            self.statement();
            if !self.tokens.accept(Kind::Else) {
                exits.push(skip);
                break;
            }
            exits.push(self.emit_jump(Op::Jump));
            self.patch_jump(skip);
            if !self.tokens.accept(Kind::If) {
                self.statement();
                break;
            }
        }
        for exit in exits {
            self.patch_jump(exit);
        }
    }

    fn while_statement(&mut self) {
        let start = self.here();
        self.condition("Expect '(' after 'while'.");
        let exit = self.emit_jump(Op::JumpIfFalse);
        self.statement();
        self.emit(Op::Loop(start));
        self.patch_jump(exit);
    }

    fn condition(&mut self, missing_paren: &str) {
        self.tokens.expect(Kind::LeftParen, missing_paren);
        self.expression();
        self.tokens.expect(Kind::RightParen, "Expect ')' after condition.");
    }

    fn for_statement(&mut self) {
        self.begin_scope();
        self.tokens.expect(Kind::LeftParen, "Expect '(' after 'for'.");
        if self.tokens.accept(Kind::Var) {
            self.variable_declaration();
        } else if !self.tokens.accept(Kind::Semicolon) {
            self.expression_statement();
        }

        let mut again = self.here();
        let mut exit = None;
        if !self.tokens.accept(Kind::Semicolon) {
            self.expression();
            self.tokens.expect(Kind::Semicolon, "Expect ';' after loop condition.");
            exit = Some(self.emit_jump(Op::JumpIfFalse));
        }
        // The increment is compiled before the body but runs after it.
        if !self.tokens.accept(Kind::RightParen) {
            let to_body = self.emit_jump(Op::Jump);
            let condition = std::mem::replace(&mut again, self.here());
            self.expression();
            self.emit(Op::Pop);
            self.tokens.expect(Kind::RightParen, "Expect ')' after for clauses.");
            self.emit(Op::Jump(condition));
            self.patch_jump(to_body);
        }

        self.statement();
        self.emit(Op::Loop(again));
        if let Some(exit) = exit {
            self.patch_jump(exit);
        }
        self.end_scope();
    }
}
