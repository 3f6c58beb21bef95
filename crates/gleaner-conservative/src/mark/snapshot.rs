//! Walking the reachable objects for a snapshot.
//!
//! Roots are pushed as for a collection, but the markers divert them into a graph. Objects are then read
//! by their descriptors, as a marker would read them. Nothing is reclaimed.

use std::cell::RefCell;
use std::io::{self, Write};
use std::path::Path;
use std::sync::OnceLock;

use gleaner_core::memory::{Addr, Bytes, Span};
use gleaner_core::observe::{Graph, Occasion, Via, write_snapshot, write_snapshot_to};
use gleaner_core::os;
use gleaner_core::trace::Worklist;

use super::marker::{read_word, role};
use super::{Marker, Task};
use crate::kind::MOST_KINDS;
use crate::{Heap, Kind, Locked, Object};

static AT_EXIT: OnceLock<&'static Heap> = OnceLock::new();

extern "C" fn snapshot_at_exit() {
    AT_EXIT.get().inspect(|heap| heap.snapshot_on(Occasion::Exit));
}

impl Heap {
    /// Writes every reachable object to a `.heapsnapshot` file.
    pub fn write_snapshot(&'static self, file: &Path) -> io::Result<()> {
        // Creating the file calls `malloc`, which a listener must not do.
        if self.lock().busy.get() {
            return Err(busy());
        }
        write_snapshot_to(file, |out| self.snapshot_into(out))
    }

    pub(crate) fn arrange_snapshot_at_exit(&'static self) {
        if self.options.settings().snapshot.is_some() && AT_EXIT.set(self).is_ok() {
            os::at_exit(snapshot_at_exit);
        }
    }

    /// Writes the file of the `snapshot` option, if that is set and `occasion` calls for it.
    pub(crate) fn snapshot_on(&'static self, occasion: Occasion) {
        if self.options.settings().snapshot.is_some() {
            self.observers.snapshot(occasion, |out| self.snapshot_into(out));
        }
    }

    fn snapshot_into(&'static self, out: &mut dyn Write) -> io::Result<()> {
        let graph = self.lock().graph().ok_or_else(busy)?;
        write_snapshot(
            &graph,
            |label, size| format!("{} ({} bytes)", kind_name(label % MOST_KINDS), size.get()),
            out,
        )
    }
}

fn busy() -> io::Error {
    io::ErrorKind::ResourceBusy.into()
}

fn kind_name(index: usize) -> String {
    let known = [
        (Kind::LEAF, "pointer-free"),
        (Kind::NORMAL, "normal"),
        (Kind::UNCOLLECTABLE, "uncollectable"),
        (Kind::UNCOLLECTABLE_LEAF, "uncollectable pointer-free"),
        (Kind::TYPED, "typed"),
    ];
    let name = known.iter().find(|(kind, _)| kind.index() == index);
    name.map_or_else(|| format!("kind {index}"), |&(_, name)| name.to_owned())
}

impl Locked {
    fn graph(&self) -> Option<Graph> {
        let (heap, tuning) = (self.heap, self.heap.host.tuning());
        let marker = || Marker::new(heap, tuning.interior_pointers);
        self.exclusively("a snapshot", || {
            os::with_libraries_fixed(|| {
                self.list_segments(tuning.scan_libraries);
                self.stop_world();
                let graph = RefCell::new(self.graph_of_roots(marker()));
                marker().add_objects(&graph);
                // The program's own root pusher may have cleared marks.
                self.reach_everything();
                self.restart_world();
                graph.into_inner()
            })
        })
    }

    fn graph_of_roots(&self, marker: Marker) -> Graph {
        self.markers.borrow_mut().divert(marker);
        let name = |name: &str| self.markers.borrow_mut().name_roots(format_args!("{name}"));
        name("static data");
        self.push_static_roots();
        name("uncollectable objects");
        self.for_each_marked(|object| {
            if object.kind.is_uncollectable() || self.heap.kinds.get(object.kind).keeps_referents() {
                self.markers.borrow_mut().mark(object.start);
            }
        });
        name("finalizers and toggle references");
        self.push_weak_table_roots();
        name(OTHER_ROOTS);
        self.heap.host.push_roots();
        self.markers.borrow_mut().end_diversion()
    }
}

pub(super) const OTHER_ROOTS: &str = "roots that the program pushes";

impl Marker {
    /// The object that `word` would keep alive.
    pub(super) fn referent(&self, word: usize, interior: bool) -> Option<Object> {
        let address = Addr::exposed(word);
        let object = self.is_candidate(word).then(|| self.heap.object_at(address)).flatten()?;
        (self.heap.is_recognised(address, interior) && !self.heap.is_in_a_run(object)).then_some(object)
    }

    /// Adds what each aligned word in `span` refers to as a root.
    ///
    /// # Safety
    /// It must be readable.
    pub(super) unsafe fn add_roots(&self, span: Span, interior: bool, graph: &mut Graph) {
        let first = span.start.round_up(Bytes::WORD);
        for index in 0..(span.end.max(first) - first).words() {
            // SAFETY: the word is aligned and in `span`.
            let word = unsafe { read_word(first + Bytes::WORD * index) };
            self.referent(word, interior).inspect(|object| graph.root(object.start.bits()));
        }
    }

    fn add_objects(&self, graph: &RefCell<Graph>) {
        let mut tasks = Worklist::<Task>::default();
        let next =
            || graph.borrow_mut().next_object().and_then(|start| self.heap.object_at(Addr::exposed(start)));
        while let Some(object) = next() {
            graph.borrow_mut().describe(object.size.get() * MOST_KINDS + object.kind.index(), object.size);
            let witness = |slot: Option<Addr>, word: usize| {
                if let Some(target) = self.referent(word, self.interior_pointers) {
                    let via = slot.map_or(Via::Procedure, |slot| {
                        Via::Field(slot.bits().wrapping_sub(object.start.bits()))
                    });
                    graph.borrow_mut().refer(via, target.start.bits());
                }
            };
            self.push_contents(object, &mut tasks);
            while let Some(task) = tasks.pop() {
                match task.descriptor.as_length() {
                    Some(length) => {
                        (0..length.words()).map(|word| task.start + Bytes::WORD * word).for_each(|slot| {
                            // SAFETY: by the invariant of `Task` the word is readable.
                            witness(Some(slot), unsafe { read_word(slot) });
                        })
                    }
                    None => self.follow_descriptor::<{ role::ALONE }>(task, &mut tasks, Some(&witness)),
                }
            }
        }
        tasks.release();
    }
}
