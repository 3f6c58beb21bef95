//! The moments at which a thread takes a snapshot.

use std::io::{self, Write};
use std::path::Path;

use gleaner_core::observe::{Occasion, write_whole};
use gleaner_core::os;

use super::Mutator;
use crate::Runtime;

impl<R: Runtime> Mutator<R> {
    /// Writes every reachable object to a `.heapsnapshot` file, for `gleaner report` or Chrome's DevTools.
    /// The world is stopped while the objects are listed, but not while the file is written. It appears
    /// whole or not at all.
    pub fn write_snapshot(&mut self, file: impl AsRef<Path>) -> io::Result<()> {
        let outcome = os::with_default_floats(|| write_whole(file.as_ref(), |out| self.snapshot_into(out)));
        self.poll_if_needed();
        outcome
    }

    /// Writes the file of the `snapshot` option, if that is set and `occasion` calls for it.
    pub(super) fn snapshot_on(&mut self, occasion: Occasion) {
        if self.shared().settings.snapshot.is_some() {
            let observers = self.shared().observers.clone();
            observers.snapshot(occasion, |out| self.snapshot_into(out));
        }
    }

    fn snapshot_into(&mut self, out: &mut dyn Write) -> io::Result<usize> {
        let snapshot = self.away(|mutator| {
            let heap = mutator.shared();
            loop {
                if let Some(stopped) = heap.world.stop(&mutator.thread) {
                    return heap.snapshot(&stopped);
                }
            }
        });
        self.blocking(|| snapshot.write(out))
    }
}
