//! The ways in which `lox` fails, and the exit code of each.

use std::io::{self, Write};

pub enum Error {
    Usage(String),
    Compile(String),
    Runtime(String),
    Input(String),
    Output(io::Error),
}

impl Error {
    pub fn exit_code(&self) -> u8 {
        match self {
            Self::Usage(_) => 64,
            Self::Compile(_) => 65,
            Self::Runtime(_) => 70,
            Self::Input(_) | Self::Output(_) => 74,
        }
    }

    pub fn report(&self) {
        let message = match self {
            Self::Usage(text) | Self::Compile(text) | Self::Runtime(text) | Self::Input(text) => text,
            // The reader has all that it wants, as in `lox script | head`.
            Self::Output(error) if error.kind() == io::ErrorKind::BrokenPipe => return,
            Self::Output(error) => &format!("Could not write the output: {error}."),
        };
        // If standard error is closed there is nowhere left to complain.
        let _ = writeln!(io::stderr(), "{message}");
    }
}
