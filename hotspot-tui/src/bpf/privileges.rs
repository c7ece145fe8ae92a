//! What we must be allowed, checked up front for a clear message.

use std::io;

use anyhow::{Result, bail};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::jvm::process;

pub struct Capability {
    pub name: &'static str,
    bit: u32,
    pub purpose: &'static str,
    /// The others are needed only at times, and are named then.
    pub is_essential: bool,
}

pub const CAPABILITIES: [Capability; 5] = [
    Capability { name: "CAP_BPF", bit: 39, purpose: "loading eBPF programs", is_essential: true },
    Capability { name: "CAP_PERFMON", bit: 38, purpose: "probes and CPU samples", is_essential: true },
    Capability { name: "CAP_SYS_PTRACE", bit: 19, purpose: "reading the JVM's memory", is_essential: false },
    Capability {
        name: "CAP_DAC_READ_SEARCH",
        bit: 2,
        purpose: "reading another user's libjvm.so",
        is_essential: false,
    },
    Capability {
        name: "CAP_SYS_NICE",
        bit: 23,
        purpose: "cutting a storm short on a busy machine",
        is_essential: false,
    },
];
const CAP_SYS_ADMIN: u32 = 21;
pub const SETCAP: &str =
    "setcap cap_bpf,cap_perfmon,cap_sys_admin,cap_sys_ptrace,cap_dac_read_search,cap_sys_nice+ep";
pub const FORBIDDEN: &str = "BPF is forbidden here: in a container, allow the bpf and perf_event_open calls, or run it privileged and with no user namespace";

pub fn has_sys_admin() -> bool {
    process::has_capability(CAP_SYS_ADMIN)
}

pub fn has(capability: &Capability) -> bool {
    // CAP_SYS_ADMIN covers the two that were split from it.
    process::has_capability(capability.bit) || capability.is_essential && has_sys_admin()
}

pub fn raise_file_limit() -> Result<()> {
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    Ok(setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?)
}

pub fn check() -> Result<()> {
    process::check_handles()?;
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
            bail!("this kernel has no BPF: use Linux 5.10 or later, built with CONFIG_BPF_SYSCALL")
        }
        Some(libc::EPERM) => bail!(FORBIDDEN),
        _ => Ok(()),
    }
}
