//! The `log` option: a line a collection on standard error, and more with `log=details`.

use std::fmt;
use std::time::Duration;

use crate::memory::Bytes;
use crate::observe::{Collection, Phase, RootKind, WorkerReport};
use crate::os;

pub(super) fn write(collection: &Collection, details: bool) {
    os::write_line(format_args!("[gleaner] {collection}"));
    if details {
        write_details(collection, |text| os::write_line(format_args!("[gleaner]   {text}")));
    }
}

fn write_details(collection: &Collection, line: impl Fn(fmt::Arguments<'_>)) {
    if let Some(thread) = &collection.slowest_thread {
        let name = thread.name_if_slow().map_or(String::new(), |name| format!(" {name:?}"));
        line(format_args!(
            "last to stop: thread {}{name}, {:.3} ms",
            thread.id,
            milliseconds(thread.time_to_stop)
        ));
    }
    for &kind in RootKind::ALL {
        let roots = collection.roots_by_kind.get(kind);
        let (slots, finding, processing) =
            (roots.slots, milliseconds(roots.finding), milliseconds(roots.processing));
        if slots > 0 {
            line(format_args!(
                "roots of {kind}: {slots} slots, find {finding:.3} ms, process {processing:.3} ms"
            ));
        }
    }
    let evacuation = &collection.evacuation;
    if let Some(predicted) = collection.predicted {
        let actual = collection.phases.get(Phase::Roots) + collection.phases.get(Phase::Evacuate);
        line(format_args!(
            "predicted {:.3} ms, took {:.3} ms",
            milliseconds(predicted),
            milliseconds(actual)
        ));
        let ages = evacuation.ages.iter().enumerate().filter(|(_, size)| **size > Bytes::ZERO);
        let ages: String = ages.map(|(age, size)| format!(", age {age} {size}")).collect();
        line(format_args!("tenuring threshold {}{ages}", evacuation.tenuring_threshold));
        line(format_args!("surviving words by region: {:?}", evacuation.surviving_words));
    }
    let sharing = |worker: &WorkerReport| {
        format!("{} steals, idle {:.3} ms", worker.steals, milliseconds(worker.termination))
    };
    for worker in &evacuation.workers {
        let WorkerReport { index, survived, promoted, cards, waste, undo_waste, .. } = worker;
        line(format_args!(
            "worker {index}: survived {survived}, promoted {promoted}, {cards} cards, waste {waste}, \
             undo waste {undo_waste}, {}",
            sharing(worker)
        ));
    }
    collection
        .markers
        .iter()
        .for_each(|worker| line(format_args!("marker {}: {}", worker.index, sharing(worker))));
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
