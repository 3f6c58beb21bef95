//! Structs that C passes with their size, so that the program may be older or newer than the library.

use crate::error::{Result, Status};

const LARGEST: usize = 4096;

/// A C struct that gains fields only at its end.
///
/// # Safety
/// It must have no padding, and be valid when zeroed.
pub(crate) unsafe trait Growable: Sized {
    const NAME: &str;

    /// Copies the program's struct. Fields that its version lacks become zero, as all do if `source` is null. It is
    /// an error to set a field that this library lacks.
    ///
    /// # Safety
    /// `source` must be null, or `size` bytes of some version of the struct.
    unsafe fn read(source: *const Self, size: usize) -> Result<Self> {
        // SAFETY: an implementer of `Growable` is valid when zeroed.
        let mut value: Self = unsafe { std::mem::zeroed() };
        if source.is_null() {
            return Ok(value);
        }
        let shared = Self::shared_size(size)?;
        // SAFETY: `source` is not null, so it has `size` readable bytes, and `shared` is within both structs.
        let unknown = unsafe {
            (&raw mut value).cast::<u8>().copy_from_nonoverlapping(source.cast(), shared);
            std::slice::from_raw_parts(source.cast::<u8>().add(shared), size - shared)
        };
        match unknown.iter().position(|&byte| byte != 0) {
            None => Ok(value),
            Some(index) => Err(Status::BadOption.because(format_args!(
                "the {} sets a field at offset {}, which libgleaner {} does not have: use a newer library",
                Self::NAME,
                shared + index,
                env!("CARGO_PKG_VERSION")
            ))),
        }
    }

    /// Fills in the program's struct. Fields that this library lacks become zero.
    ///
    /// # Safety
    /// `target` must be valid for `size` bytes.
    unsafe fn write(&self, target: *mut Self, size: usize) -> Result<()> {
        let shared = Self::shared_size(size)?;
        // SAFETY: `target` has `size` writable bytes, `shared` is within both structs, and `Self` has no padding.
        unsafe {
            target.cast::<u8>().write_bytes(0, size);
            target.cast::<u8>().copy_from_nonoverlapping(std::ptr::from_ref(self).cast(), shared);
        }
        Ok(())
    }

    fn shared_size(size: usize) -> Result<usize> {
        if size == 0 || size > LARGEST || !size.is_multiple_of(8) {
            return Err(Status::BadArgument.because(format_args!("no {} has {size} bytes", Self::NAME)));
        }
        Ok(size.min(size_of::<Self>()))
    }
}
