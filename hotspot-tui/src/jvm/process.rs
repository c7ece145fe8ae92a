//! A process, and its files as it sees them.

use std::{
    fmt::Display,
    fs::{self, File},
    os::fd::OwnedFd,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use procfs::{
    Current, FromRead, ProcError,
    process::{MMapPath, MemoryMap, Status},
};
use rustix::{
    fs::{Mode, OFlags, ResolveFlags},
    io::Errno,
    process::{Pid, PidfdFlags, Signal},
};

pub const PRIVILEGE_FIX: &str =
    "run hotspot-top with sudo, or see `hotspot-top doctor` for the capabilities it needs";

pub struct Process {
    pub pid: i32,
    /// The PID inside the process's own namespace.
    pub inner_pid: i32,
    pub proc: procfs::process::Process,
    handle: OwnedFd,
}

/// The file's path, whether or not it has since been deleted.
pub fn mapped_path(map: &MemoryMap) -> Option<&str> {
    let MMapPath::Path(path) = &map.pathname else { return None };
    path.to_str().map(|path| path.strip_suffix(" (deleted)").unwrap_or(path))
}

pub fn is_named(map: &MemoryMap, file: &str) -> bool {
    mapped_path(map).is_some_and(|path| path.rsplit('/').next().is_some_and(|name| name.starts_with(file)))
}

/// Opens `path` as if `root` were `/`, so that no link leads out of it.
pub fn open_under(root: &Path, path: &Path, flags: OFlags, mode: Mode) -> std::io::Result<File> {
    let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
    Ok(rustix::fs::openat2(File::open(root)?, path, flags | OFlags::CLOEXEC, mode, resolve)?.into())
}

/// Opening a device or a pipe can hang or do harm, so the file's type is looked at first.
pub fn open_regular_file(root: &Path, path: &Path) -> Option<File> {
    let place = open_under(root, path, OFlags::PATH, Mode::empty()).ok()?;
    place.metadata().ok()?.is_file().then(|| File::open(descriptor_path(&place)).ok())?
}

pub fn descriptor_path(file: &impl std::os::fd::AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Of a process or a thread.
pub fn status(id: impl Display) -> Result<Status> {
    // Lossy, because its name may be anything.
    Ok(Status::from_read(String::from_utf8_lossy(&fs::read(format!("/proc/{id}/status"))?).as_bytes())?)
}

/// A thread's or process's id inside its own namespace.
pub fn inner_id(id: impl Display) -> Option<i32> {
    status(id).ok()?.nspid?.pop()
}

/// Whether we have the capability of this number.
pub fn has_capability(bit: u32) -> bool {
    status("self").is_ok_and(|status| status.capeff >> bit & 1 != 0)
}

/// Without this call no process can be opened, and it would seem that there is no JVM.
pub fn check_handles() -> Result<()> {
    match rustix::process::pidfd_open(rustix::process::getpid(), PidfdFlags::empty()) {
        Ok(_) => Ok(()),
        Err(Errno::NOSYS) => bail!("this kernel lacks pidfd_open (Linux 5.3): use Linux 5.10 or later"),
        Err(why) => bail!("pidfd_open is refused ({why}): in a container, allow it or run it privileged"),
    }
}

impl Process {
    pub fn open(pid: i32) -> Result<Self> {
        let missing =
            || anyhow!("there is no process {pid}: `hotspot-top list` shows the JVMs that are running");
        let proc = procfs::process::Process::new(pid).map_err(|_| missing())?;
        let handle =
            rustix::process::pidfd_open(Pid::from_raw(pid).ok_or_else(missing)?, PidfdFlags::empty())
                .with_context(missing)?;
        let inner_pid = inner_id(pid).unwrap_or(pid);
        Ok(Self { pid, inner_pid, proc, handle })
    }

    pub fn path(&self, entry: &str) -> PathBuf {
        format!("/proc/{}/{entry}", self.pid).into()
    }

    /// Becomes readable when the process exits.
    pub fn handle(&self) -> std::os::fd::BorrowedFd<'_> {
        std::os::fd::AsFd::as_fd(&self.handle)
    }

    pub fn wait_for_exit(&self, patience: Duration) -> bool {
        let timeout = PollTimeout::try_from(patience).unwrap_or(PollTimeout::MAX);
        poll(&mut [PollFd::new(self.handle(), PollFlags::POLLIN)], timeout).is_ok_and(|ready| ready > 0)
    }

    pub fn has_exited(&self) -> bool {
        self.wait_for_exit(Duration::ZERO)
    }

    /// Goes through the handle, so it cannot reach a later process with the same PID.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(rustix::process::pidfd_send_signal(&self.handle, signal)?)
    }

    pub fn maps(&self) -> Result<Vec<MemoryMap>> {
        let pid = self.pid;
        // CAP_PERFMON alone opens the map, but not the files or the memory that it describes.
        let text =
            fs::read_link(self.path("root")).and_then(|_| fs::read(self.path("maps"))).map_err(|error| {
                match ProcError::from(error) {
                    ProcError::PermissionDenied(_) => {
                        anyhow!("not allowed to read process {pid} (CAP_SYS_PTRACE): {PRIVILEGE_FIX}")
                    }
                    _ => anyhow!("process {pid} has exited"),
                }
            })?;
        // Lossy, because the name of any mapped file may be anything.
        Ok(procfs::process::MemoryMaps::from_read(String::from_utf8_lossy(&text).as_bytes())?.0)
    }

    pub fn uptime(&self) -> Option<Duration> {
        let started = self.proc.stat().ok()?.starttime as f64 / procfs::ticks_per_second() as f64;
        Duration::try_from_secs_f64((procfs::Uptime::current().ok()?.uptime - started).max(0.0)).ok()
    }
}
