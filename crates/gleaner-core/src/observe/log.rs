//! The `log` option: a line a collection, on standard error.

use std::fmt;
use std::time::Duration;

use super::{Collection, Event, Listener, Phase};
use crate::memory::Bytes;
use crate::os;

pub(super) struct Log;

impl Listener for Log {
    fn event(&self, event: &Event<'_>) {
        if let Event::CollectionEnded(collection) = event {
            os::write_line(format_args!("[gleaner] {collection}"));
        }
    }
}

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

impl fmt::Display for Collection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { number, kind, cause, used_before, used_after, capacity, evacuation, .. } = self;
        write!(f, "#{number} {kind} ({cause}) {:.3} ms, ", milliseconds(self.pause))?;
        write!(f, "{used_before} -> {used_after} of {capacity};")?;
        for &phase in Phase::ALL.iter().filter(|&&phase| !self.phases.get(phase).is_zero()) {
            write!(f, " {phase} {:.3}", milliseconds(self.phases.get(phase)))?;
            if phase == Phase::Roots {
                let (finding, processing) = (self.roots.finding, self.roots.processing);
                write!(f, " (find {:.3}, process {:.3})", milliseconds(finding), milliseconds(processing))?;
            }
        }
        if !evacuation.workers.is_empty() {
            write!(f, "; survived {}", evacuation.total(|worker| worker.survived))?;
            write!(f, ", promoted {}", evacuation.total(|worker| worker.promoted))?;
            write!(f, ", cards {}", evacuation.total(|worker| worker.cards))?;
            write!(f, ", workers {}", evacuation.workers.len())?;
        }
        let failed = evacuation.total(|worker| worker.failed);
        if failed > Bytes::ZERO {
            write!(f, ", not copied {failed}")?;
        }
        self.overrun.map_or(Ok(()), |reason| write!(f, "; over the goal: {reason}"))
    }
}
