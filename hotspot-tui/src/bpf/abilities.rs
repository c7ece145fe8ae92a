//! What this kernel offers. Distributions backport, so each thing is tried, and the version is not asked.

use std::{os::fd::AsFd, sync::LazyLock};

use anyhow::{Context, Result};
use aya_obj::generated::{BPF_ALU64, BPF_CALL, BPF_JMP, BPF_X, bpf_func_id, bpf_insn};
use hotspot_common::platform::Constant;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, setrlimit};

use super::{
    kernel_types::{KernelStacks, read_kernel_stacks},
    sys::{self, AttachPoint, Code, ProgramType},
};
use crate::jvm::pages::page_bytes;

// Set by the tests, to try on a new kernel the paths that older ones take.
const NO_MULTI_LINKS: &str = "HOTSPOT_TOP_NO_UPROBE_MULTI";
const NO_COOKIES: &str = "HOTSPOT_TOP_NO_ATTACH_COOKIES";

const MOVE: u32 = BPF_ALU64 | 0xb0;
const CALL: u32 = BPF_JMP | BPF_CALL;
const EXIT: u32 = BPF_JMP | 0x90;

/// Nothing works without these. Each has its name for a message, and the release that brought it.
const NEEDED: [(bpf_func_id, &str); 3] = [
    (bpf_func_id::BPF_FUNC_ringbuf_reserve, "eBPF ring buffers (Linux 5.8)"),
    (bpf_func_id::BPF_FUNC_get_ns_current_pid_tgid, "bpf_get_ns_current_pid_tgid (5.7)"),
    (bpf_func_id::BPF_FUNC_probe_read_user, "bpf_probe_read_user (5.5)"),
];

pub static HAS_MULTI_LINKS: LazyLock<bool> =
    LazyLock::new(|| std::env::var_os(NO_MULTI_LINKS).is_none() && *HAS_COOKIES && try_multi_links());
pub static HAS_COOKIES: LazyLock<bool> =
    LazyLock::new(|| std::env::var_os(NO_COOKIES).is_none() && try_cookies());
/// All zeros where a helper finds the registers.
static STACKS: LazyLock<Option<KernelStacks>> =
    LazyLock::new(|| try_registers_helper().then(KernelStacks::default).or_else(read_kernel_stacks));

/// It writes to register `target`, and reads register 0 if any.
fn instruction(code: u32, target: u8, imm: i32) -> bpf_insn {
    let registers = bpf_insn::new_bitfield_1(target, 0);
    bpf_insn { code: code as u8, _bitfield_align_1: [], _bitfield_1: registers, off: 0, imm }
}

fn call(helper: bpf_func_id) -> bpf_insn {
    instruction(CALL, 0, helper as i32)
}

/// Loads a program that does this, and returns 0.
fn trial(kind: ProgramType, body: &[bpf_insn], log: &mut [u8]) -> Option<std::os::fd::OwnedFd> {
    let instructions = &[body, &[instruction(MOVE, 0, 0), instruction(EXIT, 0, 0)]].concat();
    sys::load(&Code { name: "trial", kind, license: c"GPL", instructions }, log).ok()
}

/// Before Linux 6.10 a multi link's PID filter missed threads. The fix also began to refuse a
/// negative PID as invalid, where kernels without it look at the path first.
fn try_multi_links() -> bool {
    trial(ProgramType::MultiUprobe, &[], &mut []).is_some_and(|program| {
        let refusal = |pid| {
            sys::multi_link(program.as_fd(), c"/", pid, &[AttachPoint::default()]).err()?.raw_os_error()
        };
        refusal(0) == Some(libc::EBADF) && refusal(-1) == Some(libc::EINVAL)
    })
}

/// A cookie is given with a link to a perf event. A kernel that has such links says that the program is no event.
fn try_cookies() -> bool {
    trial(ProgramType::Probe, &[call(bpf_func_id::BPF_FUNC_get_attach_cookie)], &mut []).is_some_and(
        |program| {
            let link = sys::cookie_link(program.as_fd(), program.as_fd(), 0);
            link.is_err_and(|error| error.raw_os_error() == Some(libc::EBADF))
        },
    )
}

fn try_registers_helper() -> bool {
    let body = [
        call(bpf_func_id::BPF_FUNC_get_current_task_btf),
        instruction(MOVE | BPF_X, 1, 0),
        call(bpf_func_id::BPF_FUNC_task_pt_regs),
    ];
    trial(ProgramType::PerfEvent, &body, &mut []).is_some()
}

/// The verifier calls a helper invalid if it has never heard of it. Others it refuses for their missing arguments.
fn is_unheard_of(helper: i32) -> bool {
    let mut log = [0; 4096];
    trial(ProgramType::PerfEvent, &[instruction(CALL, 0, helper)], &mut log);
    String::from_utf8_lossy(&log).contains("invalid func")
}

pub fn lacking() -> Vec<&'static str> {
    NEEDED.into_iter().filter(|&(helper, _)| is_unheard_of(helper as i32)).map(|(_, name)| name).collect()
}

/// Before Linux 5.11, maps and programs count as locked memory, of which a process may have as little as 64 KiB.
pub fn raise_locked_memory_limit() {
    let raise = |limit| setrlimit(Resource::RLIMIT_MEMLOCK, limit, limit);
    let _ = raise(RLIM_INFINITY).or_else(|_| raise(getrlimit(Resource::RLIMIT_MEMLOCK)?.1));
}

/// Puts each `Constant`'s value in place of the calls that ask for it.
pub fn with_constants(
    instructions: &[bpf_insn],
    program_copy: u32,
    has_virtual_threads: bool,
) -> Result<Vec<bpf_insn>> {
    let stacks = || STACKS.context("the kernel has no BTF: use one built with CONFIG_DEBUG_INFO_BTF");
    let fill = |&at: &bpf_insn| {
        let asked = Constant::ALL.iter().find(|&&known| u32::from(at.code) == CALL && at.imm == known as i32);
        let value = match asked {
            None => return Ok(at),
            Some(Constant::ProgramCopy) => program_copy,
            Some(Constant::RegistersInStack) => stacks()?.registers,
            Some(Constant::TaskStack) => stacks()?.task_stack,
            Some(Constant::PageBits) => page_bytes().ilog2(),
            Some(Constant::HasVirtualThreads) => has_virtual_threads.into(),
        };
        Ok(instruction(MOVE, 0, value as i32))
    };
    instructions.iter().map(fill).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[ignore = "needs root: run `cargo xtask test`"]
    fn a_helper_from_after_this_kernel_is_told_from_those_that_it_has() {
        assert!(is_unheard_of(5000));
        assert_eq!(lacking(), [""; 0]);
    }
}
