//! Ranges of roots that belong to a heap and to no thread.

use std::collections::btree_map::Entry;
use std::ptr::NonNull;

use crate::error::{Status, required, status};
use crate::runtime::attachment::{Attachment, with_mutator};

#[unsafe(no_mangle)]
unsafe extern "C" fn gleaner_add_roots(
    thread: Option<&Attachment>,
    slots: Option<NonNull<u64>>,
    size: usize,
) -> Status {
    status(|| {
        let first = required(slots, "slots")?.as_ptr();
        if !size.is_multiple_of(8) || size > isize::MAX as usize {
            return Err(Status::BadArgument.because(format_args!(
                "{size} bytes is not a whole number of 64-bit slots: pass the size, not the count"
            )));
        }
        // SAFETY: the program passes `size` bytes of initialised slots, and `index` is within them.
        let mut words = (0..size / 8).map(|index| unsafe { first.add(index).read_unaligned() });
        if let Some(word) =
            with_mutator!(thread, |mutator| words.find(|&word| mutator.heap().is_foreign(word)))
        {
            return Err(Status::WrongHeap.because(format_args!(
                "a root holds {word:#x}, which is in another heap: give it to the heap that holds its object"
            )));
        }
        match Attachment::enter(thread)?.state().roots.lock().entry(first.expose_provenance()) {
            Entry::Vacant(place) => _ = place.insert(size / 8),
            Entry::Occupied(_) => {
                return Err(Status::InUse.because(format_args!("the roots at {first:p} were added already")));
            }
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn gleaner_remove_roots(thread: Option<&Attachment>, slots: *mut u64) -> Status {
    status(|| {
        let removed = Attachment::enter(thread)?.state().roots.lock().remove(&slots.addr());
        removed.map(drop).ok_or_else(|| {
            Status::WrongHeap.because(format_args!("no roots at {slots:p} were added to this thread's heap"))
        })
    })
}
