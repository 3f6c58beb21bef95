//! `gleaner completions` and `gleaner manual`: the command's help, for shells and for `man`.

use std::io::{self, Write};
use std::path::Path;

use clap::Command;
pub use clap_complete::Shell;

use crate::Failure;

/// Prints the script that completes `command` in `shell`.
pub fn print_completions(mut command: Command, shell: Shell) -> Result<(), Failure> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "gleaner", &mut script);
    io::stdout().write_all(&script).map_err(Failure::Output)
}

/// Writes a page for `command` and one for each of its subcommands.
pub fn write_manual(command: Command, folder: &Path) -> Result<(), Failure> {
    std::fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(command, folder))
        .map_err(|error| Failure::Run(format!("cannot write the manual to {}: {error}", folder.display())))
}
