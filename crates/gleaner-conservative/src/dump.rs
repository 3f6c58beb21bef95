//! Descriptions of the heap, for the program to print.

use std::fmt;

use gleaner_core::memory::Bytes;

use crate::block::{BLOCK, Class};
use crate::{Kind, Locked, Strength, Thread};

type Print<'a> = &'a dyn Fn(fmt::Arguments<'_>);

impl Locked {
    /// Prints the heap's size and its static roots.
    pub fn dump_summary(&self, print: Print<'_>) {
        let usage = self.heap.usage();
        print(format_args!(
            "capacity {}, in slabs {}, allocated since the last collection {}",
            usage.capacity, usage.in_slabs, usage.allocated
        ));
        let roots = self.roots.borrow();
        roots
            .segments()
            .iter()
            .for_each(|span| print(format_args!("library data {:?} to {:?}", span.start, span.end)));
        roots.added().for_each(|span| print(format_args!("added roots {:?} to {:?}", span.start, span.end)));
    }

    /// Prints a line for each slab.
    pub fn dump_slabs(&self, print: Print<'_>) {
        let space = &self.heap.space;
        for id in space.slabs() {
            let (slab, used) = (space.slab(id), space.allocated.count(space.bits_of(id)));
            let (start, size, kind) = (space.start_of(id), BLOCK * slab.blocks(), space.kind_of(id).index());
            print(format_args!(
                "slab {start:?} of {size}: kind {kind}, {used} of {} cells of {} bytes",
                slab.cells(),
                slab.cell_size().get()
            ));
        }
    }

    /// Prints a line for each link and each finalizer that is not yet due.
    pub fn dump_weak(&self, print: Print<'_>) {
        for (strength, name) in [(Strength::Short, "short"), (Strength::Long, "long")] {
            let links = self.links.borrow();
            links
                .all(strength)
                .iter()
                .for_each(|(place, object)| print(format_args!("{name} link at {place:?} to {object:?}")));
        }
        self.finalizers
            .borrow()
            .waiting
            .keys()
            .for_each(|object| print(format_args!("finalizer on {object:?}")));
    }

    /// Prints the cells of one kind and size that the calling thread will hand out next.
    pub fn dump_run(&self, kind: Kind, cell: Bytes, print: Print<'_>) {
        if let (Some(thread), Some(class)) = (Thread::current(), Class::of(cell)) {
            let unused = thread.run(kind, class).unused();
            print(format_args!(
                "free cells of {} bytes from {:?} to {:?}",
                class.cell().get(),
                unused.start,
                unused.end
            ));
        }
    }
}
