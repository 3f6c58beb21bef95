//! Flags and `GLEANER_OPTIONS`, good and bad.

use crate::{failure, gleaner, row, success};

#[test]
fn a_flag_overrides_the_environment_which_overrides_the_workload() {
    let heap = |flag: &[&str], options| {
        let table = success(gleaner("bench splay --size small", options).args(flag));
        row(&table, "splay")[2].to_owned()
    };
    assert_eq!(heap(&[], ""), "16");
    assert_eq!(heap(&[], "\u{feff}heap=24m\r\n"), "24");
    assert_eq!(heap(&["--heap", "32 MiB"], "heap=24m"), "32");
    assert_eq!(heap(&["--heap", "auto"], "heap=24m"), "auto");
}

#[test]
fn flags_reach_every_workload() {
    let table = success(&mut gleaner("bench splay Threads --size SMALL --heap 40m --pause-goal 10us", ""));
    for workload in ["splay", "threads"] {
        assert_eq!(row(&table, workload)[2], "40");
        let explained = |line: &str| line.starts_with(workload) && line.contains("missed the goal because");
        assert!(table.lines().any(explained), "{table}");
    }
}

#[test]
fn bad_input_is_named_before_anything_runs() {
    for (arguments, options, named) in [
        ("bench tree", "", "trees, gcbench, splay, cache, threads, list"),
        ("bench --size huge", "", "small, full, large"),
        ("bench cache trees --size large", "", "`trees` has no size `large`, which is only for `cache`"),
        ("bench --heap lots", "", "`heap=lots`: expected a size"),
        ("bench --heap=", "", "`heap`: expected a size"),
        ("bench --heap 512", "", "`heap=512`: it must be from"),
        ("bench --heap 99999999999999999999g", "", "overflows"),
        ("bench --workers 0", "", "`workers=0`: it must be from 1"),
        ("bench --workers -1", "", "`workers=-1`: expected a whole number"),
        ("bench --pause-goal soon", "", "`pause-goal=soon`: expected a time"),
        ("bench", "haep=1g", "`haep=1g` in GLEANER_OPTIONS"),
        ("bench", "headroom=4k", "headroom of 4.0 KiB is too small"),
        ("", "workers=many", "`workers=many` in GLEANER_OPTIONS"),
        ("benchmark", "", "unrecognized subcommand"),
    ] {
        let mut command = gleaner(arguments, options);
        let message = failure(&mut command, 2);
        assert!(message.contains(named), "{command:?} said:\n{message}");
        assert!(command.output().unwrap().stdout.is_empty(), "{command:?} began to run");
    }
}
