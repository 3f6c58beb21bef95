//! `lisp FILE` runs a program, and `lisp` alone is a prompt.

#![forbid(unsafe_code)]

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::{env, fs, thread};

use gleaner::{Heap, Mutator, Options};
use lisp::{Error, Lisp};

type Failure = Box<dyn std::error::Error + Send + Sync>;

fn main() -> ExitCode {
    let interpreter = thread::Builder::new().stack_size(lisp::STACK_BYTES).spawn(run);
    match interpreter
        .map_err(Failure::from)
        .and_then(|thread| thread.join().expect("the interpreter panicked"))
    {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("lisp: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<(), Failure> {
    let source = match env::args_os().skip(1).map(PathBuf::from).collect::<Vec<_>>().as_slice() {
        [] => None,
        [path] if !path.to_string_lossy().starts_with('-') => {
            Some(fs::read_to_string(path).map_err(|error| format!("{}: {error}", path.display()))?)
        }
        _ => return Err("usage: lisp [FILE]".into()),
    };
    Ok(Heap::new(Options::new())?.attach(|m| {
        let mut lisp = Lisp::new(m)?;
        match source {
            Some(source) => lisp.run(m, &source, |_| Ok(())),
            None => prompt(m, &mut lisp),
        }
    })??)
}

fn prompt(m: &mut Mutator, lisp: &mut Lisp) -> Result<(), Error> {
    let mut entry = String::new();
    loop {
        // A wait belongs in `blocking`, which lets the collector pause without this thread.
        let length = m.blocking(|| {
            io::stdout().write_all(if entry.is_empty() { b"> " } else { b". " })?;
            io::stdout().flush()?;
            io::stdin().read_line(&mut entry)
        })?;
        match lisp.run(m, &entry, |result| writeln!(io::stdout(), "{result}")) {
            Err(Error::Unfinished(_)) if length > 0 => continue,
            Err(Error::Program(problem)) => eprintln!("{problem}"),
            result => result?,
        }
        if length == 0 {
            return Ok(writeln!(io::stdout())?);
        }
        entry.clear();
    }
}
