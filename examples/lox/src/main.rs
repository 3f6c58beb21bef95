//! A bytecode VM for Lox, the language of *Crafting Interpreters*, on Gleaner's safe API.
//!
//! `value` declares what lives in the heap; `vm` shows how to run on it.

#![forbid(unsafe_code)]

mod bytecode;
mod compiler;
mod error;
mod repl;
mod source;
mod value;
mod vm;

use std::env;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use gleaner::{Heap, Mutator, Options};

use error::Error;
use vm::Vm;

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            error.report();
            error.exit_code().into()
        }
    }
}

fn run() -> Result<(), Error> {
    let arguments: Vec<PathBuf> = env::args_os().skip(1).map(PathBuf::from).collect();
    let script = match arguments.as_slice() {
        [] => None,
        [path] if !path.to_string_lossy().starts_with('-') || path.exists() => Some(path),
        _ => return Err(Error::Usage("Usage: lox [path]".into())),
    };
    let heap: Heap = Heap::new(Options::new()).map_err(|error| Error::Usage(format!("lox: {error}")))?;
    heap.attach(|m| match script {
        Some(path) => run_file(m, path),
        None => repl::run(m),
    })
    .expect("this thread has no other mutator")
}

fn run_file(m: &mut Mutator, path: &Path) -> Result<(), Error> {
    let source = source::read(path)?;
    let mut vm = Vm::new(m);
    vm.host.file = path.display().to_string();
    let script = compiler::compile(&source, &mut vm.host.symbols)?;
    vm.run(m, &script)
}
