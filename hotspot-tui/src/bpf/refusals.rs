//! What the kernel refuses, or what would hurt it, each in one sentence with its cause and its fix.

use std::io;

use anyhow::{Error, Result, anyhow, bail};

use super::{
    kernel::{self, Version},
    privileges::{self, SETCAP},
};

pub const NO_UPROBES: &str =
    "this kernel has no uprobes: use one built with CONFIG_UPROBE_EVENTS, and mount /sys";
/// It brought attach cookies and `bpf_task_pt_regs`.
const OLDEST: Version = Version::new(5, 15, 0);

pub fn of_program(name: &str, error: &io::Error) -> Error {
    match Version::running() {
        _ if kernel::is_locked_down() => anyhow!(
            "kernel lockdown is set to confidentiality, which forbids these eBPF programs: boot with lockdown=integrity"
        ),
        Some(version) if version < OLDEST => {
            anyhow!("Linux {version} is too old for the eBPF program {name}: use 6.1 or later")
        }
        _ => anyhow!(
            "the kernel refused the eBPF program {name} ({error}): --log FILE records the verifier's reason"
        ),
    }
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
