//! What collectors report, and who hears it. Collectors know no output format.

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
