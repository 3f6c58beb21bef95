//! What is particular to musl.

use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::{code_version, is_newly_sandboxed, page_size, small_file};
use crate::os::mapping::mapped_memory;
use crate::units::{Addr, Bytes};

pub(super) type Resource = c_int;

/// The signal by which the C library has every thread change its user or group.
pub(super) const SET_ID_SIGNAL: c_int = 34;

/// Its allocator gives free memory back by itself.
pub fn trim_malloc() {}

/// Its allocator merges blocks as they are freed, so there is nothing to do.
pub fn merge_free_blocks() {}

/// Its allocator does not say how much free memory it keeps.
pub fn free_in_malloc() -> Bytes {
    Bytes::ZERO
}

/// The process's private memory that is not the collector's, modulo 4 GiB. The C library keeps no count of what
/// `malloc` has handed out, but maps little more than that.
pub fn used_in_malloc() -> Option<u32> {
    let data = |text: &str| text.split_ascii_whitespace().nth(5)?.parse::<usize>().ok();
    let pages =
        (!is_newly_sandboxed()).then(|| small_file::read(format_args!("/proc/self/statm"), data))??;
    Some((page_size() * pages).get().wrapping_sub(mapped_memory().get()) as u32)
}

/// A number that changes when a library is loaded. The loader cannot be held off, but it never unloads one, and it
/// takes no lock to say this.
pub fn libraries_version() -> u64 {
    code_version()
}

/// Makes the calling thread the owner of a robust mutex that it held as `owner`, before it forked. The mutex is still
/// on the thread's list in the child, and only its owner can take it off.
pub(super) fn inherit_mutex(mutex: &UnsafeCell<libc::pthread_mutex_t>, owner: u32) {
    // SAFETY: musl keeps the owner's id in the mutex's second `int`, and changes that only atomically.
    let (word, me) = unsafe { (AtomicU32::from_ptr(mutex.get().cast::<u32>().add(1)), libc::gettid()) };
    // Relaxed: the calling thread holds the mutex, so no other acts on it.
    _ = word.compare_exchange(owner, me.cast_unsigned(), Relaxed, Relaxed);
}

/// A thread that starts after a `dlopen` has that library's block beside its pointer. An older one has it elsewhere.
pub(super) const THREADS_SHARE_A_LAYOUT: bool = false;

/// No range of offsets is right for every thread.
pub(super) fn static_thread_area() -> Option<Range<isize>> {
    None
}

/// Where the thread with this pointer keeps the address of its dynamic thread vector.
pub(super) fn place_of_vector(thread: Addr) -> Addr {
    if cfg!(target_arch = "x86_64") { thread + Bytes::WORD } else { thread - Bytes::WORD }
}

/// The size of the vector's entries.
pub(super) const VECTOR_ENTRY: Bytes = Bytes::WORD;

/// The entry that has the vector's length, which is the first.
pub(super) fn place_of_length(vector: Addr) -> Addr {
    vector
}
