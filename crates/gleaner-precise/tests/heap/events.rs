//! The order and pairing of events, and changing listeners while the heap runs.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use gleaner_precise::observe::{Event, Kind, Listener, Phase, RootKind, ThreadEvent};
use gleaner_precise::{Bytes, Heap, Request};

use crate::runtime::{Program, Shape, Test, options, start};

/// Sets both listeners to write a letter for each event: `S` and `E` for start and end, `([` and `])`
/// around stopping and restarting, a phase's initial in upper and then lower case, `!` for abandonment,
/// `T` and `U` for a thread stopped and let go.
fn tell_story(heap: &Heap<Test<u64>>) -> Arc<Mutex<String>> {
    let story = Arc::new(Mutex::new(String::new()));
    let (events, threads) = (Arc::clone(&story), Arc::clone(&story));
    let initial =
        |phase: Phase| if phase == Phase::Evacuate { 'v' } else { phase.name().as_bytes()[0] as char };
    heap.listeners().set(Some(Arc::new(move |event: &Event<'_>| {
        events.lock().unwrap().push(match *event {
            Event::CollectionStarted { .. } => 'S',
            Event::StoppingWorld => '(',
            Event::WorldStopped => '[',
            Event::PhaseStarted(phase) => initial(phase).to_ascii_uppercase(),
            Event::PhaseEnded(phase) => initial(phase),
            Event::Abandoned => '!',
            Event::RestartingWorld => ']',
            Event::WorldRestarted => ')',
            Event::CollectionEnded(_) => 'E',
            _ => return,
        });
    })));
    heap.listeners().set_for_threads(Some(Arc::new(move |event: &ThreadEvent| {
        threads.lock().unwrap().push(if matches!(event, ThreadEvent::Suspended { .. }) { 'T' } else { 'U' });
    })));
    story
}

#[test]
fn each_kind_of_collection_tells_its_phases_in_order() {
    use gleaner_precise::CyclePoint::{AfterRemark, MarkingStarted};
    let (mut m, _) = start::<u64>(options("heap=32m,workers=1"), 1);
    let story = tell_story(m.heap());
    let told = || std::mem::take(&mut *story.lock().unwrap());
    m.set_root(0, Some(m.tree(8, 1)));
    m.collect(Request::Young);
    assert_eq!(told(), "S([VvRr])E");
    m.collect(Request::Full);
    assert_eq!(told(), "S([MmCcRr])E");
    m.collect_unless(|| true);
    assert_eq!(told(), "S([Mm!])E");
    m.hold_cycle_at(MarkingStarted);
    assert!(told().ends_with("S([VvRrMm])E"));
    m.hold_cycle_at(AfterRemark);
    assert_eq!(told(), "S([VvRrMmRr])E");
}

#[test]
fn collections_led_by_racing_threads_never_interleave() {
    let (mut m, log) = start::<u64>(options("heap=32m,workers=2,stress=50"), 1);
    let (heap, story) = (m.heap().clone(), tell_story(m.heap()));
    m.blocking(|| {
        thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| {
                    let mut m = heap.attach(vec![0]);
                    (0..3000).for_each(|id| m.try_push(Shape::Node, 0, id).unwrap());
                });
            }
        });
    });
    // The background thread may be leading one more, which ours waits for.
    m.collect(Request::Young);
    let (story, log) = (story.lock().unwrap(), log.lock().unwrap());
    assert!(log.len() > 50 && log.iter().zip(1..).all(|(collection, number)| collection.number == number));
    assert_eq!(story.split_terminator('E').count(), log.len());
    for one in story.split_terminator('E') {
        let (stopping, rest) = one.split_once('[').unwrap();
        let (phases, restarting) = rest.split_once(']').unwrap();
        let threads = stopping.len() - 2;
        assert_eq!(stopping, format!("S({}", "T".repeat(threads)));
        assert_eq!(restarting, format!("{})", "U".repeat(threads)));
        assert!(phases.as_bytes().chunks(2).all(|pair| pair[0] + (b'a' - b'A') == pair[1]), "{one}");
    }
}

#[test]
fn a_slow_thread_is_named_with_its_time_to_stop() {
    const DELAY: Duration = Duration::from_millis(30);
    let (mut m, log) = start::<u64>(options("heap=32m,workers=1"), 0);
    let (heap, (sender, heard)) = (m.heap().clone(), mpsc::channel());
    heap.listeners().set_for_threads(Some(Arc::new(move |event: &ThreadEvent| sender.send(*event).unwrap())));
    let (attached, id) = mpsc::channel();
    let laggard = thread::Builder::new().name("laggard".into()).spawn(move || {
        let mut m = heap.attach(Vec::new());
        attached.send(gleaner_core::os::identify_thread().0).unwrap();
        while !m.should_yield() {
            thread::yield_now();
        }
        thread::sleep(DELAY);
        m.safepoint().unwrap();
    });
    let id = id.recv().unwrap();
    m.collect(Request::Young);
    laggard.unwrap().join().unwrap();

    let heard: Vec<_> = heard.try_iter().collect();
    let [ThreadEvent::Suspended { thread, time_to_stop, .. }, ThreadEvent::Resumed { thread: resumed, .. }] =
        heard[..]
    else {
        panic!("{heard:?}");
    };
    let report = log.lock().unwrap()[0].clone();
    let slowest = report.slowest_thread.unwrap();
    assert_eq!((thread, resumed, slowest.id, slowest.name.as_deref()), (id, id, id, Some("laggard")));
    assert!(DELAY <= time_to_stop && time_to_stop <= report.phases.get(Phase::Stop));
}

#[test]
fn a_listener_starts_with_a_collection_and_is_not_running_once_removed() {
    let (mut m, _) = start::<u64>(options("heap=32m,workers=1"), 0);
    let heap = m.heap().clone();
    thread::scope(|scope| {
        let changer = scope.spawn(|| {
            for _ in 0..100 {
                let state = Arc::new((AtomicUsize::new(0), AtomicBool::new(false)));
                let shared = Arc::clone(&state);
                let listener: Arc<dyn Listener> = Arc::new(move |event: &Event<'_>| {
                    let (heard, is_removed) = &*shared;
                    assert!(
                        heard.fetch_add(1, SeqCst) > 0 || matches!(event, Event::CollectionStarted { .. })
                    );
                    (0..1000).for_each(|_| assert!(!is_removed.load(SeqCst)));
                });
                assert!(heap.listeners().set(Some(Arc::clone(&listener))).is_none());
                assert!(Arc::ptr_eq(&heap.listeners().get().unwrap(), &listener));
                while state.0.load(SeqCst) == 0 {
                    std::hint::spin_loop();
                }
                assert!(Arc::ptr_eq(&heap.listeners().set(None).unwrap(), &listener));
                state.1.store(true, SeqCst);
            }
        });
        while !changer.is_finished() {
            m.collect(Request::Young);
        }
    });
}

#[test]
fn a_listener_may_read_statistics_and_remove_itself_while_the_world_is_stopped() {
    let (mut m, _) = start::<u64>(options("heap=32m,workers=1"), 0);
    let (heap, (sender, heard)) = (m.heap().clone(), mpsc::channel());
    m.collect(Request::Young);
    m.heap().listeners().set(Some(Arc::new(move |event: &Event<'_>| {
        if matches!(event, Event::WorldStopped) {
            sender.send(heap.statistics().collections).unwrap();
            heap.listeners().set(None);
        }
    })));
    (0..2).for_each(|_| m.collect(Request::Young));
    assert_eq!(heard.iter().collect::<Vec<_>>(), [1]);
}

#[test]
fn resizes_form_a_chain_that_ends_at_the_capacity() {
    let (sender, heard) = mpsc::channel();
    let listener = move |event: &Event<'_>| {
        if let Event::HeapResized { from, to, .. } = *event {
            sender.send((from, to)).unwrap();
        }
    };
    let (mut m, log) = start::<u64>(options("workers=1").listener(listener), 1);
    (0..600).for_each(|id| m.try_push(Shape::Array, 10_000, id).unwrap());
    m.collect(Request::Full);
    let sizes: Vec<_> = heard.try_iter().collect();
    assert!(sizes.len() > 1 && sizes[0].0 == Bytes::ZERO && sizes.windows(2).all(|two| two[0].1 == two[1].0));
    assert_eq!(sizes.last().unwrap().1, log.lock().unwrap().last().unwrap().capacity);
}

#[test]
fn roots_are_counted_by_kind_and_totals_agree_with_the_reports() {
    let (mut m, log) = start::<u64>(options("heap=32m,workers=2,pause-goal=7ms"), 2500);
    *m.heap().runtime().code.lock().unwrap() = (vec![0; 24], vec![(0, false), (8, false), (16, true)]);
    // SAFETY: the objects are new.
    let _pins = unsafe { [m.pin(m.tree(0, 1)), m.pin(m.tree(0, 2))] };
    m.collect(Request::Young);
    m.collect(Request::Full);

    let (log, totals) = (log.lock().unwrap(), m.heap().statistics());
    let (young, full) = (&log[0], &log[1]);
    let slots: Vec<_> = RootKind::ALL.iter().map(|&kind| young.roots_by_kind.get(kind).slots).collect();
    assert_eq!((&slots[..], young.roots.slots), (&[2500, 3, 2, 0][..], 2505));
    assert!(young.roots.finding + young.roots.processing <= young.phases.get(Phase::Roots));
    assert_eq!(young.goal, Some(Duration::from_millis(7)));
    assert!(young.predicted.is_some() && young.markers.is_empty() && young.evacuation.workers[0].index == 0);
    assert!(full.kind == Kind::Full && full.predicted.is_none() && full.markers[0].index == 0);
    assert!(young.start + young.pause <= full.start);
    for report in &*log {
        assert_eq!(Phase::ALL.iter().map(|&phase| report.phases.get(phase)).sum::<Duration>(), report.pause);
        assert!(totals.pause_histogram().any(|(range, _)| range.contains(&report.pause)));
    }
    assert_eq!(totals.pause_histogram().map(|(_, count)| count).sum::<u64>(), 2);
    let (window, left) = totals.minimum_utilisation().last().unwrap();
    let paused = window.as_secs_f64() * (1.0 - left) + 1e-9;
    assert!(
        (totals.max_pause.min(window).as_secs_f64()..totals.total_pause.as_secs_f64() + 2e-9)
            .contains(&paused)
    );
}
