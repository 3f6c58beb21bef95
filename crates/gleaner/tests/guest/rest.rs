//! A heap that has nothing to do does nothing.

use std::time::Duration;

use gleaner::Request;

use crate::{Link, alone, big_lists, eventually, options, replace_lists, status, status_mib, with};

/// How often the collector's threads have gone to sleep.
fn sleeps() -> usize {
    let count = |task: std::io::Result<std::fs::DirEntry>| {
        let text = std::fs::read_to_string(task.ok()?.path().join("status")).ok()?;
        let line = text.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"))?;
        line.trim().parse::<usize>().ok().filter(|_| text.starts_with("Name:\tgleaner-worker"))
    };
    std::fs::read_dir("/proc/self/task").unwrap().filter_map(count).sum()
}

#[test]
fn a_nearly_idle_heap_is_marked_once_and_again_only_after_real_work() {
    alone(|| {
        with(options(), |m| {
            let mut lists = big_lists(m);
            m.collect(Request::Full);
            let heap = m.heap().clone();
            let (cycles, busy) = (|| heap.statistics().marking_cycles, heap.statistics().marking_cycles);
            let mut tick = || {
                (0..200).for_each(|number| _ = m.alloc(Link(None, number)));
                m.safepoint().unwrap();
                m.blocking(|| std::thread::sleep(Duration::from_millis(100)));
            };
            eventually(|| {
                tick();
                cycles() > busy && status("Threads") <= 2
            });
            (0..10).for_each(|_| tick());
            let slept = sleeps();
            (0..60).for_each(|_| tick());
            assert!(
                cycles() == busy + 1 && sleeps() <= slept + 4,
                "{} cycles, {slept} {}",
                cycles() - busy,
                sleeps()
            );

            replace_lists(m, &mut lists, 200);
            drop(lists);
            m.blocking(|| eventually(|| status_mib("RssAnon") < 32));
        });
    });
}

#[test]
fn threads_end_when_no_heap_needs_them() {
    alone(|| {
        with(options(), |m| {
            drop(big_lists(m));
            assert!(status("Threads") > 1);
            m.blocking(|| eventually(|| status("Threads") == 1));
            let _lists = big_lists(m);
            assert!(status("Threads") > 1);
        });
    });
}
