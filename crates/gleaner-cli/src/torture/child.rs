//! One trial's process, from inside and from outside.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{self, Command, Stdio};
use std::time::Duration;
use std::{env, panic, thread};

use gleaner_core::faults::Call;
use gleaner_core::os;
use gleaner_torture::{Tally, Trial};
use wait_timeout::ChildExt;

use super::refusal::Refusal;
use crate::Failure;

/// The time limit of a trial, which is hundreds of times what one takes.
const TIME_LIMIT: Duration = Duration::from_secs(300);
/// Every message about a refused mapping contains this.
const CLEAR_ERROR: &str = "the system refused";
/// The exit status of a trial that has panicked.
const PANICKED: i32 = 101;

pub(super) enum Outcome {
    Passed(Tally),
    /// It ended with a clear error about a refused mapping.
    GaveUp,
}

pub(super) fn run(trial: &Trial, refusal: Option<Refusal>) -> Result<(), Failure> {
    // Other threads could wait for ever for one that has panicked.
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        process::exit(PANICKED);
    }));
    if let Some(refusal) = refusal {
        refusal.schedule();
    }
    let tally = trial.run().map_err(|error| Failure::Run(error.to_string()))?;
    serde_json::to_writer(io::stdout(), &tally).map_err(|error| Failure::Output(error.into()))
}

pub(super) fn supervise(trial: &Trial, refusal: Option<Refusal>) -> Result<Outcome, Failure> {
    let cannot_run = |error: io::Error| Failure::Run(format!("cannot run a trial's process: {error}"));
    let flags = format!(
        "--seed {}{}",
        trial.seed,
        refusal.map(|call| format!(" --refuse {call}")).unwrap_or_default()
    );
    let overrides = env::var_os("GLEANER_OPTIONS").unwrap_or_default();
    let overrides = overrides.to_string_lossy();
    let mut child = Command::new(env::current_exe().map_err(cannot_run)?)
        .args(["torture", "--child"])
        .args(flags.split(' '))
        .env("GLEANER_OPTIONS", format!("{},{}", trial.options, overrides.trim_start_matches('\u{feff}')))
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .map_err(cannot_run)?;

    let may_give_up = refusal.is_some_and(|refusal| refusal.call == Call::Mapping);
    let messages = BufReader::new(child.stderr.take().expect("it is piped"));
    let relay = thread::spawn(move || {
        let mut has_given_up = false;
        for line in messages.split(b'\n').map_while(Result::ok) {
            let line = String::from_utf8_lossy(&line);
            if may_give_up && line.starts_with("gleaner: ") && line.contains(CLEAR_ERROR) {
                has_given_up = true;
            } else {
                _ = writeln!(io::stderr(), "{line}");
            }
        }
        has_given_up
    });
    let status = child.wait_timeout(TIME_LIMIT).map_err(cannot_run)?;
    if status.is_none() {
        child.kill().and_then(|()| child.wait()).map_err(cannot_run)?;
    }
    let has_given_up = relay.join().expect("the relay does not panic");

    let ending = match status {
        Some(status) if status.success() => {
            let tally = serde_json::from_reader(child.stdout.take().expect("it is piped"));
            return tally.map(Outcome::Passed).map_err(|error| cannot_run(error.into()));
        }
        Some(status) if has_given_up && (matches!(status.code(), Some(1 | 2)) || os::has_aborted(status)) => {
            return Ok(Outcome::GaveUp);
        }
        Some(status) => format!("ended with {status}"),
        None => format!("did not finish in {} s", TIME_LIMIT.as_secs()),
    };
    let also = if overrides.is_empty() { "" } else { ", with the same GLEANER_OPTIONS" };
    Err(Failure::Run(format!(
        "{trial} {ending}. To replay it{also}, which may take several tries if it needs a race:\n    \
         gleaner torture {flags}"
    )))
}
