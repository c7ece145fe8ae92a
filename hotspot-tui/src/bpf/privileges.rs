//! What the kernel must offer and what we must be allowed, checked up front for a clear message.

use std::{io, path::Path};

use anyhow::{Result, bail};

pub struct Capability {
    pub name: &'static str,
    bit: u32,
    pub purpose: &'static str,
    /// The others are needed only for another user's JVM, and are named if reading it fails.
    pub is_essential: bool,
}

pub const CAPABILITIES: [Capability; 4] = [
    Capability { name: "CAP_BPF", bit: 39, purpose: "loading eBPF programs", is_essential: true },
    Capability { name: "CAP_PERFMON", bit: 38, purpose: "probes and CPU samples", is_essential: true },
    Capability { name: "CAP_SYS_PTRACE", bit: 19, purpose: "reading the JVM's memory", is_essential: false },
    Capability {
        name: "CAP_DAC_READ_SEARCH",
        bit: 2,
        purpose: "reading another user's libjvm.so",
        is_essential: false,
    },
];
const CAP_SYS_ADMIN: u32 = 21;
pub const SETCAP: &str = "setcap cap_bpf,cap_perfmon,cap_sys_ptrace,cap_dac_read_search+ep";

pub fn has(capability: &Capability) -> bool {
    let effective =
        procfs::process::Process::myself().and_then(|me| me.status()).map_or(0, |status| status.capeff);
    // CAP_SYS_ADMIN covers the two that were split from it.
    effective >> capability.bit & 1 != 0 || capability.is_essential && effective >> CAP_SYS_ADMIN & 1 != 0
}

pub fn check() -> Result<()> {
    let missing: Vec<_> = CAPABILITIES
        .iter()
        .filter(|needed| needed.is_essential && !has(needed))
        .map(|needed| needed.name)
        .collect();
    if !missing.is_empty() {
        bail!(
            "not privileged: {} missing. Run it with sudo, or grant the binary its capabilities: sudo {SETCAP} PATH",
            missing.join(" and ")
        );
    }
    // SAFETY: the kernel refuses a null pointer of no length without reading anything.
    unsafe { libc::syscall(libc::SYS_bpf, 0, 0, 0) };
    match io::Error::last_os_error().raw_os_error() {
        Some(libc::ENOSYS) => {
            bail!("this kernel has no BPF: use Linux 6.1 or later, built with CONFIG_BPF_SYSCALL")
        }
        Some(libc::EPERM) => bail!(
            "BPF is forbidden here: in a container, allow the bpf and perf_event_open calls, or run it privileged"
        ),
        _ => Ok(()),
    }
}

pub fn has_uprobes() -> bool {
    Path::new("/sys/bus/event_source/devices/uprobe").exists()
}

pub fn has_btf() -> bool {
    Path::new("/sys/kernel/btf/vmlinux").exists()
}
