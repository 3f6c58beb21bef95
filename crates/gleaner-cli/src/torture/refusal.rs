//! Which of a trial's system calls fail.

use std::fmt;
use std::str::FromStr;

use gleaner_core::faults::{self, Call};
use gleaner_torture::Tally;

const NAMES: [(&str, Call); 2] = [("mapping", Call::Mapping), ("thread", Call::Thread)];

#[derive(Clone, Copy, Debug)]
pub(super) struct Refusal {
    pub(super) call: Call,
    number: u64,
    /// Whether every later call fails too.
    lasts: bool,
}

impl Refusal {
    /// Every way to refuse the calls that an undisturbed run made.
    pub(super) fn each(tally: Tally) -> impl Iterator<Item = Self> {
        [(Call::Mapping, tally.mappings), (Call::Thread, tally.threads)].into_iter().flat_map(
            |(call, count)| {
                (0..count).flat_map(move |number| [false, true].map(|lasts| Self { call, number, lasts }))
            },
        )
    }

    pub(super) fn schedule(self) {
        faults::refuse(
            self.call,
            self.number..if self.lasts { u64::MAX } else { self.number.saturating_add(1) },
        );
    }
}

impl FromStr for Refusal {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (name, numbers) = text.split_once('=')?;
            let (_, call) = NAMES.into_iter().find(|(known, _)| *known == name)?;
            let number = numbers.strip_suffix("..").unwrap_or(numbers).parse().ok()?;
            Some(Self { call, number, lasts: numbers.ends_with("..") })
        };
        parse().ok_or("expected `mapping` or `thread` and a number, as in `mapping=3` or `thread=0..`")
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}{}", NAMES[self.call as usize].0, self.number, if self.lasts { ".." } else { "" })
    }
}
