//! Identity, finalization queues, external memory and pins.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use gleaner_precise::{Bytes, External, FinalizationQueue, Mutator, Pin, Runtime};

use crate::error::{Result, Status, free, handle, or_abort, required, status};
use crate::heap::CHeap;
use crate::runtime::attachment::{Attachment, object_in, with_mutator};
use crate::runtime::with_runtime;

#[unsafe(no_mangle)]
unsafe extern "C" fn gleaner_identity_hash(thread: Option<&Attachment>, object: *const c_void) -> u64 {
    or_abort("gleaner_identity_hash", || {
        with_mutator!(thread, |mutator| {
            // SAFETY: `object_in` has checked the heap, and by the header's rule 1 the reference is not stale.
            Ok(unsafe { mutator.identity_hash(object_in(mutator, object)?) })
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn gleaner_queue_new(heap: Option<&CHeap>) -> *mut FinalizationQueue {
    handle(|| {
        let heap = required(heap, "heap")?;
        Ok(with_runtime!(heap.state.encoding, R => heap.precise::<R>().finalization_queue()))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gleaner_queue_free(queue: *mut FinalizationQueue) {
    // SAFETY: the program passes null or a queue from `gleaner_queue_new`, and does not use it again.
    unsafe { free(queue) }
}

fn queue_of<'a, R: Runtime>(
    mutator: &Mutator<R>,
    queue: Option<&'a FinalizationQueue>,
) -> Result<&'a FinalizationQueue> {
    Some(required(queue, "queue")?)
        .filter(|queue| queue.belongs_to(mutator.heap()))
        .ok_or_else(|| Status::WrongHeap.because("the finalization queue belongs to another heap"))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gleaner_register_finalizer(
    thread: Option<&Attachment>,
    queue: Option<&FinalizationQueue>,
    object: *const c_void,
) -> Status {
    status(|| {
        with_mutator!(thread, |mutator| {
            // SAFETY: both are checked to be this heap's, and by the header's rule 1 the object is not stale.
            unsafe { mutator.register_finalizer(object_in(mutator, object)?, queue_of(mutator, queue)?) };
            Ok(())
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn gleaner_next_finalizable(
    thread: Option<&Attachment>,
    queue: Option<&FinalizationQueue>,
    object: Option<&mut MaybeUninit<*mut u8>>,
) -> Status {
    status(|| {
        let object = required(object, "object")?;
        let next = with_mutator!(thread, |mutator| mutator.next_finalizable(queue_of(mutator, queue)?));
        object.write(next.map_or(std::ptr::null_mut(), |next| next.as_ptr().as_ptr()));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn gleaner_external_new(thread: Option<&Attachment>, size: usize) -> *mut External {
    handle(|| Ok(with_mutator!(thread, |mutator| mutator.track_external(Bytes::new(size)))))
}

#[unsafe(no_mangle)]
extern "C" fn gleaner_external_resize(
    thread: Option<&Attachment>,
    external: Option<&mut External>,
    size: usize,
) -> Status {
    status(|| {
        let external = required(external, "external")?;
        with_mutator!(thread, |mutator| mutator.resize_external(external, Bytes::new(size)));
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gleaner_external_free(external: *mut External) {
    // SAFETY: the program passes null or a count from `gleaner_external_new`, and does not use it again.
    unsafe { free(external) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gleaner_pin_new(thread: Option<&Attachment>, object: *const c_void) -> *mut Pin {
    handle(|| {
        with_mutator!(thread, |mutator| {
            // SAFETY: `object_in` has checked the heap, and by the header's rule 1 the object has not moved.
            Ok(unsafe { mutator.pin(object_in(mutator, object)?) })
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gleaner_pin_free(pin: *mut Pin) {
    // SAFETY: the program passes null or a pin from `gleaner_pin_new`, and does not use it again.
    unsafe { free(pin) }
}
