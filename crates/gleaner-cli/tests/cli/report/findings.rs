//! Each finding, on a recording that has just that fault.

use gleaner_cli::report::explain;
use serde_json::{Value, json};

use super::{assert_says, summary};

const MS: u64 = 1_000_000;
const MIB: u64 = 1 << 20;

/// A healthy pause: 1 ms in every 100, in which one worker copies 1 MiB.
struct Pause {
    kind: &'static str,
    milliseconds: u64,
    args: Value,
    workers: Vec<Value>,
}

fn recording(count: u64, change: impl Fn(u64, &mut Pause)) -> String {
    let mut events = vec![json!({ "name": "gleaner", "args": { "format": 1, "program": "test" } })];
    for number in 1..=count {
        let args = json!({
            "number": number, "cause": "allocation", "before": 20 * MIB, "after": 10 * MIB, "capacity": 40 * MIB,
            "goal": 10 * MS, "roots": {}, "threshold": 2, "ages": [MIB], "regions": "yyo.L",
        });
        let mut pause =
            Pause { kind: "young", milliseconds: 1, args, workers: vec![json!({ "survived": MIB })] };
        change(number, &mut pause);
        let event = |category, name, args| json!({ "cat": category, "name": name, "ts": number * 100_000, "dur": pause.milliseconds * 1000, "args": args });
        events.push(event("gc.phase", "evacuate", json!({})));
        events.extend(pause.workers.iter().map(|worker| event("gc.worker", "evacuate", worker.clone())));
        events.push(event("gc.pause", pause.kind, pause.args.clone()));
    }
    let layouts = json!([["0", 1], ["13", 6], ["ref-array", 3], ["vtype-array", 0]]);
    events.push(
        json!({ "cat": "gc", "name": "end", "ts": (count + 1) * 100_000, "args": { "layouts": layouts } }),
    );
    json!(events).to_string()
}

#[track_caller]
fn assert_finds(parts: &[&str], change: impl Fn(u64, &mut Pause)) {
    let text = summary(recording(19, change));
    let findings = &text[..text.find("In all Run").unwrap()];
    assert_says(findings, parts);
    assert_eq!(findings.matches("Remedy:").count(), 1, "{findings}");
}

#[test]
fn a_healthy_run_has_exact_figures_and_no_finding() {
    assert_finds(&["Nothing stands out"], |_, _| {});
    let figures = [
        "Run time 2.00 s Collections 19 Paused 19.0 ms",
        "13 ■□■■ 6 60% ref-array array of references 3 30%",
    ];
    assert_says(&summary(recording(19, |_, _| {})), &figures);
    assert_says(&summary(recording(0, |_, _| {})), &["No collection was recorded"]);
}

#[test]
fn long_pauses_of_the_conservative_heap_suggest_a_goal() {
    let findings = |goal: Value| {
        let args = json!({ "number": 1, "cause": "allocation", "goal": goal, "conservative": true, "roots": {},
            "before": 20 * MIB, "after": 10 * MIB, "capacity": 40 * MIB });
        let event = |category, name, args| json!({ "cat": category, "name": name, "ts": 900_000, "dur": 40_000, "args": args });
        let header = json!({ "name": "gleaner", "args": { "format": 1, "program": "test" } });
        summary(
            json!([header, event("gc.phase", "mark", json!({})), event("gc.pause", "full", args)])
                .to_string(),
        )
    };
    assert_says(&findings(Value::Null), &["stopped the program for up to 40.0 ms", "--pause-goal 5ms"]);
    assert!(!findings(json!(50 * MS)).contains("--pause-goal"));
}

#[test]
fn each_fault_is_found_alone_with_its_evidence() {
    assert_finds(
        &["Finding roots takes 70% of the paused time", "\"globals\", with 5,000 slots"],
        |_, pause| {
            pause.milliseconds = 5;
            pause.args["roots"] =
                json!({ "globals": { "slots": 5000, "finding": 3_500_000, "processing": 1000 } });
        },
    );
    assert_finds(&["Thread 7 (parser) took 40.0 ms to stop", "collection 3"], |number, pause| {
        if number == 3 {
            (pause.milliseconds, pause.args["overrun"]) = (41, json!("slow-safepoint"));
            pause.args["slowest_thread"] = json!({ "id": 7, "name": "parser", "time_to_stop": 40 * MS });
        }
    });
    assert_finds(&["Pauses take 19% of the run", "frees 10.0 MiB and copies 1.0 MiB"], |_, pause| {
        pause.milliseconds = 20
    });
    assert_finds(&["that the program asked for take 100%"], |_, pause| {
        (pause.milliseconds, pause.args["cause"]) = (5, json!("request"));
    });
    assert_finds(&["Workers are idle for 50%"], |_, pause| {
        pause.workers.push(json!({ "worker": 1, "termination": MS }))
    });
    assert_finds(&["keeps growing, from 1.0 MiB to 19.0 MiB"], |number, pause| {
        (pause.kind, pause.args["after"]) = ("remark", json!(number * MIB));
    });
    assert_finds(&["2 pauses had no room to copy", "first in collection 18"], |number, pause| {
        pause.workers[0]["failed"] = json!(number / 18 * 64);
    });
}

#[test]
fn a_long_pause_is_blamed_on_its_work_only_if_it_had_much() {
    for (copied, finding) in [(30, "missed the goal of 10 ms: more survived"), (1, "usually takes 1.00 ms")] {
        assert_finds(&[finding, "collection 5, at 30.0 ms"], |number, pause| {
            if number == 5 {
                (pause.milliseconds, pause.args["overrun"]) = (30, json!("survivors"));
                pause.workers[0]["survived"] = json!(copied * MIB);
            }
        });
    }
}

#[test]
fn a_long_run_makes_a_small_page_that_keeps_its_one_long_pause() {
    let contents =
        recording(10_000, |number, pause| pause.milliseconds = if number == 4321 { 90 } else { 1 });
    let page = explain(contents.into(), None).unwrap().to_page();
    assert!(page.len() < 1 << 20, "{} bytes", page.len());
    let chart = page.split("<h2>Pauses</h2>").nth(1).unwrap().split("</svg>").next().unwrap();
    let heights: std::collections::BTreeSet<_> =
        chart.split(" cy=\"").skip(1).map(|rest| rest.split('"').next()).collect();
    assert_eq!(heights.len(), 2, "{heights:?}");
    assert_says(&page, &["#4321 young"]);
}
