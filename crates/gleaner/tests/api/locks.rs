//! Locks as fields, their guards, and who gets a lock first.

use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

use gleaner::{Interior, Lock, ReadGuard, WriteGuard};

use crate::*;

#[derive(Trace)]
struct Class<'m> {
    parent: Field<Link<'m>>,
    methods: Lock<Vec<Gc<'m, Node<'m>>>>,
    cache: Lock<Link<'m>>,
    boxed: Box<Lock<u8>>,
}

fn class<'m>(m: &'m Mutator) -> Gc<'m, Class<'m>> {
    m.alloc(Class {
        parent: Field::new(None),
        methods: Lock::default(),
        cache: Lock::default(),
        boxed: Box::default(),
    })
}

#[test]
fn locks_that_are_fields_are_written_through_a_downcast() {
    stressed(|m| {
        let erased = m.root(Gc::erase(class(m)));
        for value in 0..200 {
            let class = Gc::downcast::<Class>(*erased.get(m)).unwrap();
            let mut methods = Gc::project(class, |class| &class.methods).write(m);
            let mut cache = Gc::project(class, |class| &class.cache).write(m);
            assert_eq!(
                [*cache, class.parent.get()].map(|old| old.map_or(0, |old| old.value + 1)),
                [value; 2]
            );
            methods.push(node(m, value));
            *cache = Some(node(m, value));
            class.parent.set(m, Some(node(m, value)));
            drop((methods, cache));
            m.safepoint().unwrap();
        }
        let class = Interior::from(Gc::downcast::<Class>(*erased.get(m)).unwrap());
        assert!(
            Interior::project(class, |class| &class.methods).borrow().iter().map(|it| it.value).eq(0..200)
        );
    });
}

#[test]
fn a_part_that_is_not_in_its_object_is_refused() {
    stressed(|m| {
        let (one, other) = (class(m), class(m));
        assert_panics("does not lie inline", || _ = Gc::project(one, |class| &*class.boxed));
        assert_panics("does not lie inline", || _ = Gc::project(one, |_| &Gc::get(other).cache));
        assert_panics("does not lie inline", || _ = Gc::project(other, |_| &Gc::get(one).cache));
    });
}

#[test]
fn a_guard_for_a_part_holds_the_whole_lock_and_counts_growth() {
    with(checked(), |m| {
        let lock = m.alloc(Lock::new((1_u8, Some(String::new()))));
        let before = m.memory_used().get();
        let mut text = WriteGuard::filter_map(lock.write(m), |both| both.1.as_mut()).unwrap();
        text.push_str(&"x".repeat(MIB));
        assert!(lock.try_borrow().is_none());
        drop(WriteGuard::map(text, String::as_mut_str));
        assert_eq!(m.memory_used().get() - before, MIB);

        let whole = ReadGuard::filter_map(lock.borrow(), |_| None::<&u8>).unwrap_err();
        let number = ReadGuard::map(whole, |both| &both.0);
        assert!(*number == 1 && lock.try_write(m).is_none());
        drop(number);
        assert!(lock.try_write(m).is_some());
    });
}

/// Each reader lets go only once another has come in, or once it has waited long for that. So the lock is never free
/// unless new readers are kept out.
#[test]
fn a_writer_gets_in_among_readers_that_overlap() {
    const MOST_READS: usize = 2000;
    let heap = Heap::new_shared(checked()).unwrap();
    let table = heap.attach(|m| m.root(m.alloc(Lock::new(false)))).unwrap();
    let (reads, is_asking) = (AtomicUsize::new(0), AtomicBool::new(false));
    let read_until_written = |m: &mut Mutator<_>| {
        while reads.load(SeqCst) < MOST_READS {
            let is_written = table.get(m).read(m);
            if *is_written {
                break;
            }
            let mine = reads.fetch_add(usize::from(is_asking.load(SeqCst)), SeqCst) + 1;
            (0..20)
                .take_while(|_| reads.load(SeqCst) <= mine)
                .for_each(|_| thread::sleep(std::time::Duration::from_millis(1)));
        }
    };
    thread::scope(|scope| {
        (0..4).for_each(|_| _ = scope.spawn(|| heap.attach(read_until_written)));
        heap.attach(|m| {
            while table.get(m).try_write(m).is_some() {
                thread::yield_now();
            }
            is_asking.store(true, SeqCst);
            *table.get(m).write(m) = true;
        })
        .unwrap();
    });
    assert!(reads.into_inner() < MOST_READS, "the writer got in only once the readers had gone");
}

#[test]
fn readers_that_hold_locks_do_not_wait_for_ever_behind_writers() {
    let heap = Heap::new_shared(checked()).unwrap();
    let locks = heap.attach(|m| m.root([(); 2].map(|()| m.alloc(Lock::new(0))))).unwrap();
    let (heap, locks, all_hold) = (&heap, &locks, &Barrier::new(4));
    thread::scope(|scope| {
        for own in 0..2 {
            scope.spawn(move || {
                heap.attach(|m| {
                    let first = locks.get(m)[own].read(m);
                    all_hold.wait();
                    // Time for the writers to start waiting. The test is only weaker if they have not.
                    thread::sleep(std::time::Duration::from_millis(20));
                    assert_eq!(*first + *locks.get(m)[own].read(m), 0);
                    assert!(*locks.get(m)[1 - own].borrow() <= 1);
                })
            });
            scope.spawn(move || heap.attach(|m| (all_hold.wait(), *locks.get(m)[own].write(m) += 1)));
        }
    });
    assert_eq!(heap.attach(|m| locks.get(m).map(|lock| *lock.read(m))), Ok([1, 1]));
}

#[test]
fn a_write_after_millions_of_forgotten_guards_is_refused() {
    with(checked(), |m| {
        let lock = m.alloc(Lock::new(0));
        (0..1 << 23).for_each(|_| std::mem::forget(lock.read(m)));
        assert_panics("already holds", || lock.write(m));
    });
}
