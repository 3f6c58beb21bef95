//! Profiles of the precise heap. With every object sampled, the figures are exact.

use std::path::Path;

use gleaner::__private::CyclePoint;
use gleaner::{Gc, Heap, Mutator, Options, Request, Trace};
use gleaner_cli::profile::proto::Profile;

use super::{MIB, assert_near, functions, read, total};
use crate::report::{assert_says, scratch, summary};
use crate::{gleaner, success};

#[derive(Trace)]
struct Link<'m> {
    next: Option<Gc<'m, Link<'m>>>,
    number: u64,
}
const LINK: i64 = 24;

fn options(list: &str) -> Options {
    Options::new().ignore_env().apply(&format!("sample-seed=1,{list}")).unwrap()
}

/// Gives what `work` allocates to a script's function called `site`.
fn at<K, T>(m: &Mutator<K>, site: &str, work: impl FnOnce() -> T) -> T {
    m.defer_stacks(true);
    let result = work();
    m.give_stack(|stack| _ = stack.push(site, "script", 1));
    result
}

fn chain<'m>(
    m: &'m Mutator,
    site: &str,
    next: Option<Gc<'m, Link<'m>>>,
    count: u64,
) -> Option<Gc<'m, Link<'m>>> {
    at(m, site, || (0..count).fold(next, |next, number| Some(m.alloc(Link { next, number }))))
}

fn profile_now(m: &mut Mutator, directory: &Path) -> Profile {
    m.write_profile(directory.join("now.pb.gz")).unwrap();
    read(&directory.join("now.pb.gz"))
}

#[test]
fn samples_are_followed_through_every_kind_of_collection_until_they_die() {
    let directory = scratch();
    Heap::new(options("sample-every=1,heap=64m,eden=8m,region=16k,workers=2,verify"))
        .unwrap()
        .attach(|m| {
            let alive = |m: &mut Mutator| {
                let profile = profile_now(m, &directory);
                ["kept", "dropped", "large", "garbage"].map(|site| total(&profile, site, "inuse_objects"))
            };
            let (mut kept, mut dropped) = (m.root(None::<Gc<Link>>), m.root(None::<Gc<Link>>));
            for _ in 0..100 {
                let links = (chain(m, "kept", *kept.get(m), 10), chain(m, "dropped", *dropped.get(m), 50));
                (*kept.get_mut(m), *dropped.get_mut(m)) = links;
                chain(m, "garbage", None, 10);
            }
            let large = at(m, "large", || [(); 2].map(|()| m.alloc_slice_copy(&[0_u8; 50_000]).unwrap()));
            let large = m.root(large[0]);
            let too_large = || m.alloc_slice(usize::MAX / 64, |_| 0_u8).map(|_| 0_u64);
            assert!(
                at(m, "garbage", || m.try_alloc_slice(3, |_| too_large()).is_err()),
                "it is abandoned half built"
            );
            assert_eq!(alive(m), [0; 4], "nothing has been examined");

            m.collect(Request::Young);
            assert_eq!(alive(m), [1000, 5000, 1, 0]);
            let first = profile_now(m, &directory);
            assert_eq!(
                ["kept", "large", "garbage"].map(|it| total(&first, it, "copied_space")),
                [1000 * LINK, 0, 0]
            );
            assert_eq!(total(&first, "garbage", "alloc_objects"), 1001);
            let label = &first.samples[0].labels[0];
            assert!(first.text(label.key) == "type" && first.text(label.text).contains("precise::Link"));

            m.hold_cycle_at(CyclePoint::Finished);
            drop(dropped);
            assert_eq!(alive(m), [1000, 5000, 1, 0], "old objects wait for the next marking");
            let (before, mixed) = (profile_now(m, &directory), m.heap().statistics().mixed_collections);
            m.hold_cycle_at(CyclePoint::Finished);
            assert_eq!(alive(m), [1000, 0, 1, 0]);
            assert!(m.heap().statistics().mixed_collections > mixed);
            assert!(
                total(&profile_now(m, &directory), "kept", "copied_space")
                    > total(&before, "kept", "copied_space")
            );

            drop(large);
            for _ in 0..2 {
                m.collect(Request::Full);
                assert_eq!(alive(m), [1000, 0, 0, 0]);
            }
            drop(kept);
            m.collect(Request::Full);
            assert_eq!(alive(m), [0; 4]);
        })
        .unwrap();
}

#[test]
fn no_sample_is_lost_under_stress_or_when_copies_fail() {
    let directory = scratch();
    for list in ["stress=211", "stress=97,fail-evacuation=7,workers=2"] {
        Heap::new(options(&format!("sample-every=1,heap=16m,region=4k,poison,{list}")))
            .unwrap()
            .attach(|m| {
                let mut chains: Vec<_> = (0..50).map(|_| m.root(None::<Gc<Link>>)).collect();
                for round in 0..2000 {
                    *chains[round * 7 % 50].get_mut(m) = chain(m, "site", None, 20);
                    m.safepoint().unwrap();
                }
                m.collect(Request::Full);
                let profile = profile_now(m, &directory);
                let values = ["alloc_objects", "inuse_objects", "inuse_space", "pending_space"];
                assert_eq!(
                    values.map(|value| total(&profile, "site", value)),
                    [40_000, 1000, 1000 * LINK, 0],
                    "{list}"
                );
            })
            .unwrap();
    }
}

#[test]
fn estimates_are_unbiased_across_threads_and_sizes() {
    let file = scratch().join("heap.pb.gz");
    let heap = Heap::new_shared(options("sample-every=4k,heap=32m").profile(&file)).unwrap();
    let allocate = |m: &mut Mutator<_>| {
        for _ in 0..256 {
            for (site, size) in [("small", 32), ("medium", 4096), ("large", 65_536)] {
                for _ in 0..65_536 / size {
                    at(m, site, || m.alloc_slice_copy(&[0_u8; 65_536][16..size]).map(drop).unwrap());
                }
            }
            m.safepoint().unwrap();
        }
    };
    std::thread::scope(|scope| (0..2).for_each(|_| _ = scope.spawn(|| heap.attach(allocate).unwrap())));
    drop(heap);
    let profile = read(&file);
    // The standard deviation is at most 1.1%.
    ["small", "medium", "large"]
        .iter()
        .for_each(|site| assert_near(total(&profile, site, "alloc_space"), 32 * MIB, 7));
}

#[test]
fn a_leak_is_named_from_when_memory_ran_out() {
    let file = scratch().join("heap.pb.gz");
    Heap::new(options("sample-every=16k,heap=32m,eden=1m").profile(&file))
        .unwrap()
        .attach(|m| {
            let _table = m.root(chain(m, "table", None, 30_000));
            let mut leaked = m.root(None::<Gc<Link>>);
            while m.safepoint().is_ok() {
                *leaked.get_mut(m) = chain(m, "leak", *leaked.get(m), 100);
                chain(m, "garbage", None, 300);
            }
            drop(leaked);
            m.collect(Request::Full);
        })
        .unwrap();
    let text = summary(std::fs::read(file).unwrap());
    let claims = [
        "1. leak (script:1) keeps growing",
        "2. The objects of leak (script:1) cause",
        "3. garbage (script:1) allocates most",
    ];
    assert_says(&text, &claims);
}

#[test]
fn a_running_heap_replaces_its_profile_and_one_without_samples_says_so() {
    let file = scratch().join("heap.pb.gz");
    Heap::new(options("sample-every=4k,profile-every=10ms").profile(&file))
        .unwrap()
        .attach(|m| {
            for site in ["first", "second"] {
                while !file.exists() || total(&read(&file), site, "alloc_space") == 0 {
                    chain(m, site, None, 1000);
                    m.safepoint().unwrap();
                }
            }
        })
        .unwrap();
    let refusal = Heap::new(options("")).unwrap().attach(|m| m.write_profile(&file).unwrap_err()).unwrap();
    assert_says(&refusal.to_string(), &["takes no samples", "`sample-every`"]);
}

#[test]
#[cfg_attr(windows, ignore = "native stacks are taken only on Linux")]
fn a_benchmark_s_native_stacks_end_in_its_own_code() {
    let directory = scratch();
    success(gleaner("bench --size small trees list --profile heap.pb.gz", "").current_dir(&directory));
    let profile = read(&directory.join("heap.trees.pb.gz"));
    assert!(directory.join("heap.list.pb.gz").exists() && !profile.samples.is_empty());
    for stack in profile.samples.iter().map(|sample| functions(&profile, sample)) {
        assert!(
            !stack[0].contains("Mutator") && stack.iter().any(|name| name.ends_with("main")),
            "{stack:?}"
        );
    }
}
