use super::*;

const PLAN: ArenaPlan<'_> = ArenaPlan {
    size: Bytes::gib(16),
    small_pages: CHUNK,
    table_ratios: &[64, 1024],
    has_huge_tables: true,
    is_watched: false,
};

fn both_kinds() -> [Arena; 2] {
    let held = |zone, size| MapError::check(size, || AddressRange::held(zone, size, CHUNK));
    [Arena::reserve(PLAN).unwrap(), Arena::in_ranges(PLAN, held).unwrap()]
}

fn chunks(range: Range<usize>) -> Range<Bytes> {
    CHUNK * range.start..CHUNK * range.end
}

fn byte(arena: &Arena, offset: Bytes) -> *mut u8 {
    (arena.span().start + offset).as_ptr()
}

/// Maps a page of something else at `address`, and fills it.
#[cfg(target_os = "linux")]
fn intrude(address: Addr) -> *mut u8 {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
    // SAFETY: the flag replaces no mapping, and the page is written only once it is known to be there.
    unsafe {
        let page = libc::mmap(address.as_ptr(), 1, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0);
        assert_eq!(page, address.as_ptr());
        page.cast::<u8>().write(7);
        page.cast()
    }
}

#[test]
fn released_memory_is_zeros_again_even_where_the_program_has_locked_it() {
    for arena in both_kinds() {
        let page = os::page_size();
        arena.commit(chunks(0..4)).unwrap();
        // SAFETY: every byte that is used is committed at the time.
        unsafe {
            byte(&arena, Bytes::ZERO).write_bytes(1, CHUNK.get() * 4);
            // Only there do locked pages keep their contents.
            #[cfg(target_os = "linux")]
            for locked in [page * 3, CHUNK * 2] {
                assert_eq!(libc::mlock(byte(&arena, locked).cast(), 1), 0);
            }
            let freed = page..CHUNK * 4 - page;
            arena.release(freed.clone());
            assert_eq!(arena.committed(), CHUNK * 2);
            arena.commit(chunks(0..4)).unwrap();
            for offset in (0..CHUNK.get() * 4).step_by(512).map(Bytes::new) {
                assert_eq!(byte(&arena, offset).read(), u8::from(!freed.contains(&offset)), "at {offset}");
            }
        }
    }
}

#[test]
fn table_entries_come_with_their_memory_and_stay_readable() {
    for arena in both_kinds() {
        let last = arena.span().size().get() / CHUNK.get() - 1;
        // SAFETY: only entries for the last chunk are used, after it has been committed.
        unsafe {
            let mut table = arena.table::<u64>(0);
            arena.commit(chunks(last..last + 1)).unwrap();
            *table.last_mut().unwrap() = 5;
            arena.release(chunks(last - 8..last + 1));
            assert_eq!((arena.committed(), table[table.len() - 1]), (Bytes::ZERO, 0));
        }
    }
}

#[test]
#[cfg(target_os = "linux")] // Elsewhere the whole range is held.
fn other_mappings_in_the_range_are_reported_and_left_alone() {
    let arena = Arena::reserve(PLAN).unwrap();
    let among_objects = intrude(arena.span().start + CHUNK * 5 + os::page_size());
    let among_tables = intrude(arena.state().tables.span().start + CHUNK);
    assert_eq!(arena.commit(chunks(0..9)), Err(CommitError::Occupied(chunks(5..6))));
    assert_eq!(arena.commit(chunks(6..9)), Ok(()));
    assert!(matches!(arena.commit(chunks(64..65)), Err(CommitError::Occupied(at)) if at.start == CHUNK * 64));
    assert!(arena.is_foreign(Addr::new(among_objects)) && !arena.is_foreign(arena.span().start));
    // SAFETY: nothing uses the arena's memory, and the two pages are this test's.
    unsafe {
        arena.release(chunks(0..100));
        drop(arena);
        assert_eq!((among_objects.read(), among_tables.read()), (7, 7));
    }
}

#[test]
#[cfg(not(windows))] // It commits 8 GiB, which Windows must have even if it is never touched.
fn a_riddled_heap_keeps_its_mappings_few() {
    let arena = Arena::reserve(PLAN).unwrap();
    arena.commit(chunks(0..4001)).unwrap();
    let before = arena.committed();
    // SAFETY: nothing uses the memory.
    (0..2000).for_each(|pair| unsafe { arena.release(chunks(2 * pair + 1..2 * pair + 2)) });
    assert_eq!(before - arena.committed(), CHUNK * 1023);
}
