//! What collectors report, and where the reports go.
//!
//! A collector knows no output format. It tells its [`Observers`] what it is doing, and fills in one [`Collection`] for
//! each pause. From those this module raises an [`Event`] for the listeners, keeps the running [`Statistics`], and
//! writes the log and the recording. Heap snapshots start from a [`Graph`] that the heap builds, and heap profiles are
//! in [`profile`].
//!
//! Two rules shape it. In the conservative heap a stopped thread may be inside `malloc`, so nothing here allocates
//! during its pauses, and files are written only after the world has restarted. And watching must not break the
//! program, so a file that cannot be written costs a warning and nothing more.

pub mod c;
mod graph;
mod held;
mod layouts;
mod listeners;
mod observers;
mod output;
pub mod profile;
mod statistics;
mod utilisation;

pub use graph::{Graph, Via};
pub use layouts::{Layout, LayoutCounts};
pub use listeners::Listeners;
pub use observers::{Delivery, Observers};
pub use output::{Occasion, RECORDING_FORMAT, SNAPSHOT_FORMAT, name_beside, write_snapshot, write_whole};
pub use statistics::Statistics;
pub use utilisation::Utilisation;

pub use crate::events::{
    Cause, Collection, Destination, Evacuation, Event, Kind, Listener, Overrun, Phase, PhaseTimes, RegionUse,
    RootKind, RootsByKind, StoppedThread, ThreadEvent, ThreadListener, WorkerReport,
};
