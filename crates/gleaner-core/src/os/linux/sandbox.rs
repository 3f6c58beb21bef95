//! Noticing that the program has put itself in a sandbox.
//!
//! A seccomp filter may kill the process for a system call that the program itself never makes, such as
//! starting a thread or opening a file, and it cannot be asked what it allows. Containers nearly always have
//! one that allows both, so merely having a filter means little. One that has been added since the program
//! was loaded is the program's own, and from then on we make neither call unless an option asks for it.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use super::{SavedErrno, small_file};

const UNKNOWN: usize = usize::MAX;

/// What each of the `INDICATORS` showed when the program was loaded. Relaxed: they guard no data.
static AT_START: [AtomicUsize; 3] = [const { AtomicUsize::new(UNKNOWN) }; 3];

/// What a new filter changes, in the order in which it is safest to ask: the last opens a file.
const INDICATORS: [fn() -> usize; 3] =
    [|| ask(libc::PR_GET_SECCOMP), || ask(libc::PR_GET_NO_NEW_PRIVS), filters];

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = note_start;

extern "C" fn note_start() {
    let has_filter = INDICATORS[0]() != 0;
    for (indicator, at_start) in INDICATORS.iter().zip(&AT_START) {
        at_start.store(if has_filter { indicator() } else { 0 }, Relaxed);
    }
}

fn ask(question: libc::c_int) -> usize {
    let _errno = SavedErrno::new();
    // SAFETY: these questions take no pointer and change nothing. A kernel that lacks one has no filters.
    usize::try_from(unsafe { libc::prctl(question, 0_usize, 0_usize, 0_usize, 0_usize) }).unwrap_or(0)
}

fn filters() -> usize {
    let count = |text: &str| small_file::field(text, "Seccomp_filters:");
    small_file::read(format_args!("/proc/thread-self/status"), count).unwrap_or(0)
}

/// Whether a seccomp filter has been added since the program was loaded.
pub fn is_newly_sandboxed() -> bool {
    /// A filter cannot be removed. Relaxed: a thread that misses this finds out by itself.
    static IS_SANDBOXED: AtomicBool = AtomicBool::new(false);
    if AT_START[INDICATORS.len() - 1].load(Relaxed) == UNKNOWN {
        // Another library's constructor has run before ours.
        note_start();
    }
    let has_grown =
        |(indicator, at_start): (&fn() -> usize, &AtomicUsize)| indicator() > at_start.load(Relaxed);
    if !IS_SANDBOXED.load(Relaxed) && INDICATORS[0]() != 0 && INDICATORS.iter().zip(&AT_START).any(has_grown)
    {
        IS_SANDBOXED.store(true, Relaxed);
    }
    IS_SANDBOXED.load(Relaxed)
}

/// Whether the program has privileges that its caller lacks: it is setuid or setgid, or has capabilities.
pub(in crate::os) fn is_privileged() -> bool {
    // SAFETY: `getauxval` has no preconditions.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}
