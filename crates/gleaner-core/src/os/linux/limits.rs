//! The limits that the system puts on the process's memory, and how much of each is used.
//!
//! Any of them may be set or changed at any time, so nothing is remembered but the absence of the ones
//! that are slow to look up.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::{is_newly_sandboxed, machine_memory, monotonic_time, page_size, small_file};
use crate::os::{Limit, LimitKind};
use crate::units::Bytes;

/// How long a process that was found to have no such limit is assumed still to have none.
const ABSENCE_LASTS: Duration = Duration::from_millis(250);

pub(crate) const MEMORY_REMEDY: &str =
    "raise its limits (`ulimit -v`, `ulimit -l` if memory is locked, `vm.max_map_count`)";

type Visit<'a> = &'a mut dyn FnMut(Limit);

/// Visits each limit, and returns false if there is no telling what they are.
pub fn for_each_limit(visit: Visit<'_>) -> bool {
    /// In nanoseconds of `monotonic_time`. Relaxed: it only saves work.
    static ABSENT_UNTIL: AtomicU64 = AtomicU64::new(0);
    if is_newly_sandboxed() {
        return false;
    }
    resource_limits(visit);
    let now = monotonic_time();
    if now < Duration::from_nanos(ABSENT_UNTIL.load(Relaxed)) {
        return true;
    }
    let mut is_absent = true;
    let visit = &mut |limit| {
        is_absent = false;
        visit(limit);
    };
    if let Some(limit) = commit_limit() {
        visit(limit);
    }
    let is_known = small_file::read(format_args!("/proc/self/cgroup"), |groups| {
        container_limits(groups, "/sys/fs/cgroup", visit);
        Some(())
    });
    if is_absent && is_known.is_some() {
        ABSENT_UNTIL.store((now + ABSENCE_LASTS).as_nanos() as u64, Relaxed);
    }
    is_known.is_some() || !is_absent
}

/// The limit on the process's address space (`ulimit -v`), if there is one.
pub fn address_space_limit() -> Option<Bytes> {
    resource_limit(libc::RLIMIT_AS)
}

fn resource_limit(resource: super::c_library::Resource) -> Option<Bytes> {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: `limit` is a valid place for the result.
    unsafe { libc::getrlimit(resource, &mut limit) };
    // The kernel takes a soft limit of zero on data to mean the hard one.
    let size = if limit.rlim_cur == 0 { limit.rlim_max } else { limit.rlim_cur };
    (size != libc::RLIM_INFINITY).then(|| Bytes::new(size as usize))
}

/// A column of `/proc/self/statm`.
fn own_pages(column: usize) -> Option<Bytes> {
    let pages = |text: &str| text.split_ascii_whitespace().nth(column)?.parse::<usize>().ok();
    Some(page_size() * small_file::read(format_args!("/proc/self/statm"), pages)?)
}

fn resource_limits(visit: Visit<'_>) {
    for (kind, resource, column) in
        [(LimitKind::Addresses, libc::RLIMIT_AS, 0), (LimitKind::Data, libc::RLIMIT_DATA, 5)]
    {
        if let Some(size) = resource_limit(resource) {
            visit(Limit { kind, size, used: own_pages(column).unwrap_or_default() });
        }
    }
}

/// With strict overcommit, all processes together may map only so much.
fn commit_limit() -> Option<Limit> {
    small_file::number(format_args!("/proc/sys/vm/overcommit_memory")).filter(|&mode| mode == 2)?;
    small_file::read(format_args!("/proc/meminfo"), |text| {
        let size = |name| small_file::field(text, name).map(Bytes::kib);
        Some(Limit { kind: LimitKind::Commit, size: size("CommitLimit:")?, used: size("Committed_AS:")? })
    })
}

/// The names that a version of control groups gives its files and figures.
struct Version {
    folder: &'static str,
    most: &'static str,
    high: Option<&'static str>,
    current: &'static str,
    /// What the kernel can take back without swapping.
    reclaimable: [&'static str; 3],
    swap_most: &'static str,
    swap_current: &'static str,
    swap_includes_memory: bool,
}

const VERSION_1: Version = Version {
    folder: "/memory",
    most: "memory.limit_in_bytes",
    high: None,
    current: "memory.usage_in_bytes",
    reclaimable: ["total_active_file", "total_inactive_file", "slab_reclaimable"],
    swap_most: "memory.memsw.limit_in_bytes",
    swap_current: "memory.memsw.usage_in_bytes",
    swap_includes_memory: true,
};

const VERSION_2: Version = Version {
    folder: "",
    most: "memory.max",
    high: Some("memory.high"),
    current: "memory.current",
    reclaimable: ["active_file", "inactive_file", "slab_reclaimable"],
    swap_most: "memory.swap.max",
    swap_current: "memory.swap.current",
    swap_includes_memory: false,
};

/// The limits of the process's control group and of each above it. `groups` is `/proc/self/cgroup`.
fn container_limits(groups: &str, mount: &str, visit: Visit<'_>) {
    for (controllers, group) in groups.lines().filter_map(|line| line.split_once(':')?.1.split_once(':')) {
        let version = match controllers {
            "" => &VERSION_2,
            _ if controllers.split(',').any(|name| name == "memory") => &VERSION_1,
            _ => continue,
        };
        for level in Path::new(group).ancestors() {
            group_limits(version, format_args!("{mount}{}{}", version.folder, level.display()), visit);
        }
    }
}

fn group_limits(version: &Version, folder: std::fmt::Arguments<'_>, visit: Visit<'_>) {
    let size_in = |file: &str| small_file::number(format_args!("{folder}/{file}")).map(Bytes::new);
    let limit_in = |file| size_in(file).filter(|&size| size < machine_memory());
    let (most, high) = (limit_in(version.most), version.high.and_then(limit_in));
    let Some(lowest) = most.into_iter().chain(high).min() else { return };

    let current = size_in(version.current).unwrap_or_default();
    let reclaimable = small_file::read(format_args!("{folder}/memory.stat"), |text| {
        Some(Bytes::new(version.reclaimable.iter().filter_map(|name| small_file::field(text, name)).sum()))
    });
    // Some sandboxes show a limit but no use, and the process's own memory is then all that is known.
    let own = own_pages(1).unwrap_or_default().saturating_sub(own_pages(2).unwrap_or_default());
    let used = current.saturating_sub(reclaimable.unwrap_or_default()).max(own);

    visit(Limit { kind: LimitKind::Throttle, size: lowest, used });
    let Some(most) = most else { return };
    let mut swap = free_swap();
    if swap > Bytes::ZERO
        && let (Some(allowed), Some(taken)) = (size_in(version.swap_most), size_in(version.swap_current))
    {
        let memory_left =
            if version.swap_includes_memory { most.saturating_sub(current) } else { Bytes::ZERO };
        swap = swap.min(allowed.saturating_sub(taken + memory_left));
    }
    visit(Limit { kind: LimitKind::Container, size: most + swap, used });
}

fn free_swap() -> Bytes {
    // SAFETY: the struct is all integers, and is a valid place for the result.
    let machine = unsafe {
        let mut machine = std::mem::zeroed::<libc::sysinfo>();
        libc::sysinfo(&mut machine);
        machine
    };
    Bytes::new(machine.freeswap as usize * machine.mem_unit as usize)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn each_group_above_the_process_counts_in_both_versions_and_cached_files_do_not() {
        let mount = std::env::temp_dir().join(format!("gleaner-cgroup-{}", std::process::id()));
        let mib = |count: usize| format!("{}\n", count << 20);
        for (file, text) in [
            ("pod/memory.max", mib(1000)),
            ("pod/memory.current", mib(990)),
            ("pod/memory.stat", format!("anon 1\ninactive_file {}active_file {}", mib(30), mib(60))),
            ("pod/memory.swap.max", mib(0)),
            ("pod/memory.swap.current", mib(0)),
            ("pod/app/memory.max", "max\n".into()),
            ("pod/app/memory.high", mib(800)),
            ("pod/app/memory.current", mib(700)),
            ("memory/memory.limit_in_bytes", "9223372036854771712\n".into()),
            ("memory/box/memory.limit_in_bytes", mib(900)),
            ("memory/box/memory.usage_in_bytes", mib(850)),
            ("memory/box/memory.stat", format!("inactive_file 1\ntotal_inactive_file {}", mib(50))),
            ("memory/box/memory.memsw.limit_in_bytes", mib(900)),
            ("memory/box/memory.memsw.usage_in_bytes", mib(850)),
        ] {
            fs::create_dir_all(mount.join(file).parent().unwrap()).unwrap();
            fs::write(mount.join(file), text).unwrap();
        }
        let limits = |groups| {
            let mut found = Vec::new();
            let add = &mut |it: Limit| found.push((it.kind, it.size.get() >> 20, it.used.get() >> 20));
            container_limits(groups, mount.to_str().unwrap(), add);
            found
        };
        use LimitKind::{Container, Throttle};
        assert_eq!(
            limits("0::/pod/app\n"),
            [(Throttle, 800, 700), (Throttle, 1000, 900), (Container, 1000, 900)]
        );
        assert_eq!(limits("5:cpu:/pod\n4:memory:/box\n"), [(Throttle, 900, 800), (Container, 900, 800)]);
        assert_eq!(limits("0::/elsewhere\n"), []);
        fs::remove_dir_all(mount).unwrap();
    }
}
