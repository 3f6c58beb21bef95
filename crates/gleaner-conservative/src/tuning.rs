//! The settings by which a program steers the heap.

use std::time::Duration;

use gleaner_core::memory::Bytes;

/// The settings that a program may change at any time.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// No collection runs, even on request.
    pub disabled: bool,
    /// The heap grows instead of collecting, and fails at its limit.
    pub only_on_request: bool,
    /// The heap collects instead of growing, whenever that might help.
    pub reluctant_to_grow: bool,
    /// A pointer to any byte of an object, or just past it, keeps it alive.
    pub interior_pointers: bool,
    /// The data segments of the program and its libraries are roots.
    pub scan_libraries: bool,
    /// Unreachable objects are reported as leaks, and finalizers and links are ignored.
    pub find_leaks: bool,
    /// Finalizers wait for the program to ask for them.
    pub finalize_on_demand: bool,
    /// The room to allocate between collections is inversely proportional to this; 3 is the default.
    pub space_divisor: usize,
    /// The least room to allocate between collections.
    pub least_budget: Bytes,
    /// How many bytes of allocation each new finalizer counts as, since it stands for something outside the heap.
    pub bytes_per_finalizer: Bytes,
    /// Not even finalizers bring a collection forward while the heap has free memory that is resident.
    pub fills_heap: bool,
    /// The bytes that the program manages itself, whose growth is no reason to collect.
    pub uncollectable: Bytes,
    /// How many collections to try when the heap cannot grow. There is always one.
    pub retries: usize,
    /// In incremental mode, what a pause should stay under. Without one, marking stops the world.
    pub pause_goal: Option<Duration>,
    /// How long concurrent marking tries to leave little for its last pause, in units of some rounds.
    pub attempts: usize,
}

#[cfg(test)]
impl Tuning {
    pub(crate) const USUAL: Self = Self {
        disabled: false,
        only_on_request: false,
        reluctant_to_grow: false,
        interior_pointers: true,
        scan_libraries: true,
        find_leaks: false,
        finalize_on_demand: false,
        space_divisor: 3,
        least_budget: Bytes::ZERO,
        bytes_per_finalizer: Bytes::new(10_000),
        fills_heap: false,
        uncollectable: Bytes::ZERO,
        retries: 0,
        pause_goal: None,
        attempts: 1,
    };
}
