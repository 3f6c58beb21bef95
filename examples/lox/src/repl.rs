//! The interactive prompt. Globals last from one entry to the next, and errors do not end it.

use std::io::{self, BufRead, Read, Write};

use gleaner::Mutator;

use crate::compiler::compile;
use crate::error::Error;
use crate::source;
use crate::vm::Vm;

pub fn run(m: &mut Mutator) -> Result<(), Error> {
    let mut vm = Vm::new(m);
    loop {
        let mut entry = Vec::new();
        if !read_line(m, "> ", &mut entry)? {
            return writeln!(io::stdout()).map_err(Error::Output);
        }
        match evaluate(m, &mut vm, entry) {
            Err(error @ (Error::Compile(_) | Error::Runtime(_))) => error.report(),
            result => result?,
        }
    }
}

fn evaluate(m: &mut Mutator, vm: &mut Vm, mut entry: Vec<u8>) -> Result<(), Error> {
    loop {
        match compile(&source::decode(&entry)?, &mut vm.host.symbols) {
            Ok(script) => return vm.run(m, &script),
            Err(errors) if errors.unfinished && read_line(m, ". ", &mut entry)? => {}
            Err(errors) => return Err(errors.into()),
        }
    }
}

/// Adds a line to `entry`. Returns false at the end of the input.
fn read_line(m: &mut Mutator, prompt: &str, entry: &mut Vec<u8>) -> Result<bool, Error> {
    // A wait belongs in `blocking`, which lets the collector pause without this thread.
    m.blocking(|| {
        write!(io::stdout(), "{prompt}").and_then(|()| io::stdout().flush()).map_err(Error::Output)?;
        match io::stdin().lock().take(source::MAX_BYTES + 1).read_until(b'\n', entry) {
            Ok(length) => Ok(length > 0),
            Err(error) => Err(Error::Input(format!("Could not read the input: {error}."))),
        }
    })
}
