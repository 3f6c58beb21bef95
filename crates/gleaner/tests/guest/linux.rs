//! Looking at a process and forking it, on Linux.

use std::os::unix::process::ExitStatusExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitStatus;

/// A figure of `/proc/self/status`.
pub(crate) fn status(name: &str) -> usize {
    let text = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).unwrap();
    line.split_whitespace().next().unwrap().parse().unwrap()
}

pub(crate) fn status_mib(name: &str) -> usize {
    status(name) >> 10
}

/// Runs `body` in the child of a plain `fork`, which is ended if it hangs.
pub(crate) fn forked(body: impl FnOnce()) -> ExitStatus {
    let mut status = 0;
    // SAFETY: the child uses nothing that a thread of the tests was changing, and never returns.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(200);
            libc::_exit(catch_unwind(AssertUnwindSafe(body)).is_err().into());
        }
        assert_eq!(libc::waitpid(child, &mut status, 0), child);
    }
    ExitStatus::from_raw(status)
}
