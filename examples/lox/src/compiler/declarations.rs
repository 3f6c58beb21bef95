//! Declarations of variables, functions and classes.

use super::scanner::Kind;
use super::{Compiler, Role};
use crate::bytecode::{Constant, Op, Symbols};

impl<'s> Compiler<'s> {
    pub(super) fn declaration(&mut self) {
        if self.tokens.accept(Kind::Class) {
            self.nested(Self::class_declaration);
        } else if self.tokens.accept(Kind::Fun) {
            self.nested(Self::function_declaration);
        } else if self.tokens.accept(Kind::Var) {
            self.variable_declaration();
        } else {
            self.statement();
        }
        self.tokens.recover();
    }

    fn declare_next(&mut self, message: &str) -> &'s str {
        let name = self.tokens.expect_name(message);
        self.declare(name);
        name
    }

    pub(super) fn variable_declaration(&mut self) {
        let name = self.declare_next("Expect variable name.");
        if self.tokens.accept(Kind::Equal) {
            self.expression();
        } else {
            self.emit(Op::Nil);
        }
        self.tokens.expect(Kind::Semicolon, "Expect ';' after variable declaration.");
        self.define(name);
    }

    fn function_declaration(&mut self) {
        let name = self.declare_next("Expect function name.");
        // Its body may call it.
        self.mark_ready();
        self.function(name, Role::Function);
        self.define(name);
    }

    fn function(&mut self, name: &str, role: Role) {
        self.begin_function(name, role);
        self.begin_scope();
        self.tokens.expect(Kind::LeftParen, "Expect '(' after function name.");
        let mut more = !self.tokens.at(Kind::RightParen);
        while more {
            match self.current().prototype.arity.checked_add(1) {
                Some(arity) => self.current().prototype.arity = arity,
                None => self.tokens.error_at(self.tokens.next, "Can't have more than 255 parameters."),
            }
            self.declare_next("Expect parameter name.");
            self.mark_ready();
            more = self.tokens.accept(Kind::Comma);
        }
        self.tokens.expect(Kind::RightParen, "Expect ')' after parameters.");
        self.tokens.expect(Kind::LeftBrace, "Expect '{' before function body.");
        self.block();
        let prototype = self.end_function();
        self.emit_constant(Op::Closure, Constant::Function(Box::new(prototype)));
    }

    fn class_declaration(&mut self) {
        let name = self.declare_next("Expect class name.");
        self.emit_constant(Op::Class, Constant::String(name.into()));
        self.define(name);

        self.begin_scope();
        let has_superclass = self.tokens.accept(Kind::Less);
        if has_superclass {
            self.superclass(name);
        }
        let enclosing = self.class_has_superclass.replace(has_superclass);
        self.emit_read(name);
        self.tokens.expect(Kind::LeftBrace, "Expect '{' before class body.");
        while !self.tokens.at(Kind::RightBrace) && !self.tokens.at(Kind::End) {
            self.method();
        }
        self.tokens.expect(Kind::RightBrace, "Expect '}' after class body.");
        self.emit(Op::Pop);
        self.class_has_superclass = enclosing;
        self.end_scope();
    }

    /// The superclass stays on the stack as a local named `super`, for methods to capture.
    fn superclass(&mut self, subclass: &'s str) {
        let name = self.tokens.expect_name("Expect superclass name.");
        self.emit_read(name);
        if name == subclass {
            self.tokens.error("A class can't inherit from itself.");
        }
        self.declare("super");
        self.mark_ready();
        self.emit_read(subclass);
        self.emit(Op::Inherit);
    }

    fn method(&mut self) {
        let name = self.tokens.expect_name("Expect method name.");
        let symbol = self.symbols.intern(name);
        self.function(name, if symbol == Symbols::INIT { Role::Initializer } else { Role::Method });
        self.emit(Op::Method(symbol));
    }
}
