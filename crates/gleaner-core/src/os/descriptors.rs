//! How near the process is to its limit on open files.

/// The process's file descriptors.
#[derive(Clone, Copy, Debug)]
pub struct Descriptors {
    /// The most that may be open.
    pub limit: usize,
    /// How many are, or `None` if they were not counted.
    pub open: Option<usize>,
}

/// Looks at the descriptors, without needing a free one. `None` if the system sets no limit.
///
/// Counting takes a system call for each possible descriptor. If the caller says that `were_few` open last time, it is
/// skipped until the lower half of the numbers is in use.
#[cfg(unix)]
pub fn descriptors(were_few: bool) -> Option<Descriptors> {
    let mut limits = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: `limits` is a valid place for the result.
    unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limits) };
    let limit = libc::c_int::try_from(limits.rlim_cur).ok()?;
    #[cfg(target_os = "linux")]
    let _errno = super::SavedErrno::new();
    // SAFETY: the question takes no pointer and changes nothing, whether or not the number is in use.
    let is_open = |number: &libc::c_int| unsafe { libc::fcntl(*number, libc::F_GETFD) } != -1;
    // A new file gets the lowest free number, so the middle one is taken only after all below it.
    let open = (!were_few || is_open(&(limit / 2))).then(|| (0..limit).filter(is_open).count());
    Some(Descriptors { limit: limit as usize, open })
}

/// Windows has no limit that a program is likely to reach.
#[cfg(not(unix))]
pub fn descriptors(_were_few: bool) -> Option<Descriptors> {
    None
}
