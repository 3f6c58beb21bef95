//! The drivers that are for finding bugs: the `stress` option, and a test that holds the cycle.

use gleaner_core::observe::Cause;

use super::{Effort, Order, Stage, State, Step};

/// Who moves the cycle on, besides the program's allocation.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Driver {
    /// With the `stress` option, how many pauses it has caused.
    pub(crate) stress_pauses: Option<u64>,
    /// Whether a test is stepping the cycle, so that nothing else may.
    pub(crate) is_held: bool,
}

/// What `stress` makes of one pause.
#[derive(Clone, Copy)]
pub(super) struct Stress {
    pub(super) order: Order,
    pub(super) effort: Effort,
    pub(super) shares_eagerly: bool,
    pub(super) allocates_directly: bool,
}

impl Driver {
    /// Whether threads may do concurrent work, and ordinary pauses move the cycle on.
    pub(crate) fn allows_work(self) -> bool {
        !self.is_held
    }

    pub(super) fn forces_candidates(self) -> bool {
        self.is_held || self.stress_pauses.is_some()
    }

    /// Under `stress`, pauses go through every kind of collection and both ways of allocating. Some share
    /// their work however little it is, and remarks stop at each of their steps. The periods have no common
    /// factor, so every combination comes up.
    pub(super) fn stress_for(self, state: &State, cause: Cause) -> Option<Stress> {
        let count = self.stress_pauses.filter(|_| cause == Cause::Stress)? + 1;
        let order = if count.is_multiple_of(61) {
            Order::Full
        } else if count % 16 == 5 && state.is_between_cycles() {
            Order::StartMarking
        } else {
            Order::Ordinary
        };
        let effort = Effort::Steps((count % 17) as u8);
        Some(Stress { order, effort, shares_eagerly: count % 7 == 3, allocates_directly: count % 23 >= 20 })
    }
}

/// Marking is paced by allocation, and little is allocated between the pauses of `stress`. So some of them first
/// finish the concurrent work. Otherwise a slow marker would never get as far as a remark or a mixed pause.
pub(super) fn on_stress(state: &State) -> Step {
    match state.driver.stress_pauses {
        Some(count) if count % 13 == 12 => Step::FinishAndPause(Order::Ordinary, Cause::Stress),
        _ => Step::Pause(Order::Ordinary, Cause::Stress),
    }
}

/// A point at which a test can hold the concurrent cycle. They come in this order.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum CyclePoint {
    /// The roots are grey, and nothing is marked.
    MarkingStarted,
    /// A few hundred more objects have been marked, if there were that many.
    MarkingPartway,
    /// Nothing is grey.
    BeforeRemark,
    /// All that the program can reach is marked, but no weak slot is cleared and nothing is freed.
    Clearing,
    /// The dead are freed and candidates chosen, but their remembered sets are empty.
    AfterRemark,
    /// The remembered sets are complete.
    BeforeMixed,
    /// The candidates are evacuated, and the cycle is no longer held.
    Finished,
}

impl CyclePoint {
    /// Every point, in order.
    pub const ALL: [Self; 7] = [
        Self::MarkingStarted,
        Self::MarkingPartway,
        Self::BeforeRemark,
        Self::Clearing,
        Self::AfterRemark,
        Self::BeforeMixed,
        Self::Finished,
    ];
}

/// The next step toward `point`, or rest if the cycle has got that far.
pub(super) fn toward(state: &State, point: CyclePoint) -> Step {
    let advance = |effort| Step::Pause(Order::Advance(effort), Cause::Marking);
    match (state.stage, point) {
        _ if state.is_clearing && point <= CyclePoint::Clearing => Step::Rest(None),
        (Stage::Marking, _) if point >= CyclePoint::BeforeRemark => Step::Work,
        (Stage::Drained, CyclePoint::Clearing) => advance(Effort::Steps(0)),
        (Stage::Drained, _) if point > CyclePoint::Clearing => advance(Effort::WithinGoal),
        (Stage::Cleanup, _) if point >= CyclePoint::BeforeMixed => Step::Work,
        (Stage::Idle, CyclePoint::Finished) if state.has_candidates => advance(Effort::All),
        _ => Step::Rest(None),
    }
}
