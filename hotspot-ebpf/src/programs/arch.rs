//! All that differs by CPU. The front end has its own `arch`.

use core::ffi::c_void;

use hotspot_common::platform::{IS_AARCH64, PC_WORD, SP_WORD};

use super::memory::read_kernel;

// Words of `struct pt_regs`.
/// x28, or r15.
const THREAD_WORD: usize = if IS_AARCH64 { 28 } else { 0 };
/// `orig_x0` and x1, or rdi and rsi.
const ARGUMENT_WORDS: [usize; 2] = if IS_AARCH64 { [34, 1] } else { [14, 13] };
/// `syscallno`, or `orig_ax`. Only the low half counts.
const CALL_NUMBER_WORD: usize = if IS_AARCH64 { 35 } else { 15 };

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

/// `None` if the thread entered the kernel by a fault or an interrupt.
#[inline(always)]
pub fn call_number(registers: u64) -> Option<usize> {
    usize::try_from(register(registers, CALL_NUMBER_WORD) as i32).ok()
}

#[inline(always)]
pub fn call_argument(registers: u64, is_second: bool) -> u64 {
    let [first, second] = ARGUMENT_WORDS;
    register(registers, if is_second { second } else { first })
}

/// Java code keeps its `JavaThread*` in a register.
#[inline(always)]
pub fn java_thread(registers: u64) -> u64 {
    register(registers, THREAD_WORD)
}

/// Where the copy of a stack begins. An anchor's pc may lie just below its sp. On aarch64 so may an interpreted
/// frame's method, since leaving takes two instructions.
#[inline(always)]
pub fn stack_start(sp: u64) -> u64 {
    sp.wrapping_sub(if IS_AARCH64 { 24 } else { 8 })
}

/// # Safety
/// `context` must be that of a perf event's program.
#[inline(always)]
pub unsafe fn interrupted_the_kernel(context: *mut c_void) -> bool {
    // SAFETY: such a context starts with the interrupted registers.
    unsafe { *context.cast::<i64>().add(PC_WORD) < 0 }
}
