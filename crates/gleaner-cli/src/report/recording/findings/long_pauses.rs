//! Why single pauses were long.

use std::time::Duration;

use gleaner_core::memory::Bytes;
use gleaner_core::observe::{Cause, Overrun, Phase};

use super::{FEWER_ROOTS, Group, NOTICEABLE, Run, Weighed, weighed};
use crate::report::recording::read::{Pause, SlowestThread};
use crate::report::units::{count, round_time, time, total};

fn held_up_by(pause: &Pause) -> Option<&SlowestThread> {
    let is_slow = |wait: Duration| {
        wait >= NOTICEABLE && wait >= pause.length() / 3
            || pause.overrun == Some(Overrun::SlowSafepoint) && wait >= pause.time_in(Phase::Stop) / 2
    };
    pause.slowest_thread.as_ref().filter(|thread| is_slow(thread.time_to_stop))
}

const RAISE_THE_HEAP: &str = "Raise `heap`, so that concurrent marking finishes before memory runs short.";
const POLL_MORE: &str = "Put a safepoint in the thread's long loops, and wrap its waits and I/O in `blocking`. \
                         If it has them, it was waiting for a CPU: run fewer threads.";

pub(super) fn slow_thread(run: &Run<'_>) -> Option<Weighed> {
    let waits = || run.pauses.iter().filter_map(|pause| Some((pause, held_up_by(pause)?)));
    let (pause, thread) = waits().max_by_key(|(_, thread)| thread.time_to_stop)?;
    let waited = waits().map(|(_, thread)| thread.time_to_stop).sum();
    weighed(
        waited,
        format!("Thread {} took {} to stop.", thread.label(), time(thread.time_to_stop)),
        format!(
            "That was in collection {}, which took {}. Slow threads held up {}, for {} in all.",
            pause.number,
            time(pause.length()),
            count(waits().count(), "pause"),
            time(waited),
        ),
        match run.is_conservative() {
            false => POLL_MORE,
            true => {
                "Do not block the suspend signal in that thread. If it does not, it was waiting for a CPU or a disk."
            }
        },
    )
}

/// A pause of this length drops a frame.
const LONG: Duration = Duration::from_millis(10);

pub(super) fn stopped_marking(run: &Run<'_>) -> Option<Weighed> {
    let is_long = |pause: &Pause| {
        pause.goal.is_none() && pause.cause == Some(Cause::Allocation) && pause.time_in(Phase::Mark) >= LONG
    };
    let group = Group::of(run, is_long)?;
    weighed(
        group.paused,
        format!("Marking stopped the program for up to {}.", time(group.longest.length())),
        format!(
            "{} took over {}. The longest, collection {}, left {} in use, and such pauses grow with that.",
            count(group.members.len(), "pause"),
            round_time(LONG),
            group.longest.number,
            group.longest.after
        ),
        "If that matters more than total time, have it mark beside the program: `gleaner run --pause-goal 5ms`, or \
         the `pause-goal` option.",
    )
}

const FREE_THE_MACHINE: &str =
    "Other programs probably had the CPUs, or memory was being paged. Free the machine, or lower `workers`.";

/// How fast a run's evacuations usually go.
#[derive(Clone, Copy)]
pub(super) struct Pace {
    seconds_per_byte: f64,
}

impl Pace {
    /// The bytes that were copied, or visited as slots.
    fn work(pause: &Pause) -> f64 {
        let slots = total(
            pause.roots.iter().map(|(_, cost)| cost.slots).chain([pause.count(|it| it.remembered_slots)]),
        );
        let handled = total([pause.copied().get(), pause.count(|it| it.failed)]);
        handled as f64 + slots as f64 * Bytes::WORD.get() as f64
    }

    fn spent(pause: &Pause) -> Duration {
        pause.time_in(Phase::Roots) + pause.time_in(Phase::Evacuate)
    }

    /// The median over the evacuations that had enough work to time. `None` if there are fewer than five.
    pub(super) fn of(run: &Run<'_>) -> Option<Self> {
        let timed = run.pauses.iter().filter(|pause| pause.threshold.is_some() && Self::work(pause) >= 1e5);
        let mut paces: Vec<_> =
            timed.map(|pause| Self::spent(pause).as_secs_f64() / Self::work(pause)).collect();
        paces.sort_by(f64::total_cmp);
        (paces.len() >= 5).then(|| Self { seconds_per_byte: paces[paces.len() / 2] })
    }

    fn usual(self, pause: &Pause) -> Duration {
        Duration::from_nanos((self.seconds_per_byte * Self::work(pause) * 1e9) as u64)
    }

    /// Whether the heap blamed an overrun on the amount of work, although that work usually takes far less time.
    fn was_stalled(self, pause: &Pause) -> bool {
        matches!(pause.overrun, Some(Overrun::Survivors | Overrun::SerialCopy | Overrun::Remembered))
            && Self::spent(pause) > self.usual(pause) * 4
    }
}

pub(super) fn stalls(run: &Run<'_>, pace: Pace) -> Option<Weighed> {
    let group = Group::of(run, |pause| pace.was_stalled(pause))?;
    let pause = group.longest;
    weighed(
        group.paused,
        format!(
            "{} missed the goal by working far more slowly than usual.",
            count(group.members.len(), "pause")
        ),
        format!(
            "The longest is collection {}, at {}. It copied {}, and such work usually takes {} in this run.",
            pause.number,
            time(pause.length()),
            pause.copied(),
            time(pace.usual(pause))
        ),
        FREE_THE_MACHINE,
    )
}

pub(super) fn overruns(run: &Run<'_>, reason: Overrun, pace: Option<Pace>) -> Option<Weighed> {
    // `slow_thread` and `stalls` report these pauses.
    let is_told = |pause: &Pause| {
        reason == Overrun::SlowSafepoint && held_up_by(pause).is_some()
            || pace.is_some_and(|pace| pace.was_stalled(pause))
    };
    let group = Group::of(run, |pause| pause.overrun == Some(reason) && !is_told(pause))?;
    let (pause, goal) = (group.longest, group.longest.goal?);
    let copied = || format!("It copied {}", pause.copied());
    let (detail, remedy) = match reason {
        Overrun::Roots if pause.is_conservative => (
            format!("It read {}", count(total(pause.roots.iter().map(|(_, cost)| cost.slots)), "word")),
            "Every pause reads all stacks and static data. Use fewer threads, or `GC_exclude_static_roots`.",
        ),
        Overrun::LeftToMark => (
            format!("It left {} in use of {}", pause.after, pause.capacity),
            "Raise `pause-goal`. The last pause of a collection scans every object that has a mark procedure, and goes \
             over the bitmaps of the whole heap.",
        ),
        Overrun::SlowSafepoint => {
            ("It waited for the collector's own background thread".into(), FREE_THE_MACHINE)
        }
        Overrun::Roots => (
            format!("It had {}", count(total(pause.roots.iter().map(|(_, cost)| cost.slots)), "root")),
            FEWER_ROOTS,
        ),
        Overrun::Remembered => (
            format!("It visited {}", count(pause.count(|it| it.remembered_slots), "old slot")),
            "Split large logged objects, or use a heap array: only the written parts of those are scanned.",
        ),
        Overrun::SerialCopy => (
            copied() + ", nearly all on one worker",
            "Break long lists into arrays or trees, which workers can share, or cap the young space with `eden`. \
             On a busy machine the other workers may have had no CPU.",
        ),
        Overrun::Survivors => (
            copied()
                + &pause
                    .predicted
                    .map_or(String::new(), |it| format!(", and was expected to take {}", time(it))),
            "The young space shrinks by itself after such a pause. To be safe from the first, cap it with `eden`.",
        ),
        Overrun::Reclaiming => (
            format!("It freed {}", pause.before.saturating_sub(pause.after)),
            "Use fewer weak references, finalizers and objects with destructors: each is looked at in a pause.",
        ),
        Overrun::NearlyFull => {
            (format!("It began with {} in use of {}", pause.before, pause.capacity), RAISE_THE_HEAP)
        }
        Overrun::FullCollection => (
            format!("It left {} in use of {}", pause.after, pause.capacity),
            match pause.cause {
                Some(Cause::Request) => "The program asked for it. Ask only where a long pause does no harm.",
                _ => RAISE_THE_HEAP,
            },
        ),
        Overrun::Verifying => ("Most of that was checks".into(), "Turn `verify` off when you measure."),
        _ => (copied(), "Look at its phases, or raise `pause-goal`."),
    };
    weighed(
        group.paused,
        format!("{} missed the goal of {}: {reason}.", count(group.members.len(), "pause"), round_time(goal)),
        format!("The longest is collection {}, at {}. {detail}.", pause.number, time(pause.length())),
        remedy,
    )
}
