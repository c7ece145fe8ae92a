//! Where HotSpot keeps things in a frame.

use std::ops::Range;

use iced_x86::Register;

use super::registers::{BYTECODE_REGISTER, Registers};
use crate::jvm::arch::rules::{Position, StackSlot, UnwindRule};

/// The addresses of an interpreted frame's slots.
pub struct InterpretedFrame {
    pub return_pc: u64,
    pub sender_fp: u64,
    pub sender_sp: u64,
    pub method: u64,
    /// The bytecode pointer is in one of these, by whether the frame has a slot for the class.
    pub bytecode_pointers: [u64; 2],
    // The next two are as from JDK 9.
    pub locals: u64,
    /// Points to the newest of the frame's monitors, which lie below this slot. Each is a lock and an object.
    pub monitors: u64,
}

impl InterpretedFrame {
    pub fn at(fp: u64) -> Self {
        let slot = |offset| fp.wrapping_add_signed(offset);
        Self {
            return_pc: slot(8),
            sender_fp: slot(0),
            sender_sp: slot(-8),
            method: slot(-24),
            bytecode_pointers: [-64, -56].map(slot),
            locals: slot(-56),
            monitors: slot(-72),
        }
    }
}

/// Where a frame that ends at `sp` has saved its caller's frame pointer.
pub fn saved_fp_slot(sp: u64) -> u64 {
    sp.wrapping_sub(16)
}

/// Where the call stub's frame keeps its `JavaCallWrapper*`.
pub fn call_wrapper_slot(fp: u64) -> u64 {
    fp.wrapping_sub(48)
}

/// An anchor with no pc of its own has it here. Nothing lower is needed for a walk from the anchor.
pub fn anchor_pc_slot(sp: u64) -> u64 {
    sp.wrapping_sub(8)
}

pub fn sender_sp(return_address_slot: u64) -> u64 {
    return_address_slot.wrapping_add(8)
}

/// For a frame of this size that is fully built.
pub fn whole_frame(bytes: u64) -> UnwindRule {
    UnwindRule {
        return_address: StackSlot::Sp(bytes as i64 - 8),
        saved_fp: Some(StackSlot::Sp(bytes as i64 - 16)),
    }
}

/// The caller of an adapter that was interrupted with `on_top` of its stack.
///
/// An adapter moves the return address about, through `rax`. An interpreted caller is found by its frame
/// pointer all the same; a compiled one only before the adapter has begun.
pub fn adapter_sender(
    registers: &Registers,
    on_top: u64,
    stack_base: u64,
    interpreter: &Range<u64>,
    mut is_call_of_java: impl FnMut(u64) -> bool,
) -> Option<Position> {
    let at = registers.position();
    let in_register = registers.get(Register::RAX)?;
    if is_call_of_java(on_top) && !interpreter.contains(&on_top) && on_top != in_register {
        return Some(Position { pc: on_top, sp: sender_sp(at.sp), fp: at.fp });
    }
    let sp = registers.get(BYTECODE_REGISTER)?;
    let pc = [in_register, on_top].into_iter().find(|&pc| is_call_of_java(pc))?;
    (at.sp..stack_base).contains(&sp).then_some(Position { pc, sp, fp: at.fp })
}
