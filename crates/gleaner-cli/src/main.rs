//! The `gleaner` command.

#![forbid(unsafe_code)]

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use gleaner_cli::{Failure, bench, report, run, torture};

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
    /// Explains a recording or a heap snapshot, in the terminal or as a web page
    Report(report::Arguments),
    /// Checks both heaps with seeded random programs
    Torture(torture::Arguments),
}

fn main() -> ExitCode {
    let outcome = match Arguments::parse().command {
        Some(Command::Bench(arguments)) => bench::run(&arguments),
        Some(Command::Run(arguments)) => run::run(&arguments),
        Some(Command::Report(arguments)) => report::run(&arguments),
        Some(Command::Torture(arguments)) => torture::run(&arguments),
        None => bench::demonstrate(),
    };
    outcome.map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}
