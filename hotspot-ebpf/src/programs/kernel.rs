//! All that differs by kernel. Linux 5.15 brought both helpers that are done without here.

use core::ffi::c_void;

use aya_ebpf::helpers::generated::{
    bpf_get_attach_cookie, bpf_get_current_task, bpf_get_current_task_btf, bpf_task_pt_regs,
};
use hotspot_common::{
    platform::Constant,
    target::{MAX_TARGETS, address_key},
};

use super::{
    arch,
    hit::{current_target, host_pid},
    maps::COOKIES,
    memory::{kernel_word, opaque},
};

/// No target has this number.
const NO_COOKIE: u64 = u64::MAX;

#[inline(always)]
pub fn constant(which: Constant) -> u64 {
    // SAFETY: the front end replaces the call, and the verifier refuses a program in which it has not.
    let call: extern "C" fn() -> u64 = unsafe { core::mem::transmute(which as usize) };
    call()
}

/// Those that the current thread had when it entered the kernel.
#[inline(always)]
pub fn user_registers() -> u64 {
    // SAFETY: the task is the current one.
    core::hint::black_box(unsafe {
        match constant(Constant::RegistersInStack) {
            0 => bpf_task_pt_regs(bpf_get_current_task_btf()) as u64,
            depth => kernel_word(bpf_get_current_task(), constant(Constant::TaskStack) as u32) + depth,
        }
    })
}

#[inline(never)]
fn cookie_by_address(registers: u64, copy: u64) -> u64 {
    let target = current_target(host_pid());
    let key = [address_key(target, arch::pc(registers)), copy];
    // SAFETY: the value is copied at once, and RCU keeps it readable for the program's run.
    let found = unsafe { COOKIES.get(key) }.filter(|_| target != MAX_TARGETS);
    opaque(&found.copied().unwrap_or(NO_COOKIE))
}

/// Of the uprobe whose context this is.
#[inline(always)]
pub fn cookie(context: *mut c_void) -> u64 {
    match constant(Constant::ProgramCopy) {
        // SAFETY: the helper takes the program's own context.
        0 => unsafe { bpf_get_attach_cookie(context) },
        copy => cookie_by_address(core::hint::black_box(context as u64), copy),
    }
}
