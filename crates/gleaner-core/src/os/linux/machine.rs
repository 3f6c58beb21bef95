//! What the machine, the container and the process's limits allow.

use std::fs;
use std::path::Path;

use super::machine_memory;
use crate::memory::Bytes;

/// The machine's memory, or the container's limit if that is lower.
pub fn memory_limit() -> Bytes {
    let machine = machine_memory();
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    cgroup_limit(&groups, Path::new("/sys/fs/cgroup")).map_or(machine, |limit| limit.min(machine))
}

/// The lowest memory limit on the process's control group or any above it, in either cgroup version.
fn cgroup_limit(groups: &str, mount: &Path) -> Option<Bytes> {
    let hierarchies = groups.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let group = Path::new(group.trim_start_matches('/'));
        if controllers.is_empty() {
            Some((mount.to_owned(), group, "memory.max"))
        } else {
            let has_memory = controllers.split(',').any(|name| name == "memory");
            has_memory.then(|| (mount.join("memory"), group, "memory.limit_in_bytes"))
        }
    });
    hierarchies
        .flat_map(|(root, group, file)| group.ancestors().map(move |level| root.join(level).join(file)))
        .filter_map(|path| fs::read_to_string(path).ok()?.trim().parse().ok())
        .min()
        .map(Bytes::new)
}

/// The process's resident memory now, if `/proc` is mounted.
pub fn resident_memory() -> Option<Bytes> {
    status_size("VmRSS:")
}

/// The most resident memory that this program has had, or zero if `/proc` is not mounted.
/// Unlike `ru_maxrss`, it does not include the peak of the program that started this one.
pub fn peak_resident_memory() -> Bytes {
    status_size("VmHWM:").unwrap_or_default()
}

fn status_size(field: &str) -> Option<Bytes> {
    fs::read_to_string("/proc/self/status")
        .ok()?
        .lines()
        .find_map(|line| line.strip_prefix(field))?
        .parse()
        .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_above_the_group_wins_in_both_cgroup_versions() {
        let mount = std::env::temp_dir().join(format!("gleaner-cgroup-{}", std::process::id()));
        for (file, limit) in [
            ("pod/memory.max", "1048576\n"),
            ("pod/app/memory.max", "max\n"),
            ("memory/box/memory.limit_in_bytes", "4096\n"),
        ] {
            fs::create_dir_all(mount.join(file).parent().unwrap()).unwrap();
            fs::write(mount.join(file), limit).unwrap();
        }
        assert_eq!(cgroup_limit("0::/pod/app\n", &mount), Some(Bytes::mib(1)));
        assert_eq!(cgroup_limit("5:cpu:/pod\n4:memory:/box\n", &mount), Some(Bytes::kib(4)));
        assert_eq!(cgroup_limit("0::/elsewhere\n", &mount), None);
        fs::remove_dir_all(mount).unwrap();
    }
}
