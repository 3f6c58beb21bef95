//! Dead objects do not use up the process's files, of which Windows has no limit.

use std::fs::File;

use gleaner::{Leaf, Lock};

use crate::*;

fn open() -> File {
    File::open("/dev/null").expect("a descriptor is free")
}

#[test]
fn files_that_die_young_or_old_are_closed_in_time() {
    alone(|| {
        limits::set(libc::RLIMIT_NOFILE, 1024);
        for live in [1, 300, 900] {
            with(options(), |m| {
                let mut recent = m.root(vec![None::<Gc<Leaf<File>>>; live]);
                for count in 0..100_000 {
                    recent.get_mut(m)[count % live] = Some(m.alloc(Leaf(open())));
                    m.safepoint().unwrap();
                }
            });
        }
        with(options(), |m| {
            for _ in 0..2000 {
                let files = m.alloc(Lock::new(Vec::new()));
                (0..10).for_each(|_| files.write(m).push(open()));
                m.safepoint().unwrap();
            }
        });
    });
}

#[test]
fn resources_that_are_not_files_bring_no_collection_for_the_files_of_others() {
    alone(|| {
        limits::set(libc::RLIMIT_NOFILE, 1024);
        let _others: Vec<File> = (0..900).map(|_| open()).collect();
        with(options(), |m| {
            let shared = std::rc::Rc::new(());
            for _ in 0..20_000 {
                m.alloc(shared.clone());
                m.safepoint().unwrap();
            }
            let statistics = m.heap().statistics();
            assert!(statistics.full_collections <= 1 && statistics.collections < 20, "{statistics:?}");
        });
    });
}
