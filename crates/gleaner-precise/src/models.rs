//! Forwarding, the card queue, the barriers, weak slots and the claim on logged objects, under loom.
//! `scripts/external/models` runs them.
//!
//! Each builds a real heap, races two threads on it, and then checks the outcome with `verify` on.

#![allow(clippy::undocumented_unsafe_blocks, reason = "no object moves between a test's collections")]

use std::time::{Duration, Instant};

use gleaner_core::memory::{Addr, Bytes};
use gleaner_core::sync::Ordering::{Acquire, Relaxed};
use gleaner_core::sync::model::{UnsafeCell, check, race};
use gleaner_core::trace::{Job, Worklist};

use crate::evacuate::{CollectionSet, Evacuator, Settings};
use crate::region::Lease;
use crate::remember::Group;
use crate::runtime::Word;
use crate::task::Task;
use crate::{CyclePoint, Heap, Mutator, Object, Options, Request, Runtime, Slots, TypeInfo, Visit};

/// Two slots and an id.
const NODE: &TypeInfo = &TypeInfo::new("Node", 24).with_references(0b11);
const WEAK: &TypeInfo = &TypeInfo::new("Weak", 8).with_weak_slot();
/// A pointer to one slot outside the heap. Loom fails the check if that is traced while it is written.
const OWNER: &TypeInfo = &TypeInfo::new("Owner", 8).with_logged_trace();

struct Model;

unsafe impl Runtime for Model {
    type Slot = u64;
    type ThreadRoots = [u64; 2];

    fn decode(word: u64) -> usize {
        word as usize
    }

    fn trace_thread_roots(&self, roots: &mut [u64; 2], slots: &mut Slots<'_>) {
        roots.iter_mut().for_each(|root| unsafe { slots.full(root) });
    }

    unsafe fn trace_object(object: Object, _: Visit, slots: &mut Slots<'_>) {
        let owned = unsafe { &*object.body().cast::<*const UnsafeCell<u64>>().read() };
        owned.with(|slot| unsafe { slots.full(slot.cast_mut()) });
    }
}

fn start(options: &str) -> Mutator<Model> {
    let options = Options::new().ignore_env().apply(&format!("heap=1m,eden=256k,workers=1,verify,{options}"));
    Heap::new(Model, options.unwrap()).unwrap().attach([0; 2])
}

fn node(m: &Mutator<Model>, slots: [u64; 2], id: u64) -> u64 {
    let object = unsafe { m.try_allocate_uninit(NODE, 0) }.unwrap();
    unsafe { object.body().cast::<[u64; 3]>().write([slots[0], slots[1], id]) };
    object.address() as u64
}

fn object(word: u64) -> Object {
    unsafe { Object::from_address(word as usize) }
}

/// The id is at index 2.
fn slot(node: u64, index: usize) -> *mut u64 {
    (node as usize + Object::BODY_OFFSET + 8 * index) as *mut u64
}

fn read(node: u64, index: usize) -> u64 {
    unsafe { slot(node, index).read() }
}

fn mark(heap: &Heap<Model>) {
    heap.shared().cycle.work(Instant::now() + Duration::from_secs(3600), || false);
}

/// Two workers each do a slot that refers to the same young object, which has a child. They claim it under a lease,
/// or atomically once its stripe, which starts with this `penalty`, is open.
fn forward(fail_every: Option<usize>, is_hashed: bool, penalty: usize) {
    let mut m = start("");
    m.roots_mut()[0] = node(&m, [0; 2], 0);
    m.collect(Request::Full);
    let (holder, shared) = (m.roots()[0], node(&m, [node(&m, [0; 2], 2), 0], 1));
    unsafe { slot(holder, 0).cast::<[u64; 2]>().write([shared; 2]) };
    let spares = [0, 1].map(|_| node(&m, [node(&m, [0; 2], 3), 0], 0));
    let hash = is_hashed.then(|| unsafe { m.identity_hash(object(shared)) });
    let heap = m.heap().clone();
    drop(m);

    let inner = heap.shared();
    let set = CollectionSet::condemn(&inner.memory, &mut inner.space.lock(), Group::default());
    // A lease that is never used adds one to the stripe's penalty.
    let mut lease = Lease::default();
    (0..=penalty).for_each(|_| lease.move_to(&inner.memory.leases, object(shared).addr()));
    assert_eq!(lease.use_once(), penalty < 2, "a penalty of two opens a stripe");
    lease.end(&inner.memory.leases);
    let mut job = Evacuator::<Model>::new(&inner.memory, &inner.space, &inner.observers, fail_every);
    job.begin(Settings { young_regions: set.young_regions(), threshold: 1, survivor_limit: Bytes::kib(256) });
    let mut workers = [0, 1].map(|index| job.new_worker(index));
    let work = |slot: *mut u64, worker: &mut _| {
        let mut tasks = Worklist::new();
        tasks.push(Task::plain(Addr::new(slot)));
        job.trace_tasks::<true>(worker, &mut tasks, usize::MAX);
    };
    // A worker's first copy takes the slow path, to get a buffer.
    spares.into_iter().zip(&mut workers).for_each(|(spare, worker)| work(slot(spare, 0), worker));
    let [first, second] = &mut workers;
    race(|| work(slot(holder, 0), first), [&mut || work(slot(holder, 1), second)]);

    let copy = read(holder, 0);
    assert_eq!(copy, read(holder, 1), "the object exists twice");
    assert!(copy != shared || fail_every.is_some());
    assert_eq!((read(copy, 2), read(read(copy, 0), 2)), (1, 2));
    let reports = workers.map(|worker| job.finish(worker).report);
    let placed: Bytes = reports.iter().map(|report| report.survived + report.promoted + report.failed).sum();
    let grew = is_hashed && copy != shared;
    assert_eq!(placed, Bytes::new(4 * 32 + 8 * usize::from(grew)), "each object has one winner");
    assert!(!grew || Some(read(copy, 3)) == hash);
    let survivors = inner
        .space
        .lock()
        .young_spans()
        .into_iter()
        .flat_map(|span| unsafe { crate::object::objects_in(span) });
    let survived: Bytes = reports.iter().map(|report| report.survived).sum();
    assert_eq!(survivors.map(|(_, _, size)| size).sum::<Bytes>(), survived, "a loser gives its room back");
}

#[test]
fn one_worker_wins_a_copy() {
    check(3, || forward(None, false, 0));
    check(3, || forward(None, false, 1));
    check(3, || forward(None, false, 2));
}

#[test]
fn one_worker_wins_a_copy_that_carries_a_hash() {
    check(3, || forward(None, true, 0));
    check(3, || forward(None, true, 2));
}

#[test]
fn one_worker_wins_when_there_is_no_room() {
    check(3, || forward(Some(1), false, 0));
    check(3, || forward(Some(1), false, 2));
    check(3, || forward(Some(2), false, 0));
    check(3, || forward(Some(2), false, 2));
}

#[test]
fn racing_stores_to_one_card_are_all_remembered() {
    check(4, || {
        let mut m = start("");
        m.roots_mut()[0] = node(&m, [0; 2], 0);
        m.collect(Request::Full);
        let (holder, other) = (m.roots()[0], m.heap().attach([0; 2]));
        let young = [1, 2, 3].map(|id| node(&m, [0; 2], id));
        let store_both =
            &mut || (0..2).for_each(|index| unsafe { other.store(slot(holder, index), young[1 + index]) });
        race(|| unsafe { m.store(slot(holder, 0), young[0]) }, [store_both]);
        drop(other);
        m.collect(Request::Young);
        assert!(matches!([0, 1].map(|index| read(read(holder, index), 2)), [1 | 2, 3]));
    });
}

#[test]
fn a_card_that_is_dirtied_while_it_is_cleaned_is_seen_or_queued() {
    check(4, || {
        let m = start("");
        let (cards, holder) = (&m.heap().shared().memory.cards, node(&m, [0; 2], 0));
        let [earlier, later] = [0, 1].map(|index| Addr::new(slot(holder, index)));
        cards.dirty(earlier, &mut Vec::new());
        let (mut queue, mut seen) = (Vec::new(), Vec::new());
        let dirty = &mut || {
            unsafe { 7_u64.store(later, Relaxed) };
            cards.dirty(later, &mut queue);
        };
        race(
            || seen.extend(cards.take(cards.card_of(later)).map(|slot| unsafe { u64::load(slot, Relaxed) })),
            [dirty],
        );
        assert_eq!(seen, if queue.is_empty() { &[0, 7][..] } else { &[0] });
        assert_eq!(cards.is_dirty(later), !queue.is_empty());
    });
}

#[test]
fn a_reference_that_is_taken_from_under_the_marker_survives() {
    check(3, || {
        let mut m = start("");
        m.roots_mut()[0] = node(&m, [node(&m, [0; 2], 1), 0], 0);
        m.collect(Request::Full);
        m.hold_cycle_at(CyclePoint::MarkingStarted);
        let (holder, heap) = (m.roots()[0], m.heap().clone());
        m.roots_mut()[1] = read(holder, 0);
        race(|| unsafe { m.store(slot(holder, 0), 0) }, [&mut || mark(&heap)]);
        m.hold_cycle_at(CyclePoint::Finished);
        assert_eq!(read(m.roots()[1], 2), 1);
    });
}

/// A thread reads a weak slot while the marker clears it, and then marks its target for a finalizer.
fn read_while_clearing() {
    let mut m = start("");
    let (queue, target) = (m.heap().finalization_queue(), node(&m, [0; 2], 1));
    let weak = unsafe { m.try_allocate_uninit(WEAK, 0) }.unwrap().address() as u64;
    unsafe { slot(weak, 0).write(target) };
    unsafe { m.register_finalizer(object(target), &queue) };
    *m.roots_mut() = [weak, target];
    m.collect(Request::Full);
    m.roots_mut()[1] = 0;
    m.hold_cycle_at(CyclePoint::Clearing);
    let (weak, heap) = (m.roots()[0], m.heap().clone());
    let mut load = || assert_eq!(unsafe { m.load_weak(slot(weak, 0)) }, 0);
    race(|| mark(&heap), [&mut load]);
    m.hold_cycle_at(CyclePoint::Finished);
    assert_eq!(m.next_finalizable(&queue).map(|dead| read(dead.address() as u64, 2)), Some(1));
}

#[test]
fn a_weak_slot_never_gives_an_object_that_is_kept_for_its_finalizer() {
    check(2, read_while_clearing);
}

#[test]
fn two_markers_keep_each_others_bits_in_one_word() {
    check(2, || {
        let mut m = start("");
        (0..2).for_each(|index| m.roots_mut()[index] = node(&m, [0; 2], 0));
        m.collect(Request::Full);
        m.hold_cycle_at(CyclePoint::MarkingStarted);
        let heap = m.heap().clone();
        race(|| mark(&heap), [&mut || mark(&heap)]);
        assert!(m.roots()[..2].iter().all(|&root| heap.shared().memory.is_marked(object(root).addr())));
    });
}

#[test]
fn a_store_publishes_what_was_written_before_it() {
    check(2, || {
        let m = start("");
        let (holder, target, contents) = (node(&m, [0; 2], 0), node(&m, [0; 2], 1), UnsafeCell::new(0));
        let publish = || unsafe {
            contents.with_mut(|word| word.write(7));
            m.store(slot(holder, 0), target);
        };
        let follow = &mut || unsafe {
            if u64::load(Addr::new(slot(holder, 0)), Acquire) == target {
                assert_eq!(contents.with(|word| word.read()), 7);
            }
        };
        race(publish, [follow]);
    });
}

/// A thread takes an old owner's only reference while `rival` runs. Loom does not try every order of a
/// load and a later update, so each thread must have its turn at starting.
fn take_from_an_owner(rival_starts: bool, rival: fn(&Mutator<Model>, Object)) {
    let mut m = start("");
    let owned = UnsafeCell::new(node(&m, [0; 2], 1));
    let owner = unsafe { m.try_allocate_uninit(OWNER, 0) }.unwrap();
    unsafe { owner.body().cast::<*const UnsafeCell<u64>>().write(&owned) };
    m.roots_mut()[0] = owner.address() as u64;
    m.collect(Request::Full);
    m.hold_cycle_at(CyclePoint::MarkingStarted);
    let (owner, other) = (object(m.roots()[0]), m.heap().attach([0; 2]));
    let mut take = || {
        unsafe { m.log_object(owner) };
        m.roots_mut()[1] = owned.with_mut(|slot| unsafe { slot.replace(0) });
    };
    let mut rival = || rival(&other, owner);
    if rival_starts {
        race(rival, [&mut take])
    } else {
        race(take, [&mut rival])
    }
    drop(other);
    m.hold_cycle_at(CyclePoint::Finished);
    assert_eq!(read(m.roots()[1], 2), 1);
}

#[test]
fn a_writer_and_the_marker_trace_a_logged_object_before_it_changes() {
    check(3, || take_from_an_owner(false, |m, _| mark(m.heap())));
    check(3, || take_from_an_owner(true, |m, _| mark(m.heap())));
}

#[test]
fn two_writers_trace_a_logged_object_before_it_changes() {
    check(3, || take_from_an_owner(false, |m, owner| unsafe { m.log_object(owner) }));
    check(3, || take_from_an_owner(true, |m, owner| unsafe { m.log_object(owner) }));
}
