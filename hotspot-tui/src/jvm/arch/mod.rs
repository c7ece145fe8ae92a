//! All that differs by CPU. The rest of the program uses only what is listed here, so another CPU is another
//! folder that has these names. The eBPF crate has its own `arch`.

mod rules;
mod x86_64;

pub use self::{
    rules::{Position, StackSlot, Transition, UnwindRule, ValuePlace},
    x86_64::{
        ELF_ARCHITECTURE, JDK_8_FOLDER, NAME,
        calls::system_calls,
        frames::{
            InterpretedFrame, adapter_sender, anchor_pc_slot, call_wrapper_slot, saved_fp_slot, sender_sp,
            whole_frame,
        },
        jumps::{LOOKAHEAD_BYTES, landing},
        operand::{argument, narrow_argument, parse_operand, pointee},
        registers::{DWARF_FP, DWARF_RETURN_ADDRESS, DWARF_SP, Registers},
        sites::{around_calls, atomic_counters, entry_site, exit_sites, referenced_variables},
        unwind::{
            EPILOGUE, WHOLE_FUNCTION, follow_prologue, follow_to_return, interpreter_entry, interpreter_exit,
        },
    },
};
