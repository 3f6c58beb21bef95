//! Failures, and the three ways in which they reach C: a status, a null pointer or an abort.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::ffi::{CString, c_char};
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use gleaner_core::fatal;
use gleaner_precise::{Full, HeapError, OptionError, OutOfMemory};

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub(crate) enum Status {
    Ok,
    OutOfMemory,
    BadOption,
    BadType,
    BadArgument,
    NotAttached,
    WrongHeap,
    InUse,
    SystemError,
    InternalError,
}

/// Boxed, so that a result fits in registers.
pub(crate) struct Error(Box<(Status, String)>);

pub(crate) type Result<T> = std::result::Result<T, Error>;

impl Status {
    #[cold]
    pub(crate) fn because(self, message: impl Display) -> Error {
        Error(Box::new((self, message.to_string())))
    }
}

impl From<OutOfMemory> for Error {
    fn from(error: OutOfMemory) -> Self {
        Status::OutOfMemory.because(error)
    }
}

impl From<Full> for Error {
    fn from(error: Full) -> Self {
        Status::OutOfMemory.because(error)
    }
}

impl From<OptionError> for Error {
    fn from(error: OptionError) -> Self {
        Status::BadOption.because(error)
    }
}

impl From<HeapError> for Error {
    fn from(error: HeapError) -> Self {
        match error {
            HeapError::Option(error) => error.into(),
            error => Status::SystemError.because(error),
        }
    }
}

thread_local! {
    static STATUS: Cell<Status> = const { Cell::new(Status::Ok) };
    static MESSAGE: RefCell<CString> = RefCell::default();
}

#[unsafe(no_mangle)]
extern "C" fn gleaner_last_error() -> Status {
    STATUS.get()
}

#[unsafe(no_mangle)]
extern "C" fn gleaner_error_message() -> *const c_char {
    let exiting = c"the message was not kept, since this thread is exiting";
    MESSAGE.try_with(|message| message.borrow().as_ptr()).unwrap_or(exiting.as_ptr())
}

#[cold]
fn record(error: Error) -> Status {
    let (status, message) = *error.0;
    STATUS.set(status);
    _ = MESSAGE.try_with(|last| last.replace(CString::new(message.replace('\0', " ")).unwrap_or_default()));
    status
}

#[cold]
fn panicked(payload: Box<dyn Any + Send>) -> Error {
    let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref().copied());
    Status::InternalError.because(format_args!("a fault in Gleaner: {}", text.unwrap_or("unknown")))
}

fn catching<T>(work: impl FnOnce() -> Result<T>) -> std::result::Result<T, Status> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| Err(panicked(payload))).map_err(record)
}

/// The body of a function that returns a status.
pub(crate) fn status(work: impl FnOnce() -> Result<()>) -> Status {
    catching(work).err().unwrap_or(Status::Ok)
}

/// The body of a function that returns a pointer.
pub(crate) fn pointer<T>(work: impl FnOnce() -> Result<*mut T>) -> *mut T {
    catching(work).unwrap_or_default()
}

/// The body of a function that returns a new handle, for [`free`] to take back.
pub(crate) fn handle<T>(work: impl FnOnce() -> Result<T>) -> *mut T {
    pointer(|| Ok(Box::into_raw(Box::new(work()?))))
}

/// # Safety
/// `handle` must be null, or come from [`handle`] and not be used again.
pub(crate) unsafe fn free<T>(handle: *mut T) {
    if !handle.is_null() {
        // SAFETY: a handle that is not null came from `Box::into_raw` in `handle`, and this is its last use.
        drop(unsafe { Box::from_raw(handle) });
    }
}

/// The body of a function that cannot report a failure. A panic aborts too, at the `extern "C"` frame.
#[inline(always)]
pub(crate) fn or_abort<T>(function: &str, work: impl FnOnce() -> Result<T>) -> T {
    work().unwrap_or_else(|error| fatal::abort(format_args!("{function}: {}", error.0.1)))
}

/// An argument that may not be null.
#[inline(always)]
pub(crate) fn required<T>(argument: Option<T>, name: &str) -> Result<T> {
    argument.ok_or_else(|| Status::BadArgument.because(format_args!("`{name}` is null")))
}

/// Refuses flags that this version does not know.
pub(crate) fn check_flags(flags: u64, known: u64, status: Status) -> Result<()> {
    match flags & !known {
        0 => Ok(()),
        unknown => Err(status.because(format_args!("unknown flags {unknown:#x}: zero what you do not set"))),
    }
}
