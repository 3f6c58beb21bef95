//! Mutates the samples at random. Each mutant must get a proper error, or bytecode that the VM can trust.
//!
//! `LOX_FUZZ_SEEDS=1000000 cargo test -p lox fuzz` runs more than the usual number.

use std::{env, panic};

use fastrand::Rng;

use super::compile;
use super::scanner::{Kind, Scanner};
use crate::bytecode::{Capture, Constant, Op, Prototype, Symbols};
use crate::source;

const CORPUS: [&str; 5] = [
    include_str!("../../samples/queue.lox"),
    include_str!("../../samples/streams.lox"),
    include_str!("../../samples/strings.lox"),
    include_str!("../../samples/trees.lox"),
    "{ var a = -1.5; class A { init() { return; } } class B < A { m(x) { fun f() { a = super.m; return this; }
       for (;;) { var b; fun g() { b = !x and a or f; } if (b != a) return g; else if (true) {} else b / 2; }
     } } }",
];

fn tokens(text: &str) -> Vec<&[u8]> {
    let mut scanner = Scanner::new(text);
    let all = std::iter::repeat_with(|| scanner.next_token());
    all.take_while(|token| token.kind != Kind::End).map(|token| token.text.as_bytes()).collect()
}

fn mutant(rng: &mut Rng, corpus: &[Vec<&[u8]>]) -> Vec<u8> {
    let mut words = corpus[rng.usize(..corpus.len())].clone();
    for _ in 0..rng.usize(1..4) {
        let donor = &corpus[rng.usize(..corpus.len())];
        let graft = donor[rng.usize(..donor.len())..].iter().copied();
        let at = rng.usize(..=words.len());
        if rng.bool() {
            words.splice(at..words.len().min(at + rng.usize(..3)), graft.take(rng.usize(..3)));
        } else {
            // A whole statement in a new place often still compiles, which tests the code generator.
            let at =
                words[..at].iter().rposition(|&word| word == b";" || word == b"{").map_or(0, |at| at + 1);
            let statement = graft.skip_while(|&word| word != b";").skip(1).take_while(|&word| word != b";");
            words.splice(at..at, statement.chain([&b";"[..]]));
        }
    }
    let mut bytes = words.join(&b"\n"[..]);
    match rng.u8(..8) {
        0 => bytes.truncate(rng.usize(..=bytes.len())),
        1 => bytes.insert(rng.usize(..=bytes.len()), rng.u8(..)),
        2 => drop(bytes.splice(..0, rng.char(..).to_string().into_bytes())),
        _ => {}
    }
    bytes
}

/// Follows every path, checking each operand and that the stack has one depth at each instruction.
fn verify(function: &Prototype) {
    let Prototype { code, constants, captures, lines, arity, .. } = function;
    assert_eq!(code.len(), lines.len());
    let mut depths = vec![None; code.len()];
    let mut paths = vec![(0, u32::from(*arity) + 1)];
    while let Some((at, depth)) = paths.pop() {
        if let Some(known) = depths[at].replace(depth) {
            assert_eq!(known, depth, "paths to instruction {at} disagree");
            continue;
        }
        let exists = |variable, locals| match variable {
            Capture::Local(slot) => slot < locals,
            Capture::Upvalue(index) => (index as usize) < captures.len(),
        };
        match code[at] {
            Op::GetLocal(slot) | Op::SetLocal(slot) => assert!(exists(Capture::Local(slot), depth)),
            Op::GetUpvalue(index) | Op::SetUpvalue(index) => assert!(exists(Capture::Upvalue(index), depth)),
            Op::Constant(index) => assert!(!matches!(constants[index as usize], Constant::Function(_))),
            Op::Class(index) => assert!(matches!(constants[index as usize], Constant::String(_))),
            Op::Closure(index) => {
                let Constant::Function(inner) = &constants[index as usize] else { panic!("not a function") };
                // A local function may capture the slot that it is about to fill.
                assert!(inner.captures.iter().all(|&capture| exists(capture, depth + 1)));
                verify(inner);
            }
            Op::JumpIfFalse(target) => paths.push((target as usize, depth - 1)),
            Op::Jump(target) | Op::Loop(target) | Op::And(target) | Op::Or(target) => {
                paths.push((target as usize, depth));
            }
            _ => {}
        }
        let (pops, pushes) = stack_effect(code[at]);
        assert!(pops < depth, "instruction {at} pops the callee");
        if !matches!(code[at], Op::Jump(_) | Op::Loop(_) | Op::Return) {
            paths.push((at + 1, depth - pops + pushes));
        }
    }
}

fn stack_effect(op: Op) -> (u32, u32) {
    use Op::*;
    match op {
        Jump(_) | Loop(_) => (0, 0),
        Constant(_) | Nil | True | False | Closure(_) | Class(_) => (0, 1),
        GetLocal(_) | GetUpvalue(_) | GetGlobal(_) => (0, 1),
        Pop | CloseUpvalue | DefineGlobal(_) | Print | JumpIfFalse(_) | And(_) | Or(_) | Return => (1, 0),
        SetLocal(_) | SetUpvalue(_) | SetGlobal(_) | GetProperty(_) | Not | Negate => (1, 1),
        SetProperty(_) | GetSuper(_) | Inherit | Method(_) => (2, 1),
        Equal | Less | LessEqual | Greater | GreaterEqual | Add | Subtract | Multiply | Divide => (2, 1),
        Call(count) | Invoke(_, count) => (u32::from(count) + 1, 1),
        InvokeSuper(_, count) => (u32::from(count) + 2, 1),
    }
}

/// Returns whether it compiled.
fn check(bytes: &[u8]) -> bool {
    let Ok(text) = source::decode(bytes) else { return false };
    let Err(errors) = compile(&text, &mut Symbols::new()).map(|script| verify(&script)) else { return true };
    for message in errors.messages {
        let line = message.strip_prefix("[line ").and_then(|rest| rest.split_once("] Error")).unwrap().0;
        assert!((1..=text.split('\n').count()).contains(&line.parse().unwrap()), "{message}");
    }
    false
}

#[test]
fn mutants_are_refused_or_compile_to_sound_code() {
    let seeds = env::var("LOX_FUZZ_SEEDS").map_or(20_000, |count| count.parse().expect("LOX_FUZZ_SEEDS"));
    assert!(CORPUS.iter().all(|text| check(text.as_bytes())));
    let corpus = CORPUS.map(tokens);
    let compiles = |&seed: &u64| {
        let bytes = mutant(&mut Rng::with_seed(seed), &corpus);
        panic::catch_unwind(|| check(&bytes))
            .unwrap_or_else(|_| panic!("seed {seed}:\n{}", String::from_utf8_lossy(&bytes)))
    };
    let compiled = (0..seeds).filter(compiles).count() as u64;
    assert!((seeds / 20..seeds / 2).contains(&compiled), "{compiled} of {seeds} mutants compiled");
}
