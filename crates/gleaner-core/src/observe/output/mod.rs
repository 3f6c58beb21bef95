//! The outputs that options ask for. None is written while the world is stopped, and none fails the program.

mod file;
mod log;
mod pieces;
mod recording;
mod snapshot;
mod whole;

use std::io::{self, Write};
use std::sync::{Arc, Mutex, MutexGuard, Once, Weak};
use std::time::{Duration, Instant};

pub(super) use file::Keep;
use file::OutputFile;
pub use file::name_beside;
pub use recording::RECORDING_FORMAT;
use recording::Recorder;
pub use snapshot::{SNAPSHOT_FORMAT, write_snapshot};
pub(super) use whole::WholeFile;
pub use whole::write_whole;

use super::profile::{Profiler, Reason};
use super::{Collection, LayoutCounts};
use crate::options::Settings;
use crate::{os, sync};

/// The outputs to close when the process exits, as a heap need not be dropped first.
static OPEN: Mutex<Vec<Weak<Outputs>>> = Mutex::new(Vec::new());

/// A moment at which the `snapshot` option may call for a snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
    /// The last thread is detaching, and may take the only roots with it.
    LastDetach,
    /// The heap is being dropped, or the process is exiting.
    Exit,
    /// Memory has run out. No later snapshot replaces this one.
    OutOfMemory,
}

/// One heap's log and files. Closing a file takes it out of its mutex and leaves `None`.
pub(super) struct Outputs {
    born: Instant,
    log: bool,
    log_details: bool,
    recorder: Mutex<Option<Recorder>>,
    snapshots: Mutex<Option<Snapshots>>,
    pub(super) profiler: Option<Profiler>,
    layout_file: Mutex<Option<OutputFile>>,
    layouts: Option<Arc<sync::Mutex<LayoutCounts>>>,
}

struct Snapshots {
    file: WholeFile,
    /// The time spent on them.
    spent: Duration,
    /// Whether the file shows the heap as its last thread left it.
    is_current: bool,
    /// Whether every snapshot so far was empty, and an earlier run's was left in place.
    is_stale: bool,
}

/// Locks `mutex`, or gives up after about a second. Its holder may never release it: that thread may have been left
/// behind by a fork, or interrupted by a signal handler that exits.
pub(super) fn lock_with_timeout<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    (0..1000)
        .find_map(|_| mutex.try_lock().inspect_err(|_| std::thread::sleep(Duration::from_millis(1))).ok())
}

extern "C" fn close_all() {
    let open = lock_with_timeout(&OPEN).map(|mut open| std::mem::take(&mut *open));
    open.iter().flatten().filter_map(Weak::upgrade).for_each(|outputs| outputs.close());
}

impl Outputs {
    pub(super) fn open(
        settings: &Settings,
        born: Instant,
        layouts: Option<Arc<sync::Mutex<LayoutCounts>>>,
    ) -> Arc<Self> {
        let open = |what, path: &Option<_>| OutputFile::open(what, path.as_deref()?, Keep::of(settings));
        if settings.layout_stats.is_some() && layouts.is_none() {
            os::write_line(format_args!(
                "gleaner: ignored `layout-stats`: only the precise heap knows layouts"
            ));
        }
        let snapshots = |file| Snapshots { file, spent: Duration::ZERO, is_current: false, is_stale: false };
        let outputs = Arc::new(Self {
            born,
            log: settings.log,
            log_details: settings.log_details,
            recorder: open("recording", &settings.record)
                .map(|file| Recorder::new(file, born, settings))
                .into(),
            snapshots: settings
                .snapshot
                .as_deref()
                .and_then(|path| WholeFile::open("snapshot", path, Keep::of(settings)))
                .map(snapshots)
                .into(),
            profiler: Profiler::open(settings, born, layouts.is_some()),
            layout_file: layouts
                .as_ref()
                .and_then(|_| open("layout statistics", &settings.layout_stats))
                .into(),
            layouts,
        });
        if [&settings.record, &settings.snapshot, &settings.profile, &settings.layout_stats]
            .iter()
            .any(|path| path.is_some())
        {
            static HANDLER: Once = Once::new();
            HANDLER.call_once(|| os::at_exit(close_all));
            if let Some(mut open) = lock_with_timeout(&OPEN) {
                open.retain(|outputs| outputs.strong_count() > 0);
                open.push(Arc::downgrade(&outputs));
            }
        }
        outputs
    }

    pub(super) fn collection(&self, collection: &Collection) {
        if self.log {
            log::write(collection, self.log_details);
        }
        if let Some(profiler) = &self.profiler {
            profiler.end_collection(collection);
        }
        if let Some(Some(recorder)) = lock_with_timeout(&self.recorder).as_deref_mut() {
            recorder.add(collection);
        }
    }

    pub(super) fn wants_regions(&self, now: Duration) -> bool {
        self.recorder
            .try_lock()
            .is_ok_and(|recorder| recorder.as_ref().is_some_and(|it| it.wants_regions(now)))
    }

    pub(super) fn snapshot(
        &self,
        occasion: Occasion,
        write: impl FnOnce(&mut dyn Write) -> io::Result<usize>,
    ) {
        // It is taken out because `write` stops the world, and a thread that waited here would never stop.
        let Some(mut snapshots) = lock_with_timeout(&self.snapshots).and_then(|mut place| place.take())
        else {
            return;
        };
        let is_wanted = match occasion {
            Occasion::OutOfMemory => true,
            _ if snapshots.file.is_inherited() => false,
            // A program that attaches and detaches in a loop would otherwise spend most of its time on snapshots.
            Occasion::LastDetach => snapshots.spent <= Duration::from_secs(1) + self.born.elapsed() / 10,
            Occasion::Exit => !snapshots.is_current,
        };
        if is_wanted {
            let began = Instant::now();
            snapshots.is_stale = !snapshots.file.replace(Box::new(|out| Ok(write(out)? > 0)));
            snapshots.spent += began.elapsed();
        }
        snapshots.is_current = is_wanted;
        if occasion == Occasion::LastDetach {
            if let Some(mut place) = lock_with_timeout(&self.snapshots) {
                *place = Some(snapshots);
            }
        } else {
            snapshots.close();
        }
    }

    pub(super) fn close(&self) {
        os::with_default_floats(|| self.finish_files());
    }

    fn finish_files(&self) {
        fn take<T>(place: &Mutex<Option<T>>) -> Option<T> {
            lock_with_timeout(place)?.take()
        }
        let layouts = || self.layouts.as_ref().map(|counts| counts.lock().clone());
        if let Some(recorder) = take(&self.recorder).filter(|recorder| !recorder.is_inherited()) {
            recorder.finish(layouts().as_ref());
        }
        if let Some(mut file) = take(&self.layout_file).filter(|file| !file.is_inherited()) {
            let counts = layouts().unwrap_or_default();
            let text: String = counts.lines().map(|(layout, count)| format!("{layout} {count}\n")).collect();
            if text.is_empty() && file.is_stale() { file.leave() } else { file.append(text.as_bytes()) }
        }
        if let Some(profiler) = &self.profiler {
            profiler.save(Reason::Exit, || ());
        }
        if let Some(snapshots) = take(&self.snapshots) {
            snapshots.close();
        }
    }
}

impl Snapshots {
    /// Warns if this run has written none.
    fn close(mut self) {
        if self.is_stale {
            self.file.leave();
        } else if self.spent.is_zero() && !self.file.is_inherited() {
            self.file.give_up(
"the process exited with threads attached to the heap. Detach them first, or write it by a call",
);
        }
    }
}
