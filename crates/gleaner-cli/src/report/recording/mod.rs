//! The report of a recording.

mod charts;
mod findings;
mod plot;
mod read;
mod tables;

use std::ops::{Range, RangeInclusive};
use std::path::Path;
use std::time::Duration;

use gleaner_core::observe::Utilisation;
use read::{Pause, Recording};

use super::document::Document;
use super::units::{count, number, percent, round_time, share, time};

/// The pauses to report on, and the stretch of time that they fell in.
struct Run<'a> {
    pauses: &'a [Pause],
    period: Range<Duration>,
    paused: Duration,
}

impl Run<'_> {
    fn length(&self) -> Duration {
        self.period.end - self.period.start
    }

    fn longest(&self) -> Option<&Pause> {
        self.pauses.iter().max_by_key(|pause| pause.length())
    }

    fn is_conservative(&self) -> bool {
        self.pauses.last().is_none_or(|pause| pause.is_conservative)
    }

    /// The pause goal. The conservative heap has one only in incremental mode.
    fn goal(&self) -> Option<Duration> {
        self.pauses.last()?.goal
    }

    /// The least share of any window of each length that pauses left to the program.
    fn minimum_utilisation(&self, windows: &[Duration]) -> Vec<(Duration, f64)> {
        let mut utilisation = Utilisation::new(windows);
        self.pauses.iter().for_each(|pause| utilisation.add(pause.span.start, pause.length()));
        utilisation.most_paused().map(|(window, paused)| (window, 1.0 - share(paused, window))).collect()
    }

    fn facts(&self) -> Vec<(&'static str, String)> {
        let paused = format!("{} ({})", time(self.paused), percent(share(self.paused, self.length())));
        let mut facts = vec![
            ("Run time", time(self.length())),
            ("Collections", number(self.pauses.len())),
            ("Paused", paused),
        ];
        facts.extend(self.longest().map(|pause| ("Longest pause", time(pause.length()))));
        let missed = self.pauses.iter().filter(|pause| pause.missed_goal()).count();
        facts.extend(
            self.goal()
                .map(|goal| ("Over the goal", format!("{} over {}", number(missed), round_time(goal)))),
        );
        facts.extend(
            self.pauses.iter().map(|pause| pause.before).max().map(|most| ("Most in use", most.to_string())),
        );
        facts
    }
}

pub(super) fn explain(text: &[u8], chosen: Option<RangeInclusive<u64>>) -> Result<Document, String> {
    let Recording { program, mut pauses, end, layouts, damage } = Recording::read(text)?;
    let whole = count(pauses.len(), "collection");
    let mut notices = Vec::from_iter(match (damage, end) {
        (Some(damage), _) => {
            Some(format!("The recording is damaged: {damage}. It was read up to there: {whole}."))
        }
        (None, None) => Some(format!(
            "The recording was cut short: the program crashed, skipped its exit handlers or is still running, \
             or the disk was full. It was read up to the cut: {whole}."
        )),
        (None, Some(_)) => None,
    });
    let (mut start, mut end) = (Duration::ZERO, end.unwrap_or_default());
    if let Some(chosen) = chosen {
        let is_chosen = |pause: &Pause| chosen.contains(&pause.number);
        let asked = format!("from {} to {}", chosen.start(), chosen.end());
        let Some(first) = pauses.iter().position(is_chosen) else {
            return Err(format!("has {whole}, and none is numbered {asked}"));
        };
        // The period includes the time that the program ran before the first chosen pause.
        let previous = pauses[..first].last().map_or(Duration::ZERO, |pause| pause.span.end());
        (start, end) = (previous.min(pauses[first].span.start), Duration::ZERO);
        pauses.retain(is_chosen);
        notices.push(format!("Of the recording's {whole}, this report covers only those {asked}."));
    }
    let end = pauses.iter().map(|pause| pause.span.end()).fold(end, Duration::max);
    let run = Run { pauses: &pauses, period: start..end, paused: pauses.iter().map(Pause::length).sum() };
    let program = Path::new(&program).file_name().map_or("a program".into(), |name| name.to_string_lossy());
    Ok(Document {
        title: format!("Collections in {program}"),
        notices,
        facts: run.facts(),
        findings: findings::find(&run),
        sections: charts::all(&run).into_iter().chain(tables::all(&run, &layouts)).collect(),
    })
}
