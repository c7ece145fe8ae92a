//! All that differs by CPU. The rest of the program uses only what is listed here. Each CPU has a folder with the
//! same names in it, and the files beside them hold what they share. The eBPF crate has its own `arch`.

#[cfg(any(target_arch = "aarch64", test))]
#[cfg_attr(not(target_arch = "aarch64"), allow(dead_code, reason = "its unit tests run on either CPU"))]
mod aarch64;
mod calls;
mod flow;
mod frames;
mod jumps;
mod operand;
mod registers;
mod rules;
mod sites;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
use self::aarch64 as cpu;
#[cfg(target_arch = "x86_64")]
use self::x86_64 as cpu;
pub use self::{
    calls::system_calls,
    cpu::{
        DWARF_FP, DWARF_RETURN_ADDRESS, DWARF_SP, DWARF_VENDOR, ELF_ARCHITECTURE, JDK_8_FOLDER, NAME,
        operand::parse_operand,
        sites::{atomic_counters, entry_site, referenced_variables},
        transitions::{adapter_sender, interpreter_entry, interpreter_exit},
        unwind::{follow_prologue, pushed_for_call},
    },
    flow::{EPILOGUE, WHOLE_FUNCTION, follow_to_return},
    frames::{InterpretedFrame, anchor_pc_slot, call_wrapper_slot, saved_fp_slot, sender_sp, whole_frame},
    jumps::{LOOKAHEAD_BYTES, landing},
    operand::{argument, narrow_argument, pointee, split_operands},
    registers::Registers,
    rules::{Position, StackSlot, Transition, UnwindRule, ValuePlace},
    sites::{around_calls, exit_sites},
};
