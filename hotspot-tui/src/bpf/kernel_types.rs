//! What the programs must be told of this kernel's structs and tracepoints.

use anyhow::{Context, Result};
use hotspot_common::{
    config::{ExitLayout, Program},
    stall::KernelLayout,
};

use super::{btf::Btf, hooks::HookGroup, kernel::BTF_PATH, refusals::check_reading_with_interrupts_off};
use crate::jvm::pages::page_bytes;

#[derive(Default)]
pub struct KernelTypes {
    /// Where a `task_struct` has the CPU time that it has used.
    pub task_runtime: Option<u64>,
    pub layout: Option<KernelLayout>,
    pub exits: Option<ExitLayout>,
    has_return_tracepoint: bool,
}

/// Where a thread's user registers are, for kernels with no helper that says so.
#[derive(Clone, Copy, Default)]
pub struct KernelStacks {
    pub task_stack: u32,
    /// They are at its top.
    pub registers: u32,
}

/// The size of a stack is `THREAD_SIZE`, which BTF does not have. It does show the options that decide it.
pub fn read_kernel_stacks() -> Option<KernelStacks> {
    let bytes = std::fs::read(BTF_PATH).ok()?;
    let btf = Btf::parse(&bytes)?;
    let in_task = |member| btf.offset("task_struct", member);
    let least = if in_task("kasan_depth").is_some() { 32 << 10 } else { 16 << 10 };
    let size = if in_task("stack_vm_area").is_some() { least.max(page_bytes() as u32) } else { least };
    Some(KernelStacks { task_stack: in_task("stack")?, registers: size.checked_sub(btf.size("pt_regs")?)? })
}

fn exits(btf: &Btf) -> Option<ExitLayout> {
    Some(ExitLayout {
        task_signal: btf.offset("task_struct", "signal")?,
        signal_live_threads: btf.offset("signal_struct", "live")?,
        signal_exit_code: btf.offset("signal_struct", "group_exit_code")?,
        signal_oom_victim: btf.offset("signal_struct", "oom_mm")?,
    })
}

fn layout(btf: &Btf) -> Option<KernelLayout> {
    let at = |owner, member| btf.offset(owner, member);
    let path = at("file", "f_path")?;
    let mount_public_part = at("mount", "mnt")?;
    let unix_path = || Some(at("unix_address", "name")? + at("sockaddr_un", "sun_path")?);
    Some(KernelLayout {
        task_state: at("task_struct", "__state").or(at("task_struct", "state"))?,
        task_run_delay: at("task_struct", "sched_info")? + at("sched_info", "run_delay")?,
        task_files: at("task_struct", "files")?,
        files_table: at("files_struct", "fdt")?,
        table_files: at("fdtable", "fd")?,
        file_inode: at("file", "f_inode")?,
        file_socket: at("file", "private_data")?,
        file_mount: path + at("path", "mnt")?,
        file_entry: path + at("path", "dentry")?,
        inode_mode: at("inode", "i_mode")?,
        socket_sock: at("socket", "sk")?,
        // A `sock` begins with its `sock_common`.
        sock_family: at("sock_common", "skc_family")?,
        sock_state: at("sock_common", "skc_state")?,
        sock_peer: at("sock_common", "skc_daddr")?,
        sock_peer_port: at("sock_common", "skc_dport")?,
        sock_peer_v6: at("sock_common", "skc_v6_daddr").unwrap_or(0),
        unix_peer: at("unix_sock", "peer").unwrap_or(0),
        unix_address: at("unix_sock", "addr").unwrap_or(0),
        address_path: unix_path().unwrap_or(0),
        entry_parent: at("dentry", "d_parent")?,
        entry_name: at("dentry", "d_name")? + at("qstr", "name")?,
        mount_public_part,
        mount_root: mount_public_part + at("vfsmount", "mnt_root")?,
        mount_parent: at("mount", "mnt_parent")?,
        mount_point: at("mount", "mnt_mountpoint")?,
        padding: 0,
    })
}

impl KernelTypes {
    pub fn read() -> Self {
        let bytes = std::fs::read(BTF_PATH).unwrap_or_default();
        Btf::parse(&bytes).map_or_else(Self::default, |btf| {
            let runtime = btf.offset("task_struct", "se").zip(btf.offset("sched_entity", "sum_exec_runtime"));
            Self {
                task_runtime: runtime.map(|(entity, member)| u64::from(entity + member)),
                layout: layout(&btf),
                exits: exits(&btf),
                has_return_tracepoint: btf.has_tracepoint("sched_exit_tp"),
            }
        })
    }

    /// The hook on the scheduler's switches.
    pub fn switches(&self) -> Result<HookGroup> {
        self.layout.context("use a kernel built with CONFIG_DEBUG_INFO_BTF and CONFIG_SCHED_INFO")?;
        check_reading_with_interrupts_off("waits are not timed")?;
        let program = if self.has_return_tracepoint { Program::SwitchIn } else { Program::SwitchInProbe };
        Ok(HookGroup { program, hooks: Vec::new() })
    }
}
