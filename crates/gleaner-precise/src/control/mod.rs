//! What happens next: the heap's one state machine.
//!
//! A thread that has a reason to act copies the facts into a [`State`], and asks [`next`] what to do. If the answer
//! is a pause, the facts may change while the world stops. So the pause takes a new `State` and asks [`plan()`] what to
//! do in it. Amounts, such as how much may be allocated or whether old space is full enough to mark, are decided by
//! `policy` and come in as facts.
//!
//! ```text
//! Idle -start-> Marking <-> Drained -remark-> Cleanup -> Idle with candidates -mixed pauses-> Idle
//! ```
//!
//! A remark that runs out of time goes back to `Marking`. A full collection goes from anywhere to `Idle`.
//!
//! Invariant: both functions are pure, and nothing outside this module knows which [`Driver`] is in charge. The
//! program drives the machine by allocating. The `stress` option and a test that holds the cycle are the other
//! drivers. If each thread decided for itself where it stands, the rules would be spread over allocation, safepoints
//! and the background threads, and could be tested only with a running heap.

mod drivers;
mod plan;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub use drivers::CyclePoint;
pub(crate) use drivers::Driver;
use gleaner_core::observe::Cause;
pub(crate) use plan::{Course, Effort, Ending, Plan, plan};

/// How long candidates wait for the program to pause by itself.
const MIXED_WAIT: Duration = Duration::from_millis(15);
/// A shortage may try a young pause, a remark and a mixed pause. After those, only a full collection can end it.
const MOST_PARTIAL_ATTEMPTS: usize = 3;

/// Where the concurrent cycle stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Stage {
    /// The marks are clear, and any candidates are ready for mixed pauses.
    #[default]
    Idle,
    Marking,
    /// Nothing is left to do beside the program, so it is time for a remark.
    Drained,
    /// The dead are freed. Marks are being cleared, and references to candidates found.
    Cleanup,
}

/// All that decisions depend on.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct State {
    pub(crate) stage: Stage,
    /// Whether marking has found all that the program can reach.
    pub(crate) is_clearing: bool,
    pub(crate) has_candidates: bool,
    pub(crate) has_young: bool,
    /// Why allocation has made a pause due.
    pub(crate) due: Option<Cause>,
    pub(crate) since_pause: Duration,
    /// Whether the heap is large enough that garbage is worth looking for at leisure.
    pub(crate) is_worth_shrinking: bool,
    /// How long until marking should start for that reason. `None` if the program has not run since the last marking.
    pub(crate) until_quiet: Option<Duration>,
    /// Whether free memory is waiting to go back to the system.
    pub(crate) has_excess: bool,
    pub(crate) driver: Driver,
}

impl State {
    fn is_marking(&self) -> bool {
        matches!(self.stage, Stage::Marking | Stage::Drained)
    }

    fn is_between_cycles(&self) -> bool {
        self.stage == Stage::Idle && !self.has_candidates
    }

    /// Whether there is anything for a background thread to attend to.
    pub(crate) fn has_concurrent_work(&self) -> bool {
        self.driver.allows_work() && (self.stage != Stage::Idle || self.has_excess)
    }
}

/// Why a thread is asking.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Trigger {
    /// It has done its share of concurrent work, or a timer has run out.
    Time,
    /// The program has lent it to the collector, and may be willing to wait for a whole cycle.
    Idle { may_start: bool },
    /// There is too little room, after this many pauses that were meant to make some.
    Shortage { attempts: usize },
    /// It has made the number of allocations that the `stress` option names.
    Stress,
    /// A test wants the cycle at this point.
    Hold(CyclePoint),
}

/// What a pause is asked to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    /// Whatever is due.
    Ordinary,
    /// Start marking, unless it is under way.
    StartMarking,
    /// Take the next step of the cycle with this effort, even if a test holds it.
    Advance(Effort),
    Full,
}

/// What to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    /// Nothing, for this long or until the program does something.
    Rest(Option<Duration>),
    /// Concurrent work.
    Work,
    Pause(Order, Cause),
    /// All the concurrent work that there is, and then a pause.
    FinishAndPause(Order, Cause),
}

pub(crate) fn next(state: &State, trigger: Trigger) -> Step {
    match trigger {
        Trigger::Time => on_time(state),
        Trigger::Idle { may_start } => match on_time(state) {
            Step::Rest(_) | Step::Work if state.driver.allows_work() && state.stage == Stage::Idle => {
                on_idle(state, may_start)
            }
            step => step,
        },
        Trigger::Shortage { attempts } => on_shortage(state, attempts),
        Trigger::Stress => drivers::on_stress(state),
        Trigger::Hold(point) => drivers::toward(state, point),
    }
}

fn on_time(state: &State) -> Step {
    let overdue = match state.stage {
        _ if !state.driver.allows_work() => None,
        Stage::Drained => Some((Duration::ZERO, Cause::Marking)),
        Stage::Idle if state.has_candidates => {
            Some((MIXED_WAIT.saturating_sub(state.since_pause), Cause::Marking))
        }
        Stage::Idle if state.is_worth_shrinking => state.until_quiet.map(|wait| (wait, Cause::Idle)),
        _ => None,
    };
    match state.due.map(|cause| (Duration::ZERO, cause)).or(overdue) {
        Some((Duration::ZERO, cause)) => Step::Pause(Order::Ordinary, cause),
        _ if state.has_concurrent_work() => Step::Work,
        later => Step::Rest(later.map(|(wait, _)| wait)),
    }
}

/// A thread with time to spare does at once what a timer would wait for.
fn on_idle(state: &State, may_start: bool) -> Step {
    match state {
        State { has_candidates: true, .. } => Step::Pause(Order::Ordinary, Cause::Marking),
        State { is_worth_shrinking: true, .. } if may_start => Step::Pause(Order::Ordinary, Cause::Idle),
        State { has_excess: true, .. } => Step::Work,
        _ => Step::Rest(None),
    }
}

fn on_shortage(state: &State, attempts: usize) -> Step {
    let is_mid_cycle = state.driver.allows_work() && (state.is_marking() || state.has_candidates);
    if is_mid_cycle && attempts < MOST_PARTIAL_ATTEMPTS {
        Step::FinishAndPause(Order::Advance(Effort::All), Cause::Limit)
    } else if attempts == 0 && state.has_young {
        Step::Pause(Order::Ordinary, Cause::Limit)
    } else {
        Step::Pause(Order::Full, Cause::Limit)
    }
}

/// The few facts that are cheap enough for allocation to check each time that it takes a buffer.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Load {
    pub(crate) is_pause_due: bool,
    pub(crate) has_paced_work: bool,
    pub(crate) is_worth_shrinking: bool,
    /// Whether a background thread is going to look at the heap.
    pub(crate) is_attended: bool,
}

impl Load {
    /// Whether there is concurrent work, or a timer to watch, and no background thread for it. The mutator then asks
    /// for one. In case none comes, it also does the job at its own next safepoint.
    pub(crate) fn is_neglected(self) -> bool {
        !self.is_attended && (self.has_paced_work || self.is_worth_shrinking)
    }

    pub(crate) fn wants_safepoint(self) -> bool {
        self.is_pause_due || self.is_neglected()
    }
}
