//! The limits of a process's control groups, of version 1 or 2, and those of all their parents.

use std::{
    io::{Read, read_to_string},
    path::{Path, PathBuf},
};

use procfs::{
    ProcessCGroup,
    process::{MountInfo, Process as ProcProcess},
};

use super::process::{Process, open_regular_file};
use crate::model::{Container, Name};

/// Version 1 says "no limit" with a number near 2^63.
const NO_MEMORY_LIMIT: u64 = 1 << 62;
const MAX_FILE_BYTES: u64 = 4096;
const ID_DIGITS: usize = 64;

struct CpuLimit {
    cpus: f64,
    period_ns: u64,
}

/// Since the group was made.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Throttled {
    /// The kernel adds it up over the CPUs.
    pub time_ns: u64,
    /// The whole length of the periods in which it happened.
    pub periods_ns: u64,
}

/// One controller's folders, from the process's own group up.
#[derive(Default)]
struct Groups {
    /// What the folders are relative to.
    root: PathBuf,
    folders: Vec<PathBuf>,
}

impl Groups {
    fn under(root: &Path, mount: &MountInfo, group: &str) -> Option<Self> {
        let within =
            Path::new(group).strip_prefix(&mount.root).ok().filter(|path| !path.starts_with(".."))?;
        Some(Self {
            root: root.into(),
            folders: within.ancestors().map(|path| mount.mount_point.join(path)).collect(),
        })
    }

    /// In our own mounts, which show the parents too, or else in the process's.
    fn of(
        process: &Process,
        memberships: &[ProcessCGroup],
        own_mounts: &[MountInfo],
        controller: &str,
    ) -> Option<Self> {
        let in_version_1 =
            memberships.iter().find(|group| group.controllers.iter().any(|name| name == controller));
        let group = in_version_1.or(memberships.iter().find(|group| group.hierarchy == 0))?;
        let is_wanted = |mount: &&MountInfo| match in_version_1 {
            Some(_) => mount.fs_type == "cgroup" && mount.super_options.contains_key(controller),
            None => mount.fs_type == "cgroup2",
        };
        let search = |mounts: &[MountInfo], root: &Path| {
            let found =
                mounts.iter().filter(is_wanted).filter_map(|mount| Self::under(root, mount, &group.pathname));
            found.max_by_key(|groups| groups.folders.len())
        };
        search(own_mounts, "/".as_ref())
            .or_else(|| search(&process.proc.mountinfo().ok()?.0, &process.path("root")))
    }

    fn read(&self, folder: &Path, file: &str) -> Option<String> {
        read_to_string(open_regular_file(&self.root, &folder.join(file))?.take(MAX_FILE_BYTES)).ok()
    }

    fn number(&self, folder: &Path, file: &str) -> Option<u64> {
        self.read(folder, file)?.trim().parse().ok()
    }

    fn cpu_limit(&self, folder: &Path) -> Option<CpuLimit> {
        let (quota, period): (u64, u64) = match self.read(folder, "cpu.max") {
            Some(line) => line
                .trim()
                .split_once(' ')
                .and_then(|(quota, period)| quota.parse().ok().zip(period.parse().ok()))?,
            None => (self.number(folder, "cpu.cfs_quota_us")?, self.number(folder, "cpu.cfs_period_us")?),
        };
        (period != 0)
            .then(|| CpuLimit { cpus: quota as f64 / period as f64, period_ns: period.saturating_mul(1000) })
    }

    fn throttled(&self, folder: &Path, period_ns: u64) -> Option<Throttled> {
        let figures = self.read(folder, "cpu.stat")?;
        let figure =
            |name: &str| figures.lines().find_map(|line| line.strip_prefix(name)?.parse::<u64>().ok());
        Some(Throttled {
            time_ns: figure("throttled_time ").or_else(|| figure("throttled_usec ")?.checked_mul(1000))?,
            periods_ns: figure("nr_throttled ")?.checked_mul(period_ns)?,
        })
    }

    fn memory_limit(&self, folder: &Path) -> Option<u64> {
        let limit =
            self.number(folder, "memory.max").or_else(|| self.number(folder, "memory.limit_in_bytes"));
        limit.filter(|&limit| limit < NO_MEMORY_LIMIT)
    }

    fn memory_used(&self, folder: &Path) -> Option<u64> {
        self.number(folder, "memory.current").or_else(|| self.number(folder, "memory.usage_in_bytes"))
    }
}

/// Docker, containerd, CRI-O and Podman all name a container's group after its id.
fn container_id(group: &str) -> Option<Name> {
    group
        .rsplit(|letter: char| !letter.is_ascii_hexdigit())
        .find(|word| word.len() == ID_DIGITS)
        .map(Name::from)
}

pub fn container_of(process: &Process) -> Option<Name> {
    process.proc.cgroups().ok()?.0.iter().find_map(|group| container_id(&group.pathname))
}

/// The limits as they were when it was made.
pub struct Cgroup {
    id: Option<Name>,
    cpu: Groups,
    memory: Groups,
    cpu_limits: Vec<(PathBuf, CpuLimit)>,
    /// The group with the lowest limit, or else the process's own.
    memory_group: Option<(PathBuf, Option<u64>)>,
}

impl Cgroup {
    /// `None` if the groups are not mounted where we can see them.
    pub fn of(process: &Process) -> Option<Self> {
        let memberships = process.proc.cgroups().ok()?.0;
        let own_mounts = ProcProcess::myself().ok()?.mountinfo().map(|mounts| mounts.0).unwrap_or_default();
        let groups = |controller| Groups::of(process, &memberships, &own_mounts, controller);
        Some(Self::new(container_of(process), groups("cpu")?, groups("memory").unwrap_or_default()))
    }

    fn new(id: Option<Name>, cpu: Groups, memory: Groups) -> Self {
        let cpu_limits =
            cpu.folders.iter().filter_map(|folder| Some((folder.clone(), cpu.cpu_limit(folder)?))).collect();
        let memory_limits = memory.folders.iter().map(|folder| (folder.clone(), memory.memory_limit(folder)));
        let memory_group = memory_limits.min_by_key(|&(_, limit)| limit.unwrap_or(u64::MAX));
        Self { id, cpu, memory, cpu_limits, memory_group }
    }

    pub fn container(&self) -> Container {
        Container {
            id: self.id.clone(),
            cpu_limit: self.cpu_limits.iter().map(|(_, limit)| limit.cpus).reduce(f64::min),
            memory_limit: self.memory_group.as_ref().and_then(|&(_, limit)| limit),
            memory_used: self.memory_group.as_ref().and_then(|(folder, _)| self.memory.memory_used(folder)),
        }
    }

    /// For each group that has a limit. `None` if one cannot be read.
    pub fn throttled(&self) -> Option<Vec<(PathBuf, Throttled)>> {
        let read = |(folder, limit): &(PathBuf, CpuLimit)| {
            Some((folder.clone(), self.cpu.throttled(folder, limit.period_ns)?))
        };
        self.cpu_limits.iter().map(read).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limits_of_a_version_2_parent_count() {
        let root = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(root.path().join("cg/pod/app")).unwrap();
        for (file, text) in [
            ("pod/cpu.max", "30000 100000\n"),
            ("pod/cpu.stat", "usage_usec 9\nnr_throttled 2\nthrottled_usec 1500\n"),
            ("pod/memory.max", "4096\n"),
            ("pod/memory.current", "3000\n"),
            ("pod/app/cpu.max", "max 100000\n"),
            ("pod/app/cpu.stat", "throttled_usec 0\n"),
            ("pod/app/memory.max", "max\n"),
            ("pod/app/memory.current", "1000\n"),
        ] {
            std::fs::write(root.path().join("cg").join(file), text).unwrap();
        }
        let mount = MountInfo::from_line("30 20 0:26 /pods /cg rw - cgroup2 cgroup2 rw").unwrap();
        let groups = |group| Groups::under(root.path(), &mount, group);
        assert!(groups("/elsewhere").is_none());
        let cgroup = Cgroup::new(None, groups("/pods/pod/app").unwrap(), groups("/pods/pod/app").unwrap());
        let Container { cpu_limit, memory_limit, memory_used, .. } = cgroup.container();
        assert_eq!((cpu_limit, memory_limit, memory_used), (Some(0.3), Some(4096), Some(3000)));
        assert_eq!(
            cgroup.throttled().unwrap(),
            [("/cg/pod".into(), Throttled { time_ns: 1_500_000, periods_ns: 200_000_000 })]
        );
    }

    #[test]
    fn a_containers_id_is_found_in_each_runtimes_path() {
        let id = "0123456789abcdef".repeat(4);
        for path in [
            format!("/docker/{id}"),
            format!("/kubepods.slice/cri-containerd-{id}.scope"),
            format!("/libpod-{id}.scope/container"),
        ] {
            assert_eq!(container_id(&path).as_deref(), Some(&*id));
        }
        assert_eq!(container_id("/system.slice/tomcat.service"), None);
    }
}
