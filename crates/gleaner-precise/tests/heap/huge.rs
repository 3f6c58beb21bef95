//! Root sets that workers share, and arrays that are mostly empty.

use gleaner_precise::{CyclePoint, Mutator, Request};

use crate::runtime::{Program, Shape, Test, Width, id_of, options, start};

/// Several rounds of parts for each of three workers.
const ROOTS: usize = 900_001;

/// Each kind of pause that takes roots, with new objects for each.
fn in_each_pause<S: Width>(
    m: &mut Mutator<Test<S>>,
    fill: impl Fn(&mut Mutator<Test<S>>),
    check: impl Fn(&Mutator<Test<S>>),
) {
    for request in [Request::Young, Request::Concurrent, Request::Full] {
        fill(m);
        m.collect(request);
        m.hold_cycle_at(CyclePoint::Finished);
        check(m);
    }
}

#[test]
fn roots_that_are_reported_in_parts_are_all_kept_and_updated() {
    let (mut m, log) = start::<u32>(options("heap=256m,workers=3,poison"), ROOTS);
    in_each_pause(
        &mut m,
        |m| (0..ROOTS).for_each(|index| m.set_root(index, Some(m.make(Shape::Cell, 0, index as u64)))),
        |m| assert!((0..ROOTS).all(|index| m.root(index).map(id_of) == Some(index as u64))),
    );
    assert!(log.lock().unwrap().iter().all(|pause| pause.roots.slots.is_multiple_of(ROOTS)));
}

#[test]
fn every_word_of_a_long_ambiguous_range_pins_its_object() {
    const WORDS: usize = 100_003;
    let (mut m, _) = start::<u64>(options("heap=256m,workers=3,poison"), 0);
    in_each_pause(
        &mut m,
        |m| {
            let word = |id| m.make(Shape::Owner, 0, id as u64).address() + id % 16;
            *m.heap().runtime().ambiguous.lock().unwrap() = (0..WORDS).map(word).collect();
        },
        |m| {
            for (id, word) in m.heap().runtime().ambiguous.lock().unwrap().iter().enumerate() {
                let object = m.referent((word - id % 16) as u64);
                assert_eq!(object.map(id_of), Some(id as u64));
            }
        },
    );
    m.collect(Request::Full);
    assert_eq!(m.heap().runtime().destroyed.lock().unwrap().len(), 2 * WORDS);
}

fn huge_array<S: Width>() {
    let length = (40 << 20) / size_of::<S>() + 5;
    let (mut m, _) = start::<S>(options("heap=128m,workers=2,poison"), 1);
    // The later arrays take the memory of the earlier ones.
    for (round, last) in [(0, length - 1), (1, length - 33), (2, length - 5)] {
        let written = [0, 1, 257, length / 3, length / 2 - 1, length / 2, last];
        m.set_root(0, None);
        m.collect(Request::Full);
        // SAFETY: zeros are a valid array.
        let array = unsafe { m.allocate(Test::<S>::info(Shape::Array), length) }.unwrap();
        m.set_root(0, Some(array));
        assert!((0..length).all(|index| m.get(array, index).is_none()));
        for index in written {
            let cell = m.pack(Some(m.make(Shape::Cell, 0, index as u64 + round)));
            // SAFETY: the array is new. With a barrier, a card would lead the pause to the slot.
            unsafe { m.slot(array, index).write(cell) };
        }
        let before = written.map(|index| m.get(array, index));
        m.collect(Request::Young);
        for (index, before) in written.into_iter().zip(before) {
            let cell = m.get(array, index);
            assert!(cell != before && cell.map(id_of) == Some(index as u64 + round), "element {index}");
        }
    }
}

#[test]
fn a_huge_new_array_is_empty_and_keeps_the_little_that_was_written() {
    huge_array::<u64>();
    huge_array::<u32>();
}
