//! How much memory this process can have.

use std::fs;
use std::path::Path;

use nix::sys::resource::{Resource, getrlimit};
use procfs::{Current, Meminfo};

/// The lowest of `ulimit -v`, `ulimit -d`, the limits of the process's cgroups, and the machine's memory with its swap.
pub fn ceiling() -> u64 {
    let ulimits = [Resource::RLIMIT_AS, Resource::RLIMIT_DATA].into_iter().flat_map(getrlimit).map(|(soft, _)| soft);
    let machine = Meminfo::current().map(|memory| memory.mem_total + memory.swap_total);
    ulimits.chain(machine).chain(cgroup_limit()).min().unwrap_or(u64::MAX)
}

fn cgroup_limit() -> Option<u64> {
    let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
    let own = groups.lines().find_map(|line| line.strip_prefix("0::/"))?;
    let limit_of = |group: &Path| {
        let text = fs::read_to_string(Path::new("/sys/fs/cgroup").join(group).join("memory.max")).ok()?;
        text.trim().parse().ok()
    };
    Path::new(own).ancestors().filter_map(limit_of).min()
}
