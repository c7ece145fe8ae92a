//! Whether we may read another process's memory, which Yama can forbid even between one user's processes.

use std::io::IoSliceMut;

use anyhow::{Result, bail};
use nix::{
    errno::Errno,
    sys::uio::{RemoteIoVec, process_vm_readv},
    unistd::Pid,
};

use super::process::{PRIVILEGE_FIX, has_capability};

const CAP_SYS_PTRACE: u32 = 19;

/// Why Yama keeps us from a process that is not our own child, if it does.
pub fn yama_obstacle() -> Option<String> {
    let scope: u32 =
        std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").ok()?.trim().parse().ok()?;
    match scope {
        3.. => Some(format!(
            "Yama's kernel.yama.ptrace_scope is {scope}, which lets not even root read a JVM's memory: set it to 2 or less in /etc/sysctl.d, and reboot"
        )),
        1.. if !has_capability(CAP_SYS_PTRACE) => Some(format!(
            "Yama's kernel.yama.ptrace_scope is {scope}, so reading even your own JVM's memory needs CAP_SYS_PTRACE: {PRIVILEGE_FIX}"
        )),
        _ => None,
    }
}

pub fn check_reading(pid: i32) -> Result<()> {
    // The permission is checked before the address.
    let nowhere = RemoteIoVec { base: 0, len: 1 };
    if process_vm_readv(Pid::from_raw(pid), &mut [IoSliceMut::new(&mut [0])], &[nowhere]) == Err(Errno::EPERM)
    {
        let otherwise =
            || format!("not allowed to read the memory of process {pid} (CAP_SYS_PTRACE): {PRIVILEGE_FIX}");
        bail!(yama_obstacle().unwrap_or_else(otherwise));
    }
    Ok(())
}
