//! The guard bytes that the debugging allocator puts around objects, and the reports of leaks.
//!
//! What is known of an object is kept in a table, so an overrun cannot damage the report about it.

use std::cell::{LazyCell, RefCell};
use std::ffi::{CStr, c_char};
use std::fmt;

use gleaner_conservative::{AddrMap, Kind, Object, UnderLock, lock, shrink_if_sparse};
use gleaner_core::memory::{Addr, Bytes, Span};

use crate::kinds::add_displacement;
use crate::messages::complain;
use crate::settings::{GC_find_leak, is_on};
use crate::start::{heap, joined_heap};

/// The guard before an object. Programs' mark procedures skip this many bytes.
pub(crate) const DEBUG_HEADER: Bytes = Bytes::new(32);
const TRAILER: Bytes = Bytes::new(8);
/// Even, so that a disclaim procedure takes a guarded cell for an unused one.
const GUARD: u8 = 0xfa;
const LONGEST_TYPE_NAME: usize = 40;

/// Where in the program an object was allocated.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Site {
    /// Null, or a C string that lasts as long as the object.
    pub(crate) file: *const c_char,
    /// The line in it.
    pub(crate) line: i32,
}

#[derive(Clone, Copy)]
struct Guarded {
    site: Site,
    size: Bytes,
}

// SAFETY: the file's name is a constant string, which any thread may read.
unsafe impl Send for Guarded {}

/// By the start of the cell. It lists only allocated cells, since freeing and sweeping remove theirs.
static GUARDED: UnderLock<LazyCell<RefCell<AddrMap<Guarded>>>> =
    UnderLock::new(LazyCell::new(RefCell::default));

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

/// A new object, with guards that are checked at each collection.
///
/// # Safety
/// `site` must be valid as long as the object is, and `kind` must allow for the header.
pub(crate) unsafe fn allocate(kind: Kind, size: Bytes, site: Site) -> Option<Addr> {
    let heap = joined_heap();
    let cell =
        heap.allocate_exactly(kind, Bytes::new(size.get().checked_add((DEBUG_HEADER + TRAILER).get())?))?;
    let (lock, guarded) = (lock(), Guarded { site, size });
    // SAFETY: the cell is new and has room for the guards.
    unsafe { guarded.write_guards(cell) };
    add_displacement(DEBUG_HEADER.get());
    heap.cells().annotate(heap.cells().cell_at(cell)?);
    GUARDED.get(&lock).borrow_mut().insert(cell, guarded);
    Some(cell + DEBUG_HEADER)
}

/// If the program was given a guarded object at `address`, checks it and returns its cell and size.
pub(crate) fn check(address: Addr) -> Option<(Object, Bytes)> {
    let lock = lock();
    let guarded = *GUARDED.get(&lock).borrow().get(&(address - DEBUG_HEADER))?;
    let cell = heap().cells().object_at(address)?;
    // SAFETY: the table lists only allocated cells.
    unsafe { guarded.check(cell.start) };
    Some((cell, guarded.size))
}

pub(crate) fn forget(cell: Addr) {
    GUARDED.get(&lock()).borrow_mut().remove(&cell);
}

/// Checks every guard, reports leaks if they are being looked for, and forgets the dead objects.
pub(crate) fn before_sweep() {
    let (lock, cells) = (lock(), heap().cells());
    let table = GUARDED.get(&lock);
    // SAFETY: the table lists only allocated cells.
    table.borrow().iter().for_each(|(&cell, guarded)| unsafe { guarded.check(cell) });
    if is_on(&GC_find_leak) {
        cells.for_each_unreached(report_leak);
    }
    table.borrow_mut().retain(|&cell, _| !cells.is_dead(cell));
    shrink_if_sparse(&mut table.borrow_mut());
}

fn report_leak(object: Object) {
    let guarded = GUARDED.get(&lock()).borrow().get(&object.start).copied();
    let start = if guarded.is_some() { object.start + DEBUG_HEADER } else { object.start };
    let mut name = [0_u8; LONGEST_TYPE_NAME + 1];
    if let Some(describe) = heap().cells().kinds().describe(object.kind) {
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
        None => complain(format_args!("leaked {name} at {start:?} (at most {} bytes)", object.size.get())),
    }
}
