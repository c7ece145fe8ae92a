//! What the kernel refuses, or what would hurt it, each in one sentence with its cause and its fix.

use std::io;

use anyhow::{Error, Result, anyhow, bail};
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

use super::{
    abilities,
    kernel::{self, Version},
    privileges::{self, SETCAP},
};
use crate::units;

pub const NO_UPROBES: &str =
    "this kernel has no uprobes: use one built with CONFIG_UPROBE_EVENTS, and mount /sys";
/// An older one's verifier has not been tried.
const OLDEST: Version = Version::new(5, 10, 0);
const LOCKS_NO_MEMORY: Version = Version::new(5, 11, 0);

/// For a process that seems to have the capabilities. Those of a user namespace do not count.
fn of_permission(error: &io::Error) -> Option<Error> {
    let (limit, _) = getrlimit(Resource::RLIMIT_MEMLOCK).ok()?;
    let is_limited =
        limit != RLIM_INFINITY && Version::running().is_some_and(|version| version < LOCKS_NO_MEMORY);
    (error.raw_os_error() == Some(libc::EPERM)).then(|| match is_limited {
        true => anyhow!(
            "this kernel counts eBPF as locked memory, and the limit of {} is too low: use sudo, grant CAP_SYS_RESOURCE, or raise `ulimit -l`",
            units::bytes(limit)
        ),
        false => anyhow!(privileges::FORBIDDEN),
    })
}

pub fn of_maps(error: Error) -> Error {
    match &abilities::lacking()[..] {
        [] => error.chain().find_map(|cause| of_permission(cause.downcast_ref()?)).unwrap_or_else(|| {
            error.context("the kernel refused the eBPF maps: `hotspot-top doctor` shows what it lacks")
        }),
        lacking => anyhow!("this kernel lacks {}: use Linux 5.10 or later", lacking.join(", ")),
    }
}

pub fn of_program(name: &str, error: &io::Error) -> Error {
    of_permission(error).unwrap_or_else(|| match Version::running() {
        _ if kernel::is_locked_down() => anyhow!(
            "kernel lockdown is set to confidentiality, which forbids these eBPF programs: boot with lockdown=integrity"
        ),
        Some(version) if version < OLDEST => {
            anyhow!("the verifier of Linux {version} is too old for the eBPF program {name}: use 5.10 or later")
        }
        _ => anyhow!(
            "the kernel refused the eBPF program {name} ({error}): --log FILE records the verifier's reason"
        ),
    })
}

pub fn of_probe(error: io::Error) -> Error {
    anyhow!("the kernel refused a probe ({error}): see `hotspot-top doctor`")
}

pub fn of_perf_event(what: &str, error: &io::Error) -> Error {
    let fix = format!("use sudo, or: sudo {SETCAP} PATH");
    let lacks_admin = error.kind() == io::ErrorKind::PermissionDenied && !privileges::has_sys_admin();
    match kernel::perf_event_paranoid() {
        // Upstream's levels end at 2. Debian's and Ubuntu's kernels add one that CAP_PERFMON does not lift.
        Some(level @ 3..) if lacks_admin => {
            anyhow!("kernel.perf_event_paranoid is {level}, at which {what} needs CAP_SYS_ADMIN: {fix}")
        }
        _ if lacks_admin => anyhow!("this kernel allows {what} only with CAP_SYS_ADMIN: {fix}"),
        _ => anyhow!(
            "the kernel refused {what} ({error}): in a container, allow perf_event_open or run it privileged"
        ),
    }
}

/// A sample is taken in an interrupt, and a switch holds a lock that interrupts take. Uprobes are safe everywhere.
pub fn check_reading_with_interrupts_off(consequence: &str) -> Result<()> {
    match Version::running() {
        Some(version) if version.can_deadlock_in_interrupts() => bail!(
            "on Linux {version}, reading a stack in an interrupt can deadlock the machine, so {consequence}: upgrade to 6.1.36, 6.3.10, or 6.4 and later"
        ),
        _ => Ok(()),
    }
}
