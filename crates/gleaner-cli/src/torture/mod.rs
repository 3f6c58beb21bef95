//! `gleaner torture`: runs the seeded trials of `gleaner_torture` until one fails.
//!
//! Each trial runs in a child process, which prints its tally as JSON. Running them in this process would be quicker,
//! but a crash or a hang could then not be reported with its seed, and a process can have only one conservative heap.
//!
//! With `--faults`, a first run counts the seed's mappings and thread starts, and the seed is then run again with
//! each of those calls refused in turn. Such a run must pass, or else end with a clear error about a refused mapping.

mod child;
mod refusal;

use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::time::{Duration, Instant};

use child::Outcome;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use gleaner::Options;
use gleaner_torture::{Subject, Tally, Trial};
use refusal::Refusal;

use crate::Failure;

const USUAL_TIME: Duration = Duration::from_secs(10);

/// The flags of `gleaner torture`.
#[derive(clap::Args, Debug)]
#[command(after_help = "GLEANER_OPTIONS (such as `verify,log`) overrides the options that a seed chooses.")]
pub struct Arguments {
    /// The first seed, and the only one unless --seconds or --seeds is given [default: a random one]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    seed: Option<u64>,

    /// Start one seed after another for this long [default: 10]
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: Option<u32>,

    /// Stop after this many seeds
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = clap::value_parser!(u32).range(1..))]
    seeds: Option<u32>,

    /// Skip the seeds that try anything else
    #[arg(long, value_name = "SUBJECT", value_parser = subject_parser())]
    only: Option<Subject>,

    /// Run each seed again and again, with each of its mappings and thread starts refused in turn
    #[arg(long)]
    faults: bool,

    /// Refuse one call, as in `mapping=3` or `thread=0`, or all from one on, as in `mapping=3..`
    #[arg(long, value_name = "CALL=N", conflicts_with = "faults")]
    refuse: Option<Refusal>,

    /// Run the seed in this process and print its tally, for a parent process
    #[arg(long, hide = true, requires = "seed")]
    child: bool,
}

fn subject_parser() -> impl TypedValueParser<Value = Subject> {
    PossibleValuesParser::new(Subject::ALL.map(Subject::name))
        .try_map(|name| Subject::ALL.into_iter().find(|subject| subject.name() == name).ok_or("unknown"))
}

/// Runs seeds until one fails or enough have passed.
pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let Arguments { seed, seconds, seeds, only, faults, refuse, child } = *arguments;
    let first = seed.unwrap_or_else(|| RandomState::new().hash_one(0) % 1_000_000_000);
    if child {
        return child::run(&Trial::new(first), refuse);
    }
    _ = Options::new().apply_env()?;
    let count = seeds.or((seed.is_some() && seconds.is_none()).then_some(1));
    let time = seconds.map(|seconds| Duration::from_secs(seconds.into()));
    let time = time.unwrap_or(if count.is_some() { Duration::MAX } else { USUAL_TIME });

    let (start, mut progress) = (Instant::now(), Progress::default());
    let trials = (0..).map(|offset| Trial::new(first.wrapping_add(offset)));
    let wanted = trials.filter(|trial| only.is_none_or(|subject| subject == trial.subject));
    for trial in wanted.take(count.map_or(usize::MAX, |count| count as usize)) {
        let tally = progress.attempt(&trial, refuse)?;
        for refusal in Refusal::each(tally).filter(|_| faults) {
            progress.attempt(&trial, Some(refusal))?;
        }
        progress.seeds[trial.subject as usize] += 1;
        if start.elapsed() >= time {
            break;
        }
    }
    progress.print(first, start.elapsed()).map_err(Failure::Output)
}

#[derive(Default)]
struct Progress {
    seeds: [u64; Subject::ALL.len()],
    tally: Tally,
    /// The runs with a refused call that finished, and that ended with a clear error.
    carried_on: u64,
    gave_up: u64,
}

impl Progress {
    fn attempt(&mut self, trial: &Trial, refusal: Option<Refusal>) -> Result<Tally, Failure> {
        match child::supervise(trial, refusal)? {
            Outcome::Passed(tally) => {
                self.tally += tally;
                self.carried_on += u64::from(refusal.is_some());
                Ok(tally)
            }
            Outcome::GaveUp => {
                self.gave_up += 1;
                Ok(Tally::default())
            }
        }
    }

    fn print(&self, first: u64, time: Duration) -> io::Result<()> {
        let Self { seeds, tally, carried_on, gave_up } = self;
        let each = Subject::ALL.map(|subject| format!("{} {}", subject.name(), seeds[subject as usize]));
        let out = &mut io::stdout();
        writeln!(out, "No failure in {:.1} s, from seed {first}.", time.as_secs_f64())?;
        writeln!(out, "seeds: {} ({})", seeds.iter().sum::<u64>(), each.join(", "))?;
        let Tally { pauses, marking_cycles, mixed_pauses, full_collections, failed_evacuations, .. } = tally;
        writeln!(
            out,
            "pauses: {pauses} (remark {marking_cycles}, mixed {mixed_pauses}, full {full_collections})"
        )?;
        let Tally { parallel_evacuations, parallel_markings, .. } = tally;
        writeln!(
            out,
            "precise pauses with help: copying {parallel_evacuations}, marking {parallel_markings}"
        )?;
        writeln!(out, "runs with failed evacuation: {failed_evacuations}")?;
        if carried_on + gave_up > 0 {
            let runs = carried_on + gave_up;
            writeln!(
                out,
                "runs with a refused call: {runs} (carried on {carried_on}, clear error {gave_up})"
            )?;
        }
        Ok(())
    }
}
