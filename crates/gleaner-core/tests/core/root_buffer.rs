use std::thread::sleep;
use std::time::Duration;

use gleaner_core::trace::{BatchStorage, buffer_roots, buffer_slots};

#[test]
fn batches_of_1024_keep_every_slot_with_its_width() {
    let mut memory = vec![0_u8; 3000];
    let start = memory.as_mut_ptr();
    let (mut sizes, mut full, mut compressed) = (Vec::new(), Vec::new(), Vec::new());
    buffer_slots(
        &mut BatchStorage::default(),
        |slots| {
            // Every byte offset, so most are unaligned.
            for offset in 0..2500 {
                let slot = start.wrapping_add(offset);
                // SAFETY: nothing reads the slots.
                unsafe {
                    if offset % 3 == 0 { slots.compressed(slot.cast()) } else { slots.full(slot.cast()) }
                }
            }
        },
        |batch| {
            sizes.push(batch.full.len() + batch.compressed.len());
            full.extend(batch.full.iter().map(|slot| slot.bits() - start.addr()));
            compressed.extend(batch.compressed.iter().map(|slot| slot.bits() - start.addr()));
        },
    );
    compressed.sort_unstable();
    assert_eq!(sizes, [1024, 1024, 452]);
    assert_eq!((compressed, full), (0..2500).partition(|offset| offset % 3 == 0));
}

#[test]
fn nothing_is_flushed_when_nothing_was_reported() {
    buffer_slots(&mut BatchStorage::default(), |slots| slots.flush(), |_| panic!("an empty batch"));
}

#[test]
fn finding_and_processing_are_timed_apart() {
    let nap = Duration::from_millis(5);
    let mut slot = 0;
    let started = std::time::Instant::now();
    let times = buffer_roots(
        &mut BatchStorage::default(),
        None,
        |slots| {
            sleep(nap);
            // SAFETY: nothing reads the slot.
            (0..2000).for_each(|_| unsafe { slots.full(&raw mut slot) });
        },
        |_| sleep(nap * 2),
    );
    // Sleeps only ever run long, so these hold on any machine.
    assert_eq!(times.slots, 2000);
    assert!(times.finding >= nap && times.processing >= nap * 4, "{times:?}");
    assert!(times.finding + times.processing <= started.elapsed(), "{times:?}");
}
