//! The debugging allocator, which puts guard bytes around objects, and the reports of leaks.
//!
//! What is known of an object is kept in a table, so an overrun cannot damage the report about it.

use std::ffi::{CStr, c_char};
use std::fmt;

use gleaner_core::memory::{Addr, Bytes, Span};
use gleaner_core::sync::Ordering::Relaxed;

use crate::alloc::complain;
use crate::{Heap, Kind, Locked, Object};

/// The guard before an object. Programs' mark procedures skip this many bytes.
pub const DEBUG_HEADER: Bytes = Bytes::new(32);
const TRAILER: Bytes = Bytes::new(8);
/// Even, so that a disclaim procedure takes a guarded cell for an unused one.
const GUARD: u8 = 0xfa;
const LONGEST_TYPE_NAME: usize = 40;

/// Where in the program an object was allocated.
#[derive(Clone, Copy, Debug)]
pub struct Site {
    /// Null, or a C string that lasts as long as the object.
    pub file: *const c_char,
    /// The line in it.
    pub line: i32,
}

#[derive(Clone, Copy)]
pub(crate) struct Guarded {
    site: Site,
    size: Bytes,
}

impl Guarded {
    /// Programs rely on owning the rest of their last word.
    fn guards(self, cell: Addr) -> [(Span, &'static str); 2] {
        [
            (Span::new(cell, DEBUG_HEADER), "before"),
            (Span::new(cell + DEBUG_HEADER + self.size.round_up(Bytes::WORD), TRAILER), "after"),
        ]
    }

    /// # Safety
    /// `cell` must be the allocated cell that this describes.
    unsafe fn write_guards(self, cell: Addr) {
        for (guard, _) in self.guards(cell) {
            // SAFETY: the guards lie in the cell, outside what the program was given.
            unsafe { guard.start.as_ptr::<u8>().write_bytes(GUARD, guard.size().get()) };
        }
    }

    /// Reports damage, once.
    ///
    /// # Safety
    /// As for `write_guards`.
    unsafe fn check(self, cell: Addr) {
        for (guard, side) in self.guards(cell) {
            let mut bytes = (0..guard.size().get()).map(|offset| guard.start + Bytes::new(offset));
            // SAFETY: the guards lie in the cell.
            if let Some(at) = bytes.find(|at| unsafe { at.as_ptr::<u8>().read_volatile() } != GUARD) {
                complain(format_args!(
                    "smashed location {at:?}, just {side} the object at {:?} ({self})",
                    cell + DEBUG_HEADER
                ));
                // SAFETY: the guard lies in the cell.
                unsafe { guard.start.as_ptr::<u8>().write_bytes(GUARD, guard.size().get()) };
            }
        }
    }
}

impl fmt::Display for Guarded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = if self.site.file.is_null() { c"unknown".as_ptr() } else { self.site.file };
        // SAFETY: whoever allocated the object vouched for the name.
        let file = unsafe { CStr::from_ptr(name) };
        write!(f, "{}:{}, {} bytes", file.to_string_lossy(), self.site.line, self.size.get())
    }
}

impl Heap {
    /// Like [`allocate`](Self::allocate), with guards that are checked at each collection.
    ///
    /// # Safety
    /// `site` must be valid as long as the object is, and `kind` must allow for the header.
    pub unsafe fn allocate_guarded(&'static self, kind: Kind, size: Bytes, site: Site) -> Option<Addr> {
        let cell =
            self.allocate_exactly(kind, Bytes::new(size.get().checked_add((DEBUG_HEADER + TRAILER).get())?))?;
        let (heap, guarded) = (self.lock(), Guarded { site, size });
        // SAFETY: the cell is new and has room for the guards.
        unsafe { guarded.write_guards(cell) };
        heap.add_displacement(DEBUG_HEADER.get());
        self.space.slab(self.space.cell_at(cell)?.slab).annotated.store(true, Relaxed);
        heap.guarded.borrow_mut().insert(cell, guarded);
        Some(cell + DEBUG_HEADER)
    }

    /// If the program was given a guarded object at `address`, checks it and returns its cell and size.
    pub fn check_guarded(&'static self, address: Addr) -> Option<(Object, Bytes)> {
        let heap = self.lock();
        let guarded = *heap.guarded.borrow().get(&(address - DEBUG_HEADER))?;
        let cell = self.space.object_at(address)?;
        // SAFETY: the table lists only allocated cells.
        unsafe { guarded.check(cell.start) };
        Some((cell, guarded.size))
    }
}

impl Locked {
    pub(crate) fn check_guards(&self) {
        // SAFETY: the table lists only allocated cells, since freeing and reclaiming remove theirs.
        self.guarded.borrow().iter().for_each(|(&cell, guarded)| unsafe { guarded.check(cell) });
    }

    pub(crate) fn report_leaks(&self) {
        let space = &self.heap.space;
        space
            .slabs()
            .for_each(|id| self.heap.for_each_cell(id, &space.unreached, |object| self.report_leak(object)));
    }

    fn report_leak(&self, object: Object) {
        let guarded = self.guarded.borrow().get(&object.start).copied();
        let start = if guarded.is_some() { object.start + DEBUG_HEADER } else { object.start };
        let mut name = [0_u8; LONGEST_TYPE_NAME + 1];
        if let Some(describe) = self.heap.kinds.get(object.kind).describe() {
            // SAFETY: whoever installed the procedure vouched for it, and the buffer is as long as it expects.
            unsafe { describe(start.as_ptr(), name.as_mut_ptr().cast()) };
        }
        let name = CStr::from_bytes_until_nul(&name)
            .ok()
            .filter(|name| !name.is_empty())
            .unwrap_or(c"object")
            .to_string_lossy();
        match guarded {
            Some(guarded) => complain(format_args!("leaked {name} at {start:?} ({guarded})")),
            None => {
                complain(format_args!("leaked {name} at {start:?} (at most {} bytes)", object.size.get()))
            }
        }
    }
}
