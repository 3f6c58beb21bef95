//! What objects own outside the heap: that it is counted, brings collections on, and can be limited.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::rc::Rc;

use gleaner::{Bytes, Leaf, Lock, Meter, Tracer};

use crate::*;

/// Checks that `make`'s object is counted as about a mebibyte for as long as it lives, and as nothing after.
#[track_caller]
fn assert_counted(make: impl for<'m> Fn(&'m Mutator) -> Gc<'m, gleaner::Erased>) {
    with(checked(), |m| {
        let kept = m.root(make(m));
        move_everything(m);
        let used = m.memory_used().get();
        assert!((MIB..3 * MIB).contains(&used), "{used} bytes are counted");
        drop(kept);
        m.collect(Request::Full);
        assert_eq!(m.memory_used(), Bytes::ZERO);
    });
}

fn text(len: usize) -> String {
    "x".repeat(len)
}

#[derive(Trace)]
enum Page {
    Nested(Box<(u8, Option<Page>)>),
    Lines(VecDeque<String>),
    Foreign(#[trace(leaf)] Vec<u8>),
}

#[test]
fn strings_vectors_boxes_and_maps_are_counted() {
    let lines = || (0..1024).map(|_| text(1024));
    assert_counted(|m| Gc::erase(m.alloc(text(MIB))));
    assert_counted(|m| Gc::erase(m.alloc(Leaf(text(MIB)))));
    assert_counted(|m| Gc::erase(m.alloc(Page::Foreign(vec![0; MIB]))));
    assert_counted(|m| Gc::erase(m.alloc(Vec::<Link>::with_capacity(MIB / 8))));
    assert_counted(|m| Gc::erase(m.alloc(Page::Nested(Box::new((0, Some(Page::Lines(lines().collect()))))))));
    assert_counted(|m| Gc::erase(m.alloc_slice(1024, |_| text(1024)).unwrap()));
    assert_counted(|m| Gc::erase(m.alloc_with_tail(text(MIB / 2), 512, |_| text(1024)).unwrap()));
    assert_counted(|m| Gc::erase(m.alloc(HashMap::<u32, u32>::with_capacity(MIB / 8))));
    assert_counted(|m| Gc::erase(m.alloc(HashMap::from([(text(MIB / 2), text(MIB / 2))]))));
    assert_counted(|m| Gc::erase(m.alloc((0..).zip(lines()).collect::<BTreeMap<u32, _>>())));
    assert_counted(|m| Gc::erase(m.alloc(smallvec::SmallVec::<[String; 2]>::from_iter(lines()))));
    assert_counted(|m| Gc::erase(m.alloc(Lock::new(vec![Lock::new(text(MIB))]))));
}

#[test]
fn growth_and_shrinking_under_a_lock_are_counted() {
    with(checked(), |m| {
        let (flat, nested) =
            (m.alloc(Lock::new(String::new())), m.alloc(Lock::new(vec![String::new(); 1000])));
        let before = m.memory_used().get();
        *flat.write(m) = text(MIB);
        nested.write(m)[500] = text(2 * MIB);
        assert_eq!(m.memory_used().get(), before + 3 * MIB);
        *flat.write(m) = String::new();
        nested.write(m).clear();
        assert_eq!(m.memory_used().get(), before);
    });
}

#[test]
fn a_lock_that_is_not_counted_leaves_nothing_behind() {
    with(checked(), |m| {
        *Gc::project(m.alloc(Leaf(Lock::new(String::new()))), |leaf| &leaf.0).write(m) = text(MIB);
        m.collect(Request::Full);
        assert_eq!(m.memory_used(), Bytes::ZERO);
    });
}

/// Owns a kibibyte, and counts how often it is asked.
struct Item(Rc<Cell<usize>>);

// SAFETY: it holds no reference, and always measures the same.
unsafe impl Trace<'_> for Item {
    type At<'a> = Self;
    fn trace(_: &Self, _: &mut Tracer<'_, '_>) {}
    fn update(_: &mut Self, _: &mut Tracer<'_, '_>) {}
    fn measure(this: &Self, meter: &mut Meter) {
        this.0.update(|count| count + 1);
        meter.add_bytes(1024);
    }
}

#[test]
fn a_long_list_of_owners_is_followed_at_a_small_cost_for_each_write() {
    for len in [100_000, 1_000_000] {
        with(checked(), |m| {
            let (list, measured) = (m.alloc(Lock::new(Vec::new())), Rc::new(Cell::new(0)));
            (0..len).for_each(|_| list.write(m).push(Item(measured.clone())));
            // Each kibibyte pays for a look at 16 items, and the period swings by a factor of two around that.
            assert!(measured.get() < 48 * len, "{} items were measured", measured.get());
            assert!(m.memory_used().get() > 1024 * len / 2, "{} is counted", m.memory_used());
        });
    }
}

#[test]
fn one_big_write_is_counted_at_once_whatever_came_before() {
    with(checked(), |m| {
        for idle_writes in [0, 1000] {
            let lines = m.alloc(Lock::new(vec![text(1)]));
            (0..idle_writes).for_each(|_| lines.write(m).swap(0, 0));
            let before = m.memory_used().get();
            lines.write(m).extend((0..100_000).map(|_| text(100)));
            assert!(m.memory_used().get() - before >= 100_000 * 124);
        }
        let (blank, before) = (m.alloc(Lock::new(vec![String::new(); 100_000])), m.memory_used().get());
        blank.write(m).fill(text(100));
        assert_eq!(m.memory_used().get() - before, 100_000 * 100);
    });
}

#[test]
fn writes_that_add_nothing_measure_few_items_and_none_if_the_lock_is_not_counted() {
    with(checked(), |m| {
        let measured = Rc::new(Cell::new(0));
        let items = || Lock::new(Vec::from_iter((0..1000).map(|_| Item(measured.clone()))));
        let (counted, hidden) = (m.alloc(items()), Gc::project(m.alloc(Leaf(items())), |leaf| &leaf.0));
        (0..100_000).for_each(|_| counted.write(m).swap(0, 1));
        assert!(measured.take() < 10 * 100_000);
        (0..100_000).for_each(|_| hidden.write(m).swap(0, 1));
        assert_eq!(measured.get(), 0);
    });
}

/// The most that was in use, while `step` made 2,000 MiB of garbage.
fn peak(mut step: impl FnMut(&mut Mutator, usize)) -> usize {
    let mut most = 0;
    // Left to itself, eden would grow with the time that pauses take.
    with(Options::new().ignore_env().workers(1).eden(4 * MIB), |m| {
        for round in 0..2000 {
            step(m, round);
            most = most.max(m.memory_used().get());
            m.safepoint().unwrap();
        }
    });
    most / MIB
}

#[test]
fn owned_memory_brings_collections_on_whether_it_dies_young_or_old() {
    let buffer = || Vec::<u8>::with_capacity(MIB);
    let direct = peak(|m, _| _ = m.alloc(buffer()));
    let locked = peak(|m, _| m.alloc(Lock::new(Vec::<u8>::new())).write(m).reserve(MIB));
    assert!(direct.max(locked) <= 16, "{direct} and {locked} MiB were in use");
    let mut recent = None;
    let most = peak(|m, round| {
        let recent = recent.get_or_insert_with(|| m.root([None::<Gc<Vec<u8>>>; 100]));
        recent.get_mut(m)[round % 100] = Some(m.alloc(buffer()));
    });
    assert!((100..500).contains(&most), "{most} MiB were in use");
}

#[test]
fn many_short_attachments_add_up() {
    let heap = Heap::new(checked()).unwrap();
    for _ in 0..5000 {
        heap.attach(|m| {
            m.alloc(String::with_capacity(10_000));
            m.safepoint().unwrap();
        })
        .unwrap();
        assert!(heap.memory_used().get() < 16 * MIB);
    }
    assert!(heap.memory_used() > Bytes::ZERO);
}

#[test]
fn a_memory_limit_stops_a_leak_but_not_garbage() {
    with(checked(), |m| {
        m.heap().set_memory_limit(Some(Bytes::mib(3)));
        let mut kept = m.root(Vec::<Gc<String>>::new());
        let error = loop {
            (0..10).for_each(|_| _ = m.alloc(text(10_000)));
            kept.get_mut(m).push(m.alloc(text(10_000)));
            if let Err(error) = m.safepoint() {
                break error.to_string();
            }
            assert!(m.memory_used().get() < 3 * MIB + 200_000);
        };
        assert!(error.contains("the memory limit of 3") && error.contains("set_memory_limit"), "{error}");
        assert!((290..330).contains(&kept.get(m).len()), "it stopped at {}", kept.get(m).len());
        kept.get_mut(m).push(m.alloc(text(MIB)));
        assert!(m.safepoint().unwrap_err().to_string().contains("above the memory limit of 3"));
        kept.get_mut(m).truncate(100);
        m.safepoint().unwrap();
        assert!(m.reserve(5 * MIB / 2).unwrap_err().to_string().contains("has no room for"));
        m.reserve(MIB).unwrap();
        m.heap().set_memory_limit(None);
        m.reserve(8 * MIB).unwrap();
    });
}

#[test]
fn a_memory_limit_stops_allocation_between_safepoints_too() {
    with(checked().heap(256 * MIB), |m| {
        m.heap().set_memory_limit(Some(Bytes::mib(8)));
        let error = m.retry(|m| m.alloc_slice_fill(64 * MIB, 0_u8).map(drop)).unwrap_err().to_string();
        assert!(error.contains("memory limit of 8"), "{error}");
        let fill = |m: &Mutator| {
            let outcome = (0..MIB).try_for_each(|_| m.try_alloc([0_u8; 100]).map(drop));
            assert!(m.memory_used().get() < 12 * MIB, "{} is in use", m.memory_used());
            outcome
        };
        let error = m.retry(fill).unwrap_err();
        m.alloc_str(&error.to_string()).expect("there is room to report the error");
        assert!(error.to_string().contains("memory limit of 8"), "{error}");
        assert_usable(m);
    });
}

#[test]
fn a_script_that_lives_just_under_the_memory_limit_fails_instead_of_collecting_for_ever() {
    with(checked(), |m| {
        m.heap().set_memory_limit(Some(Bytes::mib(8)));
        for _script in 0..2 {
            m.collect(Request::Full);
            m.reserve(MIB).unwrap();
            let before = m.heap().statistics().full_collections;
            let _kept = m.root(m.alloc(text(8 * MIB - 100_000)));
            let error = (0..10_000).find_map(|_| {
                m.alloc(text(10_000));
                m.safepoint().err()
            });
            assert!(error.unwrap().to_string().contains("too near the memory limit of 8"));
            assert_eq!(m.heap().statistics().full_collections - before, 3);
        }
    });
}

#[test]
fn threads_that_make_only_garbage_never_exceed_a_memory_limit() {
    let heap = Heap::new_shared(checked()).unwrap();
    heap.set_memory_limit(Some(Bytes::mib(1)));
    crate::threads::on_threads(&heap, &heap.attach(|m| m.root(())).unwrap(), |m, _, _| {
        for _ in 0..2000 {
            (0..10).for_each(|_| _ = m.alloc(text(10_000)));
            m.safepoint().unwrap();
        }
    });
}

#[test]
fn headroom_that_was_used_above_the_limit_comes_back_after_a_collection() {
    with(checked().headroom(MIB), |m| {
        m.heap().set_memory_limit(Some(Bytes::mib(8)));
        let _kept = m.root(m.alloc_slice_fill(15 * MIB / 2, 0_u8).unwrap());
        for _ in 0..3 {
            m.safepoint().unwrap();
            assert!((0..960).all(|_| m.try_alloc([0_u8; 1016]).is_ok()));
            m.collect(Request::Full);
        }
    });
}

#[test]
fn filling_a_tree_whose_items_own_nothing_measures_few_of_them() {
    struct Blank(Rc<Cell<usize>>);
    // SAFETY: it holds no reference, and always measures the same.
    unsafe impl Trace<'_> for Blank {
        type At<'a> = Self;
        fn trace(_: &Self, _: &mut Tracer<'_, '_>) {}
        fn update(_: &mut Self, _: &mut Tracer<'_, '_>) {}
        fn measure(this: &Self, _: &mut Meter) {
            this.0.update(|count| count + 1);
        }
    }
    with(checked(), |m| {
        let (tree, measured) = (m.alloc(Lock::new(BTreeMap::new())), Rc::new(Cell::new(0)));
        (0..20_000_u32).for_each(|key| _ = tree.write(m).insert(key, Blank(measured.clone())));
        assert!(measured.get() < 24 * 20_000, "{} items were measured", measured.get());
    });
}

#[test]
fn growth_that_was_reserved_cannot_hide_behind_idle_writes() {
    with(checked(), |m| {
        m.heap().set_memory_limit(Some(Bytes::mib(8)));
        let mut kept = Vec::new();
        while kept.len() < 100 {
            let lines = m.root(m.alloc(Lock::new(vec![String::new(); 1024])));
            (0..300).for_each(|_| lines.get(m).write(m).swap(0, 1));
            if m.reserve(MIB).is_err() {
                break;
            }
            lines.get(m).write(m)[0] = text(MIB);
            kept.push(lines);
        }
        assert_eq!(kept.len(), 7);
    });
}

#[test]
fn a_thread_at_the_memory_limit_waits_for_the_holds_of_others_instead_of_failing() {
    let heap = Heap::new_shared(checked()).unwrap();
    heap.set_memory_limit(Some(Bytes::mib(1)));
    std::thread::scope(|scope| {
        let maker = scope.spawn(|| {
            heap.attach(|m| {
                (0..100).try_for_each(|_| {
                    m.alloc(text(100_000));
                    m.safepoint()
                })
            })
        });
        heap.attach(|m| {
            while !maker.is_finished() {
                m.without_destructors(|m| {
                    m.blocking(|| std::thread::sleep(std::time::Duration::from_millis(2)))
                });
            }
        })
        .unwrap();
        maker.join().unwrap().unwrap().unwrap();
    });
}
