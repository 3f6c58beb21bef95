//! Structs that cross the border with their size, so that either side may be the newer.

use crate::error::{Result, Status};

const LARGEST: usize = 4096;

/// A C struct that gains fields only at its end.
///
/// # Safety
/// It must have no padding, and be valid when zeroed.
pub(crate) unsafe trait Growable: Sized {
    const NAME: &str;

    /// Fields that the caller does not have are zero, as are all if `source` is null. Those that we do not
    /// have must be zero.
    ///
    /// # Safety
    /// `source` must be null, or `size` bytes of some version of the struct.
    unsafe fn read(source: *const Self, size: usize) -> Result<Self> {
        // SAFETY: the trait's contract.
        let mut value: Self = unsafe { std::mem::zeroed() };
        if source.is_null() {
            return Ok(value);
        }
        let shared = Self::shared_size(size)?;
        // SAFETY: the caller's promise; `shared` is within both structs.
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

    /// Fields that we do not have become zero.
    ///
    /// # Safety
    /// `target` must be valid for `size` bytes.
    unsafe fn write(&self, target: *mut Self, size: usize) -> Result<()> {
        let shared = Self::shared_size(size)?;
        // SAFETY: the caller's promise; `shared` is within both structs.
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
