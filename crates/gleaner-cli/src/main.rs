//! The `gleaner` command.

#![forbid(unsafe_code)]

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use gleaner_cli::{Failure, bench, help, profile, report, run, torture};

/// Instruments for the Gleaner garbage collector. With no command, shows a short run.
#[derive(Parser)]
#[command(name = "gleaner", version)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Runs benchmark workloads, and prints their times and pauses
    Bench(bench::Arguments),
    /// Runs a program that was built for libgc on Gleaner
    Run(run::Arguments),
    /// Explains a recording, a heap snapshot or a heap profile, in the terminal or as a web page
    Report(report::Arguments),
    /// Puts the names of native functions into heap profiles, for pprof or for another machine
    Symbolize(profile::Arguments),
    /// Checks both heaps with seeded random programs
    Torture(torture::Arguments),
    /// Prints the script that completes this command in a shell
    Completions { shell: help::Shell },
    /// Writes the manual pages into a folder
    #[command(hide = true)]
    Manual { folder: PathBuf },
}

fn main() -> ExitCode {
    let outcome = match Arguments::parse().command {
        Some(Command::Bench(arguments)) => bench::run(&arguments),
        Some(Command::Run(arguments)) => run::run(&arguments),
        Some(Command::Report(arguments)) => report::run(&arguments),
        Some(Command::Symbolize(arguments)) => profile::run(&arguments),
        Some(Command::Torture(arguments)) => torture::run(&arguments),
        Some(Command::Completions { shell }) => help::print_completions(Arguments::command(), shell),
        Some(Command::Manual { folder }) => help::write_manual(Arguments::command(), &folder),
        None => bench::demonstrate(),
    };
    outcome.map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}
