//! Finding JVMs, and the one that a user meant.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::{
    Jvm,
    cgroup::container_of,
    library::Library,
    process::{Process, is_named},
};
use crate::model::Name;

/// A process this young may be a launcher that has not loaded its JVM yet.
const YOUNG: Duration = Duration::from_secs(2);
const OPEN_J9: &str = "libj9vm";

pub struct Listed {
    pub pid: i32,
    pub uid: Option<u32>,
    pub uptime: Option<Duration>,
    pub version: Option<String>,
    pub main_class: Option<String>,
    pub container: Option<Name>,
}

pub fn has_libjvm(process: &Process) -> Result<bool> {
    let maps = process.maps()?;
    if maps.iter().any(|map| is_named(map, OPEN_J9)) {
        bail!("process {} runs OpenJ9: hotspot-top reads only HotSpot JVMs", process.pid);
    }
    Ok(maps.iter().any(|map| is_named(map, "libjvm.so")))
}

/// Of any make, so that one which cannot be watched is still told of.
pub fn is_java(process: &Process) -> bool {
    let is_of_a_jvm = |map: &procfs::process::MemoryMap| is_named(map, "libjvm.so") || is_named(map, OPEN_J9);
    process.maps().is_ok_and(|maps| maps.iter().any(is_of_a_jvm))
}

/// The HotSpot JVMs among the processes that we may read and that `wanted` accepts.
pub fn running(wanted: impl Fn(i32) -> bool) -> Vec<Process> {
    let all = procfs::process::all_processes().into_iter().flatten().flatten();
    let opened =
        all.filter(|process| wanted(process.pid)).filter_map(|process| Process::open(process.pid).ok());
    opened.filter(|process| has_libjvm(process).unwrap_or(false)).collect()
}

fn glance(process: &Process) -> Option<Jvm> {
    Jvm::read(process, &Library::exports_of(process).ok()?).ok()?
}

/// `None` while the JVM is starting.
pub fn has_flag(process: &Process, flag: &str) -> Option<bool> {
    Some(glance(process)?.flags.is_on(flag))
}

pub fn list() -> Vec<Listed> {
    let describe = |process: Process| {
        let jvm = glance(&process);
        Listed {
            pid: process.pid,
            uid: process.proc.uid().ok(),
            uptime: process.uptime(),
            version: jvm.as_ref().and_then(Jvm::version),
            main_class: jvm.as_ref().and_then(Jvm::main_class),
            container: container_of(&process),
        }
    };
    running(|_| true).into_iter().map(describe).collect()
}

fn descends_from(pid: i32, ancestor: i32) -> bool {
    let parent = |&pid: &i32| Some(procfs::process::Process::new(pid).ok()?.stat().ok()?.ppid);
    std::iter::successors(parent(&pid), parent).take(64).any(|pid| pid == ancestor)
}

/// The JVM with this PID. For a thread or a wrapper script, the error names the JVM that was meant.
pub fn resolve(pid: i32) -> Result<Process> {
    let group = super::process::status(pid).map_or(pid, |status| status.tgid);
    let process = Process::open(group)?;
    let began = Instant::now();
    while !has_libjvm(&process)? {
        let children: Vec<_> =
            running(|child| descends_from(child, group)).iter().map(|jvm| jvm.pid.to_string()).collect();
        if let Some(first) = children.first() {
            bail!(
                "process {pid} is not a JVM, but it started the JVM {}: use -p {first}",
                children.join(" and ")
            );
        }
        if began.elapsed() > YOUNG || process.uptime().is_none_or(|age| age > YOUNG) {
            if Library::is_native_image(&process) {
                bail!("process {pid} is a GraalVM native image: hotspot-top reads only HotSpot JVMs");
            }
            bail!(
                "process {pid} is not a JVM (it has no libjvm.so): `hotspot-top list` shows the JVMs that are running"
            );
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    if group != pid {
        bail!("{pid} is a thread of the JVM {group}: use -p {group}");
    }
    Ok(process)
}
