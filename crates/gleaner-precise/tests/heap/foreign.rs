//! Other mappings in the range of addresses that a heap grows in.

use gleaner_precise::{Bytes, CyclePoint, Request};

use crate::runtime::{Program, Shape, options, start};

const PAGE: usize = 64 << 10;

/// Maps something at `address` whose every word would be an invalid header.
fn intrude(address: usize) -> &'static mut [u64] {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
    // SAFETY: the flag replaces no mapping, and the memory is used only once it is known to be there.
    let words = unsafe {
        let memory = libc::mmap(address as _, PAGE, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0);
        assert_eq!(memory.addr(), address);
        std::slice::from_raw_parts_mut(memory.cast(), PAGE / 8)
    };
    words.fill(u64::MAX);
    words
}

#[test]
fn the_heap_grows_around_them_and_takes_pointers_to_them_for_numbers() {
    let (mut m, _) = start::<u64>(options("heap=64m,workers=2,verify"), 3);
    let range = m.heap().addresses();
    let mib = |count| Bytes::mib(count).get();
    let places = [range.start + mib(9), range.start + mib(100), range.end - mib(7)];
    let [low, middle, high] = places.map(intrude);
    m.set_root(1, Some(m.make(Shape::Array, 3, 0)));
    m.roots_mut()[2] = places[1] as u64;
    for id in 0..24 {
        m.try_push(Shape::Array, 100_000, id).unwrap();
        (0..100).for_each(|_| m.try_push(Shape::Array, 1000, id).unwrap());
    }
    for point in CyclePoint::ALL {
        m.hold_cycle_at(point);
        for (index, place) in places.into_iter().enumerate() {
            // SAFETY: the first slot is the array's, and the second is a word outside the heap.
            unsafe {
                m.store(m.slot(m.root(1).unwrap(), index), place as u64);
                m.store(middle.as_mut_ptr(), m.pack(Some(m.make(Shape::Node, 0, 0))));
            }
        }
    }
    m.collect(Request::Full);
    assert_eq!((m.list().len(), m.referent(places[0] as u64)), (24 * 101, None));
    // SAFETY: the slots are the array's.
    assert_eq!([0, 1, 2].map(|index| unsafe { *m.slot(m.root(1).unwrap(), index) } as usize), places);
    m.set_root(0, None);
    m.release_memory();
    drop(m);
    assert!([low, &mut middle[1..], high].iter().all(|words| words.iter().all(|&word| word == u64::MAX)));
}
