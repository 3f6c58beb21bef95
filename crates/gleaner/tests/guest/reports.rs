//! What the heap says on standard error when the program's own code goes wrong inside it.

use std::io::{BufRead, BufReader};
use std::os::fd::AsRawFd;
use std::os::unix::process::ExitStatusExt;

use gleaner::{Leaf, Request, Tracer};

use crate::*;

/// Waits, as it is dropped, for a line on the pipe that standard error now leads to.
struct Stuck(BufReader<std::io::PipeReader>);

impl Stuck {
    fn on_standard_error() -> Self {
        let (reader, writer) = std::io::pipe().unwrap();
        // SAFETY: both descriptors are open, and this process is the test's own.
        assert_ne!(unsafe { libc::dup2(writer.as_raw_fd(), libc::STDERR_FILENO) }, -1);
        Self(BufReader::new(reader))
    }
}

impl Drop for Stuck {
    fn drop(&mut self) {
        let mut line = String::new();
        self.0.read_line(&mut line).unwrap();
        assert!(line.contains("destructor of") && line.contains("reports::Stuck"), "{line}");
        assert!(line.contains("without_destructors"), "{line}");
    }
}

#[test]
fn a_stuck_destructor_is_reported_by_its_type() {
    alone(|| {
        for is_at_the_end in [false, true] {
            with(options().safepoint_timeout(Duration::from_millis(200)), |m| {
                m.alloc(Leaf(Stuck::on_standard_error()));
                if !is_at_the_end {
                    m.collect(Request::Young);
                }
            });
        }
    });
}

#[test]
fn a_stuck_destructor_is_reported_in_the_child_of_a_fork() {
    alone(|| {
        with(options().safepoint_timeout(Duration::from_secs(1)), |m| {
            m.alloc(String::new());
            m.collect(Request::Young);
            let status = forked(|| {
                m.alloc(Leaf(Stuck::on_standard_error()));
                m.collect(Request::Young);
            });
            assert!(status.success(), "{status}");
        });
    });
}

struct Faulty;

// SAFETY: it breaks the rule against panics, which ends the process before any harm is done.
unsafe impl Trace<'_> for Faulty {
    type At<'a> = Self;
    fn trace(_: &Self, _: &mut Tracer<'_, '_>) {}
    fn update(_: &mut Self, _: &mut Tracer<'_, '_>) {
        panic!("bucket {} is out of range", std::hint::black_box(17));
    }
}

#[test]
fn a_panic_in_a_trace_keeps_its_message_under_a_silent_hook() {
    let stderr = alone(|| {
        std::panic::set_hook(Box::new(|_| ()));
        for is_object in [true, false] {
            let status = forked(|| {
                with(options(), |m| {
                    let _root = m.root(if is_object { Ok(m.alloc(Faulty)) } else { Err(Faulty) });
                    m.collect(Request::Young);
                });
            });
            assert_eq!(status.signal(), Some(libc::SIGABRT));
        }
    });
    if let Some(stderr) = stderr {
        assert_eq!(
            stderr.matches("left the heap unusable: bucket 17 is out of range").count(),
            2,
            "{stderr}"
        );
        assert!(stderr.contains("reports::Faulty"), "{stderr}");
    }
}
