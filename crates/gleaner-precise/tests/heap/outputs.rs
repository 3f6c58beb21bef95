//! Snapshots, recordings and layout counts of heaps whose contents are known exactly.

use std::path::{Path, PathBuf};
use std::{fs, thread};

use gleaner_precise::{CyclePoint, Request};
use serde_json::Value;

use crate::in_child;
use crate::runtime::{Program, Shape, Width, options, start};

/// An empty directory of the running test's own.
fn scratch() -> PathBuf {
    let directory =
        Path::new(env!("CARGO_TARGET_TMPDIR")).join(thread::current().name().unwrap().replace("::", "-"));
    _ = fs::remove_dir_all(&directory);
    fs::create_dir_all(&directory).unwrap();
    directory
}

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// Each edge of a snapshot as `holder label target`, sorted, without the top node's or threads' numbers.
fn edges(path: &Path) -> Vec<String> {
    let file = read_json(path);
    let numbers = |key: &str| serde_json::from_value::<Vec<usize>>(file[key].clone()).unwrap();
    let (nodes, edges) = (numbers("nodes"), numbers("edges"));
    let string = |index: usize| file["strings"][index].as_str().unwrap();
    let name = |node: usize| {
        Some(string(nodes[node + 1])).filter(|name| !name.contains("of thread")).unwrap_or("thread")
    };
    let holders = (0..nodes.len()).step_by(7).flat_map(|node| std::iter::repeat_n(node, nodes[node + 4]));
    let describe = |(holder, edge): (usize, &[usize])| {
        let label = if edge[0] == 1 { format!("[{}]", edge[1]) } else { string(edge[1]).to_owned() };
        format!("{} {label} {}", name(holder), name(edge[2]))
    };
    let mut lines: Vec<_> =
        holders.zip(edges.chunks(3)).filter(|&(holder, _)| holder > 0).map(describe).collect();
    lines.sort();
    lines
}

fn snapshot_holds_the_strong_edges<S: Width>(file: &Path) {
    let (mut m, _) = start::<S>(options("heap=32m,workers=1,verify"), 2);
    let [array, pairs, owner, custom] =
        [Shape::Array, Shape::Pairs, Shape::Owner, Shape::Custom].map(|it| m.make(it, 5, 0));
    let (leaf, garbage) = (|| Some(m.make(Shape::Leaf, 3, 0)), || Some(m.tree(2, 1)));
    m.set(array, 0, Some(m.make_weak(Shape::Weak, garbage(), None, 0)));
    m.set(array, 1, Some(m.make_weak(Shape::Ephemeron, garbage(), garbage(), 0)));
    // This one's key is reached only later.
    m.set(array, 2, Some(m.make_weak(Shape::Ephemeron, Some(custom), leaf(), 0)));
    m.set(array, 4, Some(pairs));
    m.set(pairs, 3, Some(owner));
    m.set(owner, 0, Some(custom));
    m.set(custom, 2, Some(array));
    // SAFETY: the object is new.
    let _pin = unsafe { m.pin(leaf().unwrap()) };
    m.set_root(1, Some(array));
    let expected = [
        "(pins and ambiguous roots) [0] Leaf",
        "Array [0] Weak",
        "Array [1] Ephemeron",
        "Array [2] Ephemeron",
        "Array [4] Pairs",
        "Custom [2] Array",
        "Custom ephemeron value Leaf",
        "Owner [0] Custom",
        "Pairs [3] Owner",
        "thread [0] Array",
    ];
    m.write_snapshot(file).unwrap();
    assert_eq!(edges(file), expected);
    for point in CyclePoint::ALL {
        m.hold_cycle_at(point);
        m.write_snapshot(file).unwrap();
        assert_eq!(edges(file), expected, "at {point:?}");
    }
}

#[test]
fn a_snapshot_holds_exactly_the_strong_edges_at_every_point_of_a_cycle() {
    let file = scratch().join("heap.heapsnapshot");
    snapshot_holds_the_strong_edges::<u64>(&file);
    snapshot_holds_the_strong_edges::<u32>(&file);
}

#[test]
fn the_snapshot_option_prefers_running_out_of_memory_to_the_end() {
    let directory = scratch();
    for (name, runs_out) in [("end", false), ("full", true)] {
        let file = directory.join(name);
        let (mut m, _) = start::<u64>(options("heap=4m,workers=1").snapshot(&file), 1);
        let held = (0..).take_while(|&id| runs_out && m.try_push(Shape::Array, 1000, id).is_ok()).count();
        m.set_root(0, Some(m.root(0).map_or_else(|| m.tree(1, 1), |head| m.get(head, 0).unwrap())));
        drop(m);
        assert_eq!(edges(&file).len(), if runs_out { held } else { 3 });
    }
}

#[test]
#[cfg(unix)] // Windows has no `fork`.
fn a_recording_has_each_collection_and_a_forked_child_makes_its_own() {
    crate::passes_alone(|| {
        let directory = scratch();
        let (mut m, _) = start::<u64>(options("heap=32m,workers=1").record(directory.join("run.json")), 0);
        m.collect(Request::Young);
        // SAFETY: the child uses only this heap.
        let child = unsafe { m.fork() }.unwrap();
        m.collect(if child == 0 { Request::Full } else { Request::Young });
        drop(m);
        // SAFETY: plain system calls.
        unsafe { if child == 0 { libc::_exit(0) } else { libc::waitpid(child as i32, &mut 0, 0) } };
        let pauses = |name: &str| {
            let events = read_json(&directory.join(name));
            let pauses = events.as_array().unwrap().iter().filter(|event| event["cat"] == "gc.pause");
            pauses.map(|event| format!("{} {}", event["args"]["number"], event["name"])).collect::<Vec<_>>()
        };
        assert_eq!(pauses("run.json"), [r#"1 "young""#, r#"2 "young""#]);
        assert_eq!(pauses(&format!("run.{child}.json")), [r#"2 "full""#]);
    });
}

#[test]
fn an_earlier_runs_files_stay_until_there_is_something_to_put_in_them() {
    let Some(output) = in_child(|| {
        let directory = scratch();
        let files = |name: &str| ["json", "heap"].map(|ending| directory.join(name).with_extension(ending));
        let begin = |name: &str| {
            let [recording, snapshot] = files(name).each_ref().map(|file| {
                fs::write(file, "earlier").unwrap();
                file.clone()
            });
            start::<u64>(options("heap=32m,workers=1").record(recording).snapshot(snapshot), 1).0
        };
        let are_earlier = |name: &str| files(name).map(|file| fs::read(file).unwrap() == b"earlier");

        drop(begin("failed"));
        assert_eq!(are_earlier("failed"), [true, true]);

        let mut m = begin("healthy");
        m.set_root(0, Some(m.tree(1, 1)));
        assert_eq!(are_earlier("healthy"), [true, true]);
        m.collect(Request::Young);
        assert_eq!(are_earlier("healthy"), [false, true]);
        drop(m);
        let [recording, snapshot] = files("healthy");
        assert!(read_json(&recording).is_array() && edges(&snapshot).len() == 3);
        assert_eq!(fs::read_dir(&directory).unwrap().count(), 4, "a draft was left behind");
    }) else {
        return;
    };
    let warnings = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{warnings}");
    assert_eq!(
        (warnings.matches("an earlier run's").count(), warnings.lines().count()),
        (2, 2),
        "{warnings}"
    );
}

#[test]
fn a_second_heap_gets_files_of_its_own_and_all_can_be_read_while_they_are_open() {
    let directory = scratch();
    let run = |pauses| {
        let (mut m, _) = start::<u64>(options("heap=32m,workers=1").record(directory.join("run.json")), 0);
        (0..pauses).for_each(|_| m.collect(Request::Young));
        m
    };
    let pauses = || {
        let count = |file: fs::DirEntry| fs::read_to_string(file.path()).unwrap().matches("gc.pause").count();
        let mut counts: Vec<_> = fs::read_dir(&directory).unwrap().flatten().map(count).collect();
        counts.sort_unstable();
        counts
    };
    let heaps = [run(1), run(2)];
    assert_eq!(pauses().len(), 2);
    drop(heaps);
    assert_eq!(pauses(), [1, 2]);
}

#[test]
fn a_whole_draft_is_published_by_the_next_start_and_half_of_one_is_removed() {
    let directory = scratch();
    let (mut m, _) = start::<u64>(options("heap=32m,workers=1"), 1);
    m.set_root(0, Some(m.tree(1, 1)));
    m.write_snapshot(directory.join(".whole.partial")).unwrap();
    fs::write(directory.join(".half.partial"), "{\"snapshot\":").unwrap();
    let _next =
        ["whole", "half"].map(|name| start::<u64>(options("heap=32m").snapshot(directory.join(name)), 0));
    assert!(edges(&directory.join("whole")).len() == 3 && !directory.join("half").exists());
    assert_eq!(fs::read(directory.join(".half.partial")).unwrap(), b"");
}

#[test]
#[cfg(unix)] // It fills the disk by a limit on the size of files.
fn a_snapshot_appears_whole_or_not_at_all() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    crate::passes_alone(|| {
        let directory = scratch();
        let [by_option, by_call, link] = ["option", "call", "link"].map(|name| directory.join(name));
        let (mut m, _) = start::<u64>(options("heap=32m,workers=1").snapshot(&by_option), 1);
        m.set_root(0, Some(m.tree(1, 1)));
        m.write_snapshot(&by_call).unwrap();
        fs::set_permissions(&by_call, fs::Permissions::from_mode(0o600)).unwrap();
        symlink("call", &link).unwrap();
        m.set_root(0, Some(m.tree(2, 1)));
        m.write_snapshot(&link).unwrap();
        assert!(link.is_symlink() && by_call.metadata().unwrap().permissions().mode() & 0o777 == 0o600);

        m.set_root(0, Some(m.tree(10, 1)));
        // SAFETY: the limit is a valid one. It stands for a disk that fills up half way.
        unsafe { libc::setrlimit(libc::RLIMIT_FSIZE, &libc::rlimit { rlim_cur: 4096, rlim_max: 4096 }) };
        assert!(m.write_snapshot(&by_call).is_err() && !by_option.exists());
        drop(m);
        assert_eq!((edges(&by_call).len(), fs::read_dir(&directory).unwrap().count()), (7, 2));
    });
}

#[test]
#[cfg(target_os = "linux")] // It needs `/dev/full`, and a limit on the size of files.
fn an_output_that_cannot_be_written_costs_one_warning() {
    let Some(output) = in_child(|| {
        let directory = scratch();
        let limit = libc::rlimit { rlim_cur: 4096, rlim_max: 4096 };
        // SAFETY: the limit is a valid one. Past it a write raises a signal that ends the process.
        unsafe { libc::setrlimit(libc::RLIMIT_FSIZE, &limit) };
        for path in [directory.join("missing/run"), "/dev/full".into(), directory.join("limited")] {
            let options =
                options("heap=32m,workers=1").record(&path).snapshot(path.with_added_extension("heap"));
            let options = if path.starts_with("/dev") { options.snapshot(&path) } else { options };
            let (mut m, _) = start::<u64>(options, 1);
            m.set_root(0, Some(m.tree(10, 1)));
            (0..300).for_each(|_| m.collect(Request::Young));
            assert!(m.write_snapshot(directory.join("by-call")).is_err() && m.is_tree(m.root(0), 10, 1));
        }
    }) else {
        return;
    };
    let warnings = String::from_utf8_lossy(&output.stderr);
    let count = |what| warnings.matches(&format!("cannot write the {what}")).count();
    assert!(output.status.success(), "{warnings}");
    assert_eq!((count("recording"), count("snapshot"), warnings.lines().count()), (3, 3, 6), "{warnings}");
}

#[test]
fn layouts_are_counted_once_for_each_scan() {
    use gleaner_precise::TypeInfo;
    static LAST: TypeInfo = TypeInfo::new("Last", 160).with_references(1 << 15 | 1);
    static BEYOND: TypeInfo = TypeInfo::new("Beyond", 160).with_references(1 << 16);
    let file = scratch().join("layouts.txt");
    let (mut m, _) =
        start::<u64>(options("heap=64m,eden=16m,workers=2,sample-every=1").layout_stats(&file), 8);
    let others =
        [Shape::Array, Shape::Custom, Shape::Pairs, Shape::Leaf, Shape::Owner].map(|it| m.make(it, 50, 0));
    m.set(others[4], 0, Some(others[0]));
    // SAFETY: the bitmaps name slots inside the types.
    let wide = [&LAST, &BEYOND].map(|info| unsafe { m.allocate(info, 0) }.unwrap());
    let objects = others.into_iter().chain(wide).chain([m.tree(15, 1)]);
    objects.enumerate().for_each(|(index, object)| m.set_root(index, Some(object)));
    m.collect(Request::Young);
    m.collect(Request::Full);
    drop(m);
    let expected = "0 2\n6 131070\n32769 2\nbitmap-overflow 4\nref-array 4\nvtype-array 2\n";
    assert_eq!(fs::read_to_string(file).unwrap(), expected);
}

#[test]
fn layouts_are_estimated_from_samples_by_default_and_concurrent_marking_counts() {
    let file = scratch().join("layouts.txt");
    let (mut m, _) = start::<u64>(options("heap=128m,eden=64m,sample-seed=1").layout_stats(&file), 1);
    let tree = m.tree(18, 1);
    m.set_root(0, Some(tree));
    m.tree(17, 1);
    m.hold_cycle_at(CyclePoint::AfterRemark);
    drop(m);
    // The tree that is kept is copied out of eden, and then marked. The standard deviation is about 3%.
    let text = fs::read_to_string(file).unwrap();
    let scans: f64 = text.lines().find_map(|line| line.strip_prefix("6 ")).unwrap().parse().unwrap();
    assert!((scans / f64::from(1 << 19) - 2.0).abs() < 0.3, "{text}");
}
