//! What stands out in a recording, and what to do about it.

mod long_pauses;

use std::cmp::Reverse;
use std::time::Duration;

use gleaner_core::memory::Bytes;
use gleaner_core::observe::{Cause, Kind, Overrun, RootKind};
use long_pauses::{Pace, overruns, slow_thread, stalls, stopped_marking};

use super::Run;
use super::read::{Pause, Roots};
use crate::report::document::Finding;
use crate::report::units::{count, number, percent, share, time, total, total_size};

/// Shorter times are not worth a finding.
const NOTICEABLE: Duration = Duration::from_millis(2);

/// A finding, and the paused time that it accounts for, by which findings are sorted.
type Weighed = (Duration, Finding);

fn weighed(weight: Duration, claim: String, evidence: String, remedy: impl Into<String>) -> Option<Weighed> {
    Some((weight, Finding { claim, evidence, remedy: remedy.into() }))
}

pub(super) fn find(run: &Run<'_>) -> Vec<Finding> {
    let rules = [overhead, stopped_marking, roots, slow_thread, idle_workers, growth, failed_evacuation];
    let mut found: Vec<_> = rules.iter().filter_map(|rule| rule(run)).collect();
    let pace = Pace::of(run);
    found.extend(pace.and_then(|pace| stalls(run, pace)));
    found.extend(Overrun::ALL.iter().filter_map(|&reason| overruns(run, reason, pace)));
    found.extend(Cause::ALL.iter().filter_map(|&cause| costly_cause(run, cause)));
    found.sort_by_key(|&(weight, _)| Reverse(weight));
    if found.is_empty() { vec![all_is_well(run)] } else { found.into_iter().map(|(_, it)| it).collect() }
}

/// Some of a run's pauses.
struct Group<'a> {
    members: Vec<&'a Pause>,
    paused: Duration,
    longest: &'a Pause,
}

impl<'a> Group<'a> {
    fn of(run: &Run<'a>, is_member: impl Fn(&Pause) -> bool) -> Option<Self> {
        let members: Vec<_> = run.pauses.iter().filter(|pause| is_member(pause)).collect();
        let longest = members.iter().copied().max_by_key(|pause| pause.length())?;
        Some(Self { paused: members.iter().map(|pause| pause.length()).sum(), members, longest })
    }
}

fn all_is_well(run: &Run<'_>) -> Finding {
    let (claim, evidence) = match run.longest() {
        None => ("No collection was recorded.", format!("The recording covers {}.", time(run.length()))),
        Some(longest) => {
            let paused = percent(share(run.paused, run.length()));
            let evidence =
                format!("Pauses take {paused} of the run, and the longest is {}.", time(longest.length()));
            ("Nothing stands out.", evidence)
        }
    };
    Finding { claim: claim.into(), evidence, remedy: "None is needed.".into() }
}

fn overhead(run: &Run<'_>) -> Option<Weighed> {
    let all = Group::of(run, |pause| !matches!(pause.cause, Some(Cause::Request | Cause::Stress)))?;
    let part =
        Some(share(all.paused, run.length())).filter(|&part| part >= 0.1 && all.paused >= NOTICEABLE)?;
    let mean = |size: fn(&Pause) -> Bytes| {
        total_size(all.members.iter().map(|pause| size(pause))) / all.members.len()
    };
    let (copied, remedy) = match run.is_conservative() {
        false => (
            format!(" and copies {}", mean(Pause::copied)),
            "Give objects longer to die: raise `heap` and `pause-goal`, which both bound the young space. \
             Or allocate fewer objects that outlive a pause.",
        ),
        true => (
            String::new(),
            "Set `heap` to three or more times what stays in use: each collection marks all of that, and a \
             larger heap has fewer.",
        ),
    };
    weighed(
        all.paused,
        format!("Pauses take {} of the run.", percent(part)),
        format!(
            "{} took {} of {}. The average one frees {}{copied}, and leaves {} in use of {}.",
            count(all.members.len(), "collection"),
            time(all.paused),
            time(run.length()),
            mean(|pause| pause.before.saturating_sub(pause.after)),
            mean(|pause| pause.after),
            mean(|pause| pause.capacity),
        ),
        remedy,
    )
}

const FEWER_ROOTS: &str = "A pause visits every root that may have changed. Move large tables of roots into heap objects, and hold those by one root.";

fn roots(run: &Run<'_>) -> Option<Weighed> {
    let costs = || run.pauses.iter().flat_map(|pause| &pause.roots);
    let of_kind = |kind: RootKind| costs().filter(move |(each, _)| *each == kind).map(|&(_, cost)| cost);
    let [finding, processing]: [Duration; 2] =
        [costs().map(|(_, cost)| cost.finding).sum(), costs().map(|(_, cost)| cost.processing).sum()];
    let (verb, spent) = if finding >= processing { ("Finding", finding) } else { ("Processing", processing) };
    let matters = run.longest()?.length() >= NOTICEABLE || share(spent, run.length()) >= 0.02;
    if share(spent, run.paused) < 0.3 || spent < NOTICEABLE || !matters {
        return None;
    }
    let time_of = |kind| of_kind(kind).map(|cost: Roots| cost.finding + cost.processing).sum::<Duration>();
    let kind = RootKind::ALL.iter().copied().max_by_key(|&kind| time_of(kind))?;
    let remedy = match (kind, run.is_conservative()) {
        (RootKind::Finalizers, _) => "Run finalizers promptly, or register fewer: those that wait are roots.",
        (RootKind::Pinned, _) => "Release pins sooner, and report exact roots in place of ambiguous ones.",
        (RootKind::Globals, true) => {
            "Keep large static arrays without pointers out of the scan, with `GC_exclude_static_roots`."
        }
        (RootKind::Threads, true) => {
            "Every pause scans every stack. Use fewer threads, or keep large arrays off their stacks."
        }
        _ if finding >= processing => {
            "That time is in the runtime's own code that reports roots. Have it walk less: skip empty slots and \
             tables, and move large tables into heap objects."
        }
        _ => FEWER_ROOTS,
    };
    weighed(
        spent,
        format!("{verb} roots takes {} of the paused time.", percent(share(spent, run.paused))),
        format!(
            "Finding took {} and processing {}, of {}. The costliest kind is \"{kind}\", with {} a pause.",
            time(finding),
            time(processing),
            time(run.paused),
            count(total(of_kind(kind).map(|cost| cost.slots)) / run.pauses.len(), "slot"),
        ),
        remedy,
    )
}

fn costly_cause(run: &Run<'_>, cause: Cause) -> Option<Weighed> {
    let (subject, remedy) = match cause {
        Cause::Request => {
            ("that the program asked for", "Remove the calls, and let the heap choose its moments.")
        }
        Cause::Stress => ("forced by the stress option", "Turn `stress` off when you measure."),
        Cause::Limit => ("forced by the heap's limit", "Raise `heap`, or keep less alive."),
        Cause::External => (
            "for memory outside the heap",
            "Free or reuse large outside buffers without waiting for a collection.",
        ),
        _ => return None,
    };
    let group = Group::of(run, |pause| pause.cause == Some(cause))?;
    let part = share(group.paused, run.paused);
    if part < 0.3 || group.paused < NOTICEABLE || share(group.paused, run.length()) < 0.02 {
        return None;
    }
    weighed(
        group.paused,
        format!("Collections {subject} take {} of the paused time.", percent(part)),
        format!(
            "They are {} of {}, and took {}.",
            number(group.members.len()),
            number(run.pauses.len()),
            time(group.paused)
        ),
        remedy,
    )
}

fn idle_workers(run: &Run<'_>) -> Option<Weighed> {
    let shared = Group::of(run, |pause| pause.workers.iter().any(|(_, worker)| worker.index > 0))?;
    let workers = || shared.members.iter().flat_map(|pause| &pause.workers);
    let (present, idle): (Duration, Duration) = (
        workers().map(|(span, _)| span.length).sum(),
        workers().map(|(span, it)| it.termination.min(span.length)).sum(),
    );
    let part = share(idle, present);
    if part < 0.35 || shared.paused < NOTICEABLE || share(shared.paused, run.paused) < 0.3 {
        return None;
    }
    weighed(
        shared.paused.mul_f64(part),
        format!("Workers are idle for {} of their time in pauses.", percent(part)),
        format!(
            "In {} that called for help, they had no work for {} of {}.",
            count(shared.members.len(), "pause"),
            time(idle),
            time(present)
        ),
        "Lower `workers` to the CPUs that are really free. If they are free, the objects form long chains, \
         which cannot be shared: use arrays or trees.",
    )
}

/// Looks for a live size that keeps rising. Only collections that trace the whole heap show that size.
fn growth(run: &Run<'_>) -> Option<Weighed> {
    const STAGES: usize = 5;
    let traced = Group::of(run, |pause| matches!(pause.kind, Some(Kind::Full | Kind::Remark)))?.members;
    let stage = |index: usize| &traced[traced.len() * index / STAGES..traced.len() * (index + 1) / STAGES];
    let least = |index| stage(index).iter().map(|pause| pause.after).min();
    let floors: Vec<Bytes> = (0..STAGES).map(least).collect::<Option<_>>()?;
    let (first, last, latest) = (floors[0], floors[STAGES - 1], traced.last()?);
    // A heap that fills at the start and then needs no more tracing is not growing.
    let goes_on = share(latest.span.start - run.period.start, run.length()) >= 0.5;
    let rises = floors.windows(2).all(|pair| pair[1] > pair[0].scale(1.05));
    if !goes_on || !rises || last < first.scale(2.0) || last.saturating_sub(first) < Bytes::mib(4) {
        return None;
    }
    weighed(
        run.paused,
        format!("What stays alive keeps growing, from {first} to {}.", latest.after),
        format!(
            "Over each fifth of the {} of the whole heap, the least left in use was {}.",
            count(traced.len(), "collection"),
            floors.iter().map(Bytes::to_string).collect::<Vec<_>>().join(", ")
        ),
        "If it should not grow, run again with `--snapshot heap.heapsnapshot`, and give that file to \
         `gleaner report` to see what holds it.",
    )
}

fn failed_evacuation(run: &Run<'_>) -> Option<Weighed> {
    let failed = |pause: &Pause| pause.size(|worker| worker.failed);
    let group = Group::of(run, |pause| failed(pause) > Bytes::ZERO)?;
    weighed(
        group.paused,
        format!("{} had no room to copy what survived.", count(group.members.len(), "pause")),
        format!(
            "{} stayed in place, first in collection {}.",
            total_size(run.pauses.iter().map(failed)),
            group.members[0].number
        ),
        "Raise `heap`: it is too close to what the program keeps alive.",
    )
}
