//! All that differs by CPU, for x86-64. The front end has its own `arch`.

use core::ffi::c_void;

use aya_ebpf::helpers::generated::{bpf_get_current_task_btf, bpf_task_pt_regs};

use super::memory::read_kernel;

// Words of `struct pt_regs`.
const THREAD_WORD: usize = 0;
const FIRST_ARGUMENT_WORD: usize = 14;
const CALL_NUMBER_WORD: usize = 15;
const PC_WORD: usize = 16;
const SP_WORD: usize = 19;

/// `registers` is the kernel address of a `struct pt_regs`.
#[inline(always)]
fn register(registers: u64, word: usize) -> u64 {
    let mut value = 0;
    read_kernel(&mut value, registers + 8 * word as u64);
    value
}

#[inline(always)]
pub fn pc(registers: u64) -> u64 {
    register(registers, PC_WORD)
}

#[inline(always)]
pub fn sp(registers: u64) -> u64 {
    register(registers, SP_WORD)
}

/// Those that the current thread had when it entered the kernel.
#[inline(always)]
pub fn user_registers() -> u64 {
    // SAFETY: the task is the current one.
    core::hint::black_box(unsafe { bpf_task_pt_regs(bpf_get_current_task_btf()) } as u64)
}

/// `None` if the thread entered the kernel by a fault or an interrupt.
#[inline(always)]
pub fn call_number(registers: u64) -> Option<usize> {
    usize::try_from(register(registers, CALL_NUMBER_WORD) as i64).ok()
}

/// The first or the second.
#[inline(always)]
pub fn call_argument(registers: u64, index: usize) -> u64 {
    register(registers, FIRST_ARGUMENT_WORD - index)
}

/// Java code keeps its `JavaThread*` in r15.
#[inline(always)]
pub fn java_thread(registers: u64) -> u64 {
    register(registers, THREAD_WORD)
}

/// Where the copy of a stack begins: one word early, since an anchor's pc may lie just below its sp.
#[inline(always)]
pub fn stack_start(sp: u64) -> u64 {
    sp.wrapping_sub(8)
}

/// # Safety
/// `context` must be that of a perf event's program.
#[inline(always)]
pub unsafe fn interrupted_the_kernel(context: *mut c_void) -> bool {
    // SAFETY: such a context starts with the interrupted registers.
    unsafe { *context.cast::<i64>().add(PC_WORD) < 0 }
}
