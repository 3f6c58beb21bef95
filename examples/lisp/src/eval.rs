//! Evaluation, which may collect at any depth.
//!
//! Whatever must outlast a call to `eval` is in a handle. A handle has no lifetime, so it is passed and
//! returned like any owned value. Using a plain value after such a call does not compile.

use gleaner::{Gc, Handle, Mutator, Request};

use crate::error::{Error, Result, with_room};
use crate::value::{Lambda, Pair, Scope, Value};
use crate::{Lisp, primitives};

type Val = Handle<Value<'static>>;
type Env = Handle<Gc<'static, Scope<'static>>>;

/// The limit on nested evaluations. Tail calls do not count.
const MAX_DEPTH: usize = 10_000;

enum Step {
    Done(Val),
    /// A tail call: evaluate this form next, in the scope that the step has left in its `Env`.
    Tail(Val),
}

impl Lisp {
    pub(crate) fn eval(&mut self, m: &mut Mutator, mut form: Val, env: &Env) -> Result<Val> {
        if self.depth == MAX_DEPTH {
            return Err(Error::Program(format!("recursion is deeper than {MAX_DEPTH}: use a tail call")));
        }
        self.depth += 1;
        let env = m.handle(env.get(m));
        let result = loop {
            match self.step(m, form, &env) {
                Ok(Step::Tail(next)) => form = next,
                Ok(Step::Done(value)) => break Ok(value),
                Err(error) => break Err(error),
            }
        };
        self.depth -= 1;
        result
    }

    fn step(&mut self, m: &mut Mutator, form: Val, env: &Env) -> Result<Step> {
        let (head, rest) = match form.get(m) {
            Value::Symbol(name) => return done(m, env.get(m).find(m, name)?.1),
            Value::Pair(pair) => (pair.0, m.handle(pair.1)),
            _ => return Ok(Step::Done(form)),
        };
        match if let Value::Symbol(name) = head { Gc::get(name) } else { "" } {
            "quote" => operands(m, &form).map(|[datum]| Step::Done(datum)),
            "if" => {
                let [test, then, otherwise] = operands(m, &form)?;
                Ok(Step::Tail(if self.eval(m, test, env)?.get(m).is_true() { then } else { otherwise }))
            }
            "cond" => {
                while let Some(clause) = next(m, &rest)? {
                    let test = first(m, &clause)?;
                    if self.eval(m, test, env)?.get(m).is_true() {
                        return self.sequence(m, clause, env);
                    }
                }
                done(m, Value::Void)
            }
            "and" => self.short_circuit(m, rest, env, false),
            "or" => self.short_circuit(m, rest, env, true),
            "begin" => self.sequence(m, rest, env),
            "lambda" => lambda(m, &first(m, &rest)?, &rest, env).map(Step::Done),
            "define" => {
                let target = first(m, &rest)?;
                let (name, value) = if let Value::Pair(_) = target.get(m) {
                    (first(m, &target)?, lambda(m, &target, &rest, env)?)
                } else {
                    let [name, value] = operands(m, &form)?;
                    (name, self.eval(m, value, env)?)
                };
                define(m, env, &name, &value)
            }
            "set!" => {
                let [name, value] = operands(m, &form)?;
                let value = self.eval(m, value, env)?;
                let name = name.get(m).symbol()?;
                env.get(m).find(m, name)?.0.define(m, name, value.get(m))?;
                done(m, Value::Void)
            }
            "let" => {
                let bindings = first(m, &rest)?;
                let inner = with_room(m, |m| Ok(m.handle(Scope::new(m, Some(env.get(m)))?)))?;
                while let Some(binding) = next(m, &bindings)? {
                    let [value] = operands(m, &binding)?;
                    let value = self.eval(m, value, env)?;
                    define(m, &inner, &first(m, &binding)?, &value)?;
                }
                env.set(m, inner.get(m));
                self.sequence(m, rest, env)
            }
            "collect" => {
                let [] = operands(m, &form)?;
                m.collect(Request::Full);
                done(m, Value::Void)
            }
            _ => self.call(m, form, env),
        }
    }

    fn call(&mut self, m: &mut Mutator, form: Val, env: &Env) -> Result<Step> {
        // Every loop is a call, so this one poll is enough.
        m.safepoint()?;
        let mut values = Vec::new();
        while let Some(operand) = next(m, &form)? {
            values.push(self.eval(m, operand, env)?);
        }
        let callee = values.remove(0);
        let result = with_room(m, |m| {
            let arguments: Vec<_> = values.iter().map(|value| value.get(m)).collect();
            Ok(m.handle(match callee.get(m) {
                Value::Primitive(index) => primitives::apply(self, m, index, &arguments)?,
                Value::Lambda(lambda) => {
                    env.set(m, bind(m, &lambda, &arguments)?);
                    lambda.body
                }
                other => return Err(Error::expected("a procedure", other)),
            }))
        })?;
        drop(values);
        if let Value::Lambda(_) = callee.get(m) {
            self.sequence(m, result, env)
        } else {
            Ok(Step::Done(result))
        }
    }

    fn sequence(&mut self, m: &mut Mutator, forms: Val, env: &Env) -> Result<Step> {
        while let Some(form) = next(m, &forms)? {
            if let Value::Nil = forms.get(m) {
                return Ok(Step::Tail(form));
            }
            self.eval(m, form, env)?;
        }
        done(m, Value::Void)
    }

    /// Evaluates `forms` until the truth of one is `decisive`.
    fn short_circuit(&mut self, m: &mut Mutator, forms: Val, env: &Env, decisive: bool) -> Result<Step> {
        while let Some(form) = next(m, &forms)? {
            if let Value::Nil = forms.get(m) {
                return Ok(Step::Tail(form));
            }
            let value = self.eval(m, form, env)?;
            if value.get(m).is_true() == decisive {
                return Ok(Step::Done(value));
            }
        }
        done(m, Value::Bool(!decisive))
    }
}

fn done<'m>(m: &'m Mutator, value: Value<'m>) -> Result<Step> {
    Ok(Step::Done(m.handle(value)))
}

fn lambda(m: &mut Mutator, parameters: &Val, body: &Val, env: &Env) -> Result<Val> {
    with_room(m, |m| {
        let lambda = Lambda { parameters: parameters.get(m), body: body.get(m), scope: env.get(m) };
        Ok(m.handle(Value::Lambda(m.try_alloc(lambda)?)))
    })
}

fn define(m: &mut Mutator, env: &Env, name: &Val, value: &Val) -> Result<Step> {
    with_room(m, |m| env.get(m).define(m, name.get(m).symbol()?, value.get(m)))?;
    done(m, Value::Void)
}

/// The scope of a call.
fn bind<'m>(m: &'m Mutator, lambda: &Lambda<'m>, arguments: &[Value<'m>]) -> Result<Gc<'m, Scope<'m>>> {
    let scope = Scope::new(m, Some(lambda.scope))?;
    let (mut parameters, mut unbound) = (lambda.parameters, arguments);
    while let (Value::Pair(pair), [argument, rest @ ..]) = (parameters, unbound) {
        scope.define(m, pair.0.symbol()?, *argument)?;
        (parameters, unbound) = (pair.1, rest);
    }
    match (parameters, unbound) {
        (Value::Nil, []) => {}
        (Value::Symbol(name), _) => scope.define(m, name, Value::list(m, unbound, Value::Nil)?)?,
        _ => {
            let (parameters, count) = (lambda.parameters.brief(), arguments.len());
            return Err(Error::Program(format!("expected the arguments {parameters}, but got {count}")));
        }
    }
    Ok(scope)
}

/// Takes the first item off the list in a handle, unless it is empty.
pub(crate) fn next(m: &Mutator, list: &Val) -> Result<Option<Val>> {
    if let Value::Nil = list.get(m) { Ok(None) } else { first(m, list).map(Some) }
}

/// Takes the first item off the list in a handle.
fn first(m: &Mutator, list: &Val) -> Result<Val> {
    let Pair(first, rest) = *list.get(m).pair()?;
    list.set(m, rest);
    Ok(m.handle(first))
}

/// The items of `form` after its first, of which there must be `N`.
fn operands<const N: usize>(m: &Mutator, form: &Val) -> Result<[Val; N]> {
    let (rest, mut items) = (m.handle(form.get(m).pair()?.1), Vec::new());
    while let Some(item) = next(m, &rest)? {
        items.push(item);
    }
    items.try_into().map_err(|_| Error::expected(&format!("a form of {} items", N + 1), form.get(m)))
}
