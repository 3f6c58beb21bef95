//! A recording's figures.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use gleaner_core::memory::Bytes;
use gleaner_core::observe::{Cause, Phase, RootKind};

use super::read::{Pause, Span, Worker};
use super::{Run, charts};
use crate::report::document::Column::{Figures, Shares, Words};
use crate::report::document::{Body, Entry, Section};
use crate::report::units::{count, number, percent, share, time, total};

const MOST_PAUSES: usize = 20;
const MOST_LAYOUTS: usize = 10;

pub(super) fn all(run: &Run<'_>, layouts: &[(String, usize)]) -> Vec<Section> {
    [kinds(run), phases(run), roots(run), commonest(layouts), workers(run), longest(run)]
        .into_iter()
        .flatten()
        .collect()
}

fn kinds(run: &Run<'_>) -> Option<Section> {
    let mut lengths = BTreeMap::<_, Vec<Duration>>::new();
    run.pauses.iter().for_each(|pause| lengths.entry(pause.kind_name()).or_default().push(pause.length()));
    let rows = lengths.into_iter().map(|(kind, mut lengths)| {
        lengths.sort_unstable();
        let percentile = |rank: usize| time(lengths[(lengths.len() * rank).div_ceil(100) - 1]);
        vec![
            kind.into(),
            number(lengths.len()),
            percentile(50),
            percentile(99),
            percentile(100),
            time(lengths.iter().sum()),
        ]
    });
    let columns = &[
        Words("kind"),
        Figures("pauses"),
        Figures("median"),
        Figures("99%"),
        Figures("longest"),
        Figures("total"),
    ];
    Section::table("Pauses by kind", "", columns, rows)
}

fn phases(run: &Run<'_>) -> Option<Section> {
    let rows = Phase::ALL.iter().filter_map(|&phase| {
        let times = || run.pauses.iter().map(|pause| pause.time_in(phase));
        let (longest, sum) = (times().max().filter(|it| !it.is_zero())?, times().sum());
        Some(vec![phase.to_string(), time(longest), time(sum), percent(share(sum, run.paused))])
    });
    let columns = &[Words("phase"), Figures("longest"), Figures("total"), Shares("of paused time")];
    Section::table("Paused time by phase", "", columns, rows)
}

fn roots(run: &Run<'_>) -> Option<Section> {
    let rows = RootKind::ALL.iter().filter_map(|&kind| {
        let all = run.pauses.iter().flat_map(|pause| &pause.roots);
        let costs: Vec<_> = all.filter(|(each, _)| *each == kind).map(|(_, cost)| cost).collect();
        let most = costs.iter().map(|cost| cost.slots).max().filter(|&most| most > 0)?;
        let (finding, processing): (Duration, Duration) =
            (costs.iter().map(|cost| cost.finding).sum(), costs.iter().map(|cost| cost.processing).sum());
        let part = percent(share(finding + processing, run.paused));
        Some(vec![kind.to_string(), number(most), time(finding), time(processing), part])
    });
    let columns = &[
        Words("kind"),
        Figures("most slots"),
        Figures("finding"),
        Figures("processing"),
        Shares("of paused time"),
    ];
    Section::table(
        "Roots",
        "Finding is listing the slots. Processing is what the collector does with them.",
        columns,
        rows,
    )
}

fn workers(run: &Run<'_>) -> Option<Section> {
    let mut turns = BTreeMap::<u16, Vec<&(Span, Worker)>>::new();
    for turn in run.pauses.iter().flat_map(|pause| &pause.workers) {
        turns.entry(turn.1.index).or_default().push(turn);
    }
    let rows = turns.into_iter().map(|(index, turns)| {
        let sum = |figure: fn(&Worker) -> usize| total(turns.iter().map(|(_, worker)| figure(worker)));
        let size = |figure| Bytes::new(sum(figure)).to_string();
        vec![
            index.to_string(),
            time(turns.iter().map(|(span, _)| span.length).sum()),
            time(turns.iter().map(|(_, worker)| worker.termination).sum()),
            number(sum(|it| it.steals)),
            size(|it| it.survived),
            size(|it| it.promoted),
            number(sum(|it| it.cards)),
            size(|it| it.waste),
            size(|it| it.undo_waste),
        ]
    });
    let columns = &[
        Words("worker"),
        Figures("tracing"),
        Figures("of that, idle"),
        Figures("steals"),
        Figures("survived"),
        Figures("promoted"),
        Figures("cards"),
        Figures("waste"),
        Figures("undo waste"),
    ];
    // The conservative heap copies nothing.
    let columns = &columns[..if run.is_conservative() { 4 } else { columns.len() }];
    Section::table(
        "Workers",
        "Worker 0 leads each pause, and calls in others when there is enough to share.",
        columns,
        rows,
    )
}

fn commonest(layouts: &[(String, usize)]) -> Option<Section> {
    let scanned = total(layouts.iter().map(|&(_, count)| count));
    let mut layouts: Vec<_> = layouts.iter().filter(|&&(_, count)| count > 0).collect();
    layouts.sort_by_key(|&&(_, count)| Reverse(count));
    let rows = layouts.into_iter().take(MOST_LAYOUTS).map(|(name, count)| {
        let words = match (name.parse::<u16>(), name.as_str()) {
            (Ok(0), _) => "no references".into(),
            (Ok(bits), _) => {
                (0..=bits.ilog2()).map(|word| if bits >> word & 1 == 1 { '■' } else { '□' }).collect()
            }
            (_, "bitmap-overflow") => "a reference beyond 16 words".into(),
            (_, "ref-array") => "array of references".into(),
            (_, "vtype-array") => "array of structs".into(),
            _ => String::new(),
        };
        vec![name.clone(), words, number(*count), percent(*count as f64 / scanned as f64)]
    });
    let columns = &[Words("layout"), Words("words"), Figures("scans"), Shares("share")];
    Section::table(
        "Commonest layouts",
        "The words after the header, up to the last reference: ■ holds one.",
        columns,
        rows,
    )
}

fn longest(run: &Run<'_>) -> Option<Section> {
    let mut pauses: Vec<_> = run.pauses.iter().collect();
    pauses.sort_by_key(|pause| Reverse(pause.length()));
    let entries: Vec<_> = pauses.into_iter().take(MOST_PAUSES).map(entry).collect();
    (!entries.is_empty()).then(|| Section {
        title: "Longest pauses",
        caption: "Open one to see its phases and workers. `--collections N` shows any other.".into(),
        body: Body::Entries(entries),
    })
}

fn entry(pause: &Pause) -> Entry {
    let phases = || {
        Phase::ALL.iter().map(|&phase| (phase, pause.time_in(phase))).filter(|(_, spent)| !spent.is_zero())
    };
    let main = phases().max_by_key(|&(_, spent)| spent);
    let heading = format!(
        "#{} {} ({}) at {}: {}{}",
        pause.number,
        pause.kind_name(),
        pause.cause.map_or("other", Cause::name),
        time(pause.span.start),
        time(pause.length()),
        main.map_or(String::new(), |(phase, spent)| format!(
            ", {} in {phase}",
            percent(share(spent, pause.length()))
        )),
    );
    let mut lines = Vec::from_iter(pause.overrun.map(|reason| format!("Over the goal: {reason}")));
    lines.push(format!("In use: {} before, {} after, of {}", pause.before, pause.after, pause.capacity));
    let times: Vec<_> = phases().map(|(phase, spent)| format!("{phase} {}", time(spent))).collect();
    lines.push(format!("Phases: {}", times.join(", ")));
    lines.extend(pause.predicted.map(|predicted| {
        let actual = pause.time_in(Phase::Roots) + pause.time_in(Phase::Evacuate);
        format!("Roots and evacuation: predicted {}, took {}", time(predicted), time(actual))
    }));
    lines.extend(pause.slowest_thread.iter().map(|thread| {
        format!("Last to stop: thread {}, after {}", thread.label(), time(thread.time_to_stop))
    }));
    lines.extend(pause.roots.iter().filter(|(_, cost)| cost.slots > 0).map(|(kind, cost)| {
        let (finding, processing) = (time(cost.finding), time(cost.processing));
        format!("Roots ({kind}): {}, finding {finding}, processing {processing}", count(cost.slots, "slot"))
    }));
    lines.extend(pause.workers.iter().map(|(span, worker)| {
        let (index, steals) = (worker.index, count(worker.steals, "steal"));
        let copies = match (Bytes::new(worker.survived), Bytes::new(worker.promoted)) {
            (Bytes::ZERO, Bytes::ZERO) => String::new(),
            (survived, promoted) => format!(", survived {survived}, promoted {promoted}"),
        };
        format!("Worker {index}: {}, idle {}, {steals}{copies}", time(span.length), time(worker.termination))
    }));
    Entry { heading, lines, chart: Some(charts::timeline(pause)) }
}
