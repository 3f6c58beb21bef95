//! Listeners as `include/gleaner-events.h` declares them, for the C interfaces of both heaps.

use std::any::Any;
use std::ffi::{CStr, c_char, c_void};
use std::sync::Arc;
use std::time::Duration;

use super::profile::CallStack;
use super::{
    Collection, Event, Listener, Listeners, Phase, RootKind, Statistics, ThreadEvent, ThreadListener,
    WorkerReport,
};
use crate::memory::Bytes;

/// `gleaner_worker`, whose fields are all of one type.
type Worker = [u64; 10];

/// `gleaner_collection`.
#[repr(C)]
pub struct CCollection {
    start: u64,
    pause: u64,
    goal: u64,
    predicted: u64,
    used_before: u64,
    used_after: u64,
    capacity: u64,
    phases: [u64; 16],
    roots: [[u64; 3]; 8],
    tenuring_threshold: u64,
    ages: [u64; 16],
    surviving_words: List<usize>,
    evacuators: List<Worker>,
    markers: List<Worker>,
}

#[repr(C)]
struct List<T>(*const T, usize);

/// `gleaner_event`.
#[derive(Default)]
#[repr(C)]
pub struct CEvent<'a> {
    event_type: u32,
    kind: u32,
    cause: u32,
    phase: u32,
    age: u32,
    destination: u32,
    number: u64,
    size: u64,
    previous_size: u64,
    collection: Option<&'a CCollection>,
}

/// `gleaner_thread_event`.
#[repr(C)]
pub struct CThreadEvent {
    event_type: u32,
    thread: u32,
    time_to_stop: u64,
}

/// `gleaner_pause_totals`.
#[derive(Default)]
#[repr(C)]
pub struct CPauseTotals {
    histogram: [u64; 32],
    minimum_utilisation: [f64; 4],
}

impl From<Statistics> for CPauseTotals {
    fn from(statistics: Statistics) -> Self {
        let mut totals = Self { histogram: statistics.histogram, ..Self::default() };
        let shares = statistics.minimum_utilisation().map(|(_, share)| share);
        totals.minimum_utilisation.iter_mut().zip(shares).for_each(|(place, share)| *place = share);
        totals
    }
}

/// `gleaner_listener`. Only C code can set the function, and by doing so it promises that calling it is safe.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct CListener {
    function: Option<extern "C" fn(&CEvent<'_>, Data)>,
    data: Data,
    wants_object_events: bool,
}

/// `gleaner_thread_listener`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct CThreadListener {
    function: Option<extern "C" fn(&CThreadEvent, Data)>,
    data: Data,
}

/// The program's own pointer.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub struct Data(*mut c_void);

// SAFETY: it is only handed back, and the program knows that a listener runs on any thread.
unsafe impl Send for Data {}
// SAFETY: we never read through the pointer. Threads that share it only copy it, to pass it to the listener.
unsafe impl Sync for Data {}

fn nanos(time: Duration) -> u64 {
    time.as_nanos() as u64
}

fn bytes(size: Bytes) -> u64 {
    size.get() as u64
}

fn workers(reports: &[WorkerReport]) -> Vec<Worker> {
    let convert = |worker: &WorkerReport| {
        let WorkerReport { index, survived, promoted, failed, waste, undo_waste, .. } = *worker;
        let [survived, promoted, failed, waste, undo_waste] =
            [survived, promoted, failed, waste, undo_waste].map(bytes);
        let [index, cards, slots, steals] =
            [index, worker.cards, worker.remembered_slots, worker.steals].map(|n| n as u64);
        [
            index,
            survived,
            promoted,
            failed,
            waste,
            undo_waste,
            cards,
            slots,
            steals,
            nanos(worker.termination),
        ]
    };
    reports.iter().map(convert).collect()
}

fn with_collection(report: &Collection, call: impl FnOnce(&CCollection)) {
    let (evacuation, words) = (&report.evacuation, &report.evacuation.surviving_words);
    let (evacuators, markers) = (workers(&evacuation.workers), workers(&report.markers));
    let roots = |&kind| {
        let cost = report.roots_by_kind.get(kind);
        [cost.slots as u64, nanos(cost.finding), nanos(cost.processing)]
    };
    call(&CCollection {
        start: nanos(report.start),
        pause: nanos(report.pause),
        goal: report.goal.map_or(0, nanos),
        predicted: report.predicted.map_or(0, nanos),
        used_before: bytes(report.used_before),
        used_after: bytes(report.used_after),
        capacity: bytes(report.capacity),
        phases: std::array::from_fn(|index| {
            Phase::ALL.get(index).map_or(0, |&phase| nanos(report.phases.get(phase)))
        }),
        roots: std::array::from_fn(|index| RootKind::ALL.get(index).map(roots).unwrap_or_default()),
        tenuring_threshold: evacuation.tenuring_threshold.into(),
        ages: evacuation.ages.map(bytes),
        surviving_words: List(words.as_ptr(), words.len()),
        evacuators: List(evacuators.as_ptr(), evacuators.len()),
        markers: List(markers.as_ptr(), markers.len()),
    });
}

impl Listener for CListener {
    fn event(&self, event: &Event<'_>) {
        let Some(function) = self.function else { return };
        let of_type = |event_type| CEvent { event_type, ..CEvent::default() };
        let event = match *event {
            Event::CollectionStarted { number, kind, cause } => {
                CEvent { number, kind: kind as u32, cause: cause as u32, ..of_type(1) }
            }
            Event::StoppingWorld => of_type(2),
            Event::WorldStopped => of_type(3),
            Event::PhaseStarted(phase) => CEvent { phase: phase as u32, ..of_type(4) },
            Event::PhaseEnded(phase) => CEvent { phase: phase as u32, ..of_type(5) },
            Event::Abandoned => of_type(6),
            Event::RestartingWorld => of_type(7),
            Event::WorldRestarted => of_type(8),
            Event::CollectionEnded(report @ &Collection { number, kind, cause, .. }) => {
                let event = CEvent { number, kind: kind as u32, cause: cause as u32, ..of_type(9) };
                return with_collection(report, |it| {
                    function(&CEvent { collection: Some(it), ..event }, self.data)
                });
            }
            Event::HeapResized { from, to } => {
                CEvent { size: bytes(to), previous_size: bytes(from), ..of_type(10) }
            }
            Event::Promoted { size, age, destination } => {
                CEvent { size: bytes(size), age: age.into(), destination: destination as u32, ..of_type(11) }
            }
            Event::EvacuationFailed { size } => CEvent { size: bytes(size), ..of_type(12) },
        };
        function(&event, self.data);
    }

    fn wants_object_events(&self) -> bool {
        self.wants_object_events
    }
}

impl ThreadListener for CThreadListener {
    fn event(&self, event: &ThreadEvent) {
        let event = match *event {
            ThreadEvent::Suspended { thread, time_to_stop } => {
                CThreadEvent { event_type: 1, thread, time_to_stop: nanos(time_to_stop) }
            }
            ThreadEvent::Resumed { thread } => CThreadEvent { event_type: 2, thread, time_to_stop: 0 },
        };
        if let Some(function) = self.function {
            function(&event, self.data);
        }
    }
}

/// The C listener that `listener` is, or else the null one.
fn from_rust<C: Copy + Default + 'static>(listener: Option<&dyn Any>) -> C {
    listener.and_then(<dyn Any>::downcast_ref).copied().unwrap_or_default()
}

impl CListener {
    /// Makes this the listener, or removes that if this is null. Returns the one before.
    pub fn install(self, listeners: &Listeners) -> Self {
        from_rust(listeners.set(self.function.map(|_| Arc::new(self) as _)).as_deref().map(|it| it as _))
    }

    /// The one that is set.
    pub fn of(listeners: &Listeners) -> Self {
        from_rust(listeners.get().as_deref().map(|it| it as _))
    }
}

impl CThreadListener {
    /// Makes this the thread listener, or removes that if this is null. Returns the one before.
    pub fn install(self, listeners: &Listeners) -> Self {
        from_rust(
            listeners
                .set_for_threads(self.function.map(|_| Arc::new(self) as _))
                .as_deref()
                .map(|it| it as _),
        )
    }

    /// The one that is set.
    pub fn of(listeners: &Listeners) -> Self {
        from_rust(listeners.get_for_threads().as_deref().map(|it| it as _))
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Cause, Kind};
    use super::*;

    #[test]
    fn the_header_numbers_every_variant_as_rust_does() {
        fn check<T: ToString>(prefix: &str, variants: &[T]) {
            let words = include_str!("../../include/gleaner-events.h").split([' ', ',', '\n']);
            let declared =
                words.filter_map(|word| Some(word.strip_prefix(prefix)?.to_lowercase().replace('_', "-")));
            assert_eq!(declared.collect::<Vec<_>>(), variants.iter().map(T::to_string).collect::<Vec<_>>());
        }
        check("GLEANER_PAUSE_", Kind::ALL);
        check("GLEANER_CAUSE_", Cause::ALL);
        check("GLEANER_PHASE_", Phase::ALL);
        check("GLEANER_ROOTS_", RootKind::ALL);
    }
}

/// `gleaner_stack_walker`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct CStackWalker {
    function: Option<unsafe extern "C" fn(&mut CallStack, *mut c_void)>,
    data: *mut c_void,
}

// SAFETY: the header says on which threads the function is called with its data.
unsafe impl Send for CStackWalker {}

impl CStackWalker {
    /// One that adds no frame.
    pub const NONE: Self = Self { function: None, data: std::ptr::null_mut() };

    /// Has the program add its script's frames.
    pub fn walk(self, stack: &mut CallStack) {
        if let Some(function) = self.function {
            // SAFETY: the program gave the function and its data together, and the header requires both to stay valid
            // until they are replaced.
            unsafe { function(stack, self.data) };
        }
    }
}

/// [`CallStack::push`] with C strings.
///
/// # Safety
/// `function` and `file` must each be null or a C string.
pub unsafe fn push_c_frame(
    stack: &mut CallStack,
    function: *const c_char,
    file: *const c_char,
    line: u32,
) -> bool {
    // SAFETY: the pointer is not null here, so by this function's contract it points to a C string.
    let text = |text: *const c_char| if text.is_null() { c"" } else { unsafe { CStr::from_ptr(text) } };
    stack.push(&text(function).to_string_lossy(), &text(file).to_string_lossy(), line)
}
