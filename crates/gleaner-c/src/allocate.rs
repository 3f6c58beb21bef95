//! The slow paths of allocation and polling.

use gleaner_precise::{Bytes, Mutator, Object, Runtime};

use crate::error::{Result, Status, pointer, required, status};
use crate::runtime::attachment::{Attachment, with_mutator};
use crate::types::Type;

fn allocate(thread: Option<&Attachment>, of: &'static Type, length: usize) -> Result<*mut u8> {
    let object = with_mutator!(thread, |mutator| {
        let thread = required(thread, "thread")?;
        of.check_heap(thread.state().id())?;
        match thread.has_explicit_safepoints.get() {
            true => allocate_without_collecting(mutator, of, length)?,
            // SAFETY: the layout was checked when the type was defined, and the type is this heap's. By the header's
            // rule 2, the program initialises the object before its next safepoint.
            false => unsafe { mutator.allocate(&of.info, length) }?,
        }
    });
    Ok(object.as_ptr().as_ptr())
}

fn allocate_without_collecting<R: Runtime>(
    mutator: &Mutator<R>,
    of: &'static Type,
    length: usize,
) -> Result<Object> {
    // SAFETY: the object is zeroed at once, from its body to its end.
    unsafe {
        let object = mutator.try_allocate_uninit(&of.info, length)?;
        let size = of.info.size_for(length).expect("it was allocated").get();
        object.body().write_bytes(0, object.address() + size - object.body().addr());
        Ok(object)
    }
}

fn misuse(of: &Type, problem: impl std::fmt::Display) -> Result<*mut u8> {
    Err(Status::BadType.because(format_args!("type `{}` {problem}", of.info.name())))
}

#[unsafe(no_mangle)]
extern "C" fn gleaner_new_slow(
    thread: Option<&Attachment>,
    of: Option<&'static Type>,
    size: usize,
) -> *mut u8 {
    pointer(|| match required(of, "type")? {
        of if of.element_size != 0 => misuse(of, "has elements: use gleaner_new_array"),
        of if of.size != size => misuse(of, format_args!("has {} bytes, not {size}", of.size)),
        of => allocate(thread, of, 0),
    })
}

#[unsafe(no_mangle)]
extern "C" fn gleaner_new_array_slow(
    thread: Option<&Attachment>,
    of: Option<&'static Type>,
    length: usize,
) -> *mut u8 {
    pointer(|| match required(of, "type")? {
        of if of.element_size == 0 => misuse(of, "has no elements: use gleaner_new"),
        of => allocate(thread, of, length),
    })
}

#[unsafe(no_mangle)]
extern "C" fn gleaner_reserve(thread: Option<&Attachment>, size: usize) -> Status {
    status(|| Ok(with_mutator!(thread, |mutator| mutator.reserve(Bytes::new(size)))?))
}

#[unsafe(no_mangle)]
extern "C" fn gleaner_safepoint_slow(thread: Option<&Attachment>) -> Status {
    status(|| Ok(with_mutator!(thread, |mutator| mutator.safepoint())?))
}
