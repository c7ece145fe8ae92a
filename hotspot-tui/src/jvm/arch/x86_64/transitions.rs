//! The moments between two Java frames: the interpreter's entries and exits, and the adapters.

use std::ops::Range;

use iced_x86::{Instruction, Mnemonic, OpKind, Register};

use super::word_of;
use crate::jvm::{
    arch::{Position, Registers, StackSlot, Transition, ValuePlace, flow::Decoded, sender_sp},
    memory::Memory,
};

/// At a method's entry. At its exit, the interpreter may keep the return address here.
const SENDER_SP: Register = Register::R13;

/// The state at `pc` of the method entry that starts at `entry`. `None` once the frame is usable.
pub fn interpreter_entry(memory: &impl Memory, entry: u64, pc: u64) -> Option<Transition> {
    let on_top = ValuePlace::StackSlot(StackSlot::Sp(0));
    let mut state = Transition {
        entering: true,
        return_pc: on_top,
        sender_sp: ValuePlace::Register(word_of(SENDER_SP)?),
        saved_fp: None,
    };
    let code = memory.array(entry, (pc - entry) as usize, 1 << 16)?;
    for at in Instruction::decode(&code, entry) {
        let has_frame = state.saved_fp == Some(StackSlot::Fp(0));
        match (at.mnemonic(), at.op0_register()) {
            (Mnemonic::Pop, Register::RAX) if !has_frame => {
                state.return_pc = ValuePlace::Register(word_of(Register::RAX)?)
            }
            (Mnemonic::Push, Register::RAX) if !has_frame => state.return_pc = on_top,
            (Mnemonic::Push, Register::RBP) if !has_frame => {
                state.return_pc = ValuePlace::StackSlot(StackSlot::Sp(8))
            }
            (Mnemonic::Mov, Register::RBP) => {
                state.return_pc = ValuePlace::StackSlot(StackSlot::Fp(8));
                state.saved_fp = Some(StackSlot::Fp(0));
            }
            (Mnemonic::Push, SENDER_SP) if has_frame => {
                state.sender_sp = ValuePlace::StackSlot(StackSlot::Fp(-8))
            }
            (Mnemonic::Push, Register::RBX) if has_frame => return None,
            _ => {}
        }
    }
    Some(state)
}

/// The interpreter leaves a method with `leave; pop R; mov rsp, S; jmp R`. This is the state if
/// `pc` is past the `leave`.
pub fn interpreter_exit(memory: &impl Memory, pc: u64) -> Option<Transition> {
    let code = memory.prefix(pc, 16)?;
    let mut code = Instruction::decode(&code, pc).peekable();
    let popped = code.next_if(|at| at.mnemonic() == Mnemonic::Pop).map(|at| at.op0_register());
    let restored = code
        .next_if(|at| at.mnemonic() == Mnemonic::Mov && at.op0_register() == Register::RSP)
        .map(|at| at.op1_register());
    let target = code
        .next()
        .filter(|at| at.mnemonic() == Mnemonic::Jmp && at.op0_kind() == OpKind::Register)?
        .op0_register();
    if restored.is_none() && target != SENDER_SP {
        return None;
    }
    let return_pc = if popped == Some(target) {
        ValuePlace::StackSlot(StackSlot::Sp(0))
    } else {
        ValuePlace::Register(word_of(target)?)
    };
    Some(Transition {
        entering: false,
        return_pc,
        sender_sp: ValuePlace::Register(word_of(restored.unwrap_or(Register::RSP))?),
        saved_fp: None,
    })
}

/// The caller of an adapter that was interrupted with `on_top` of its stack.
///
/// An adapter moves the return address about, through `rax`. An interpreted caller is found by its frame
/// pointer all the same; a compiled one only before the adapter has begun.
pub fn adapter_sender(
    _: &impl Memory,
    registers: &Registers,
    on_top: u64,
    stack_base: u64,
    interpreter: &Range<u64>,
    mut is_call_of_java: impl FnMut(u64) -> bool,
) -> Option<Position> {
    let at = registers.position();
    let in_register = registers.word(word_of(Register::RAX)?)?;
    if is_call_of_java(on_top) && !interpreter.contains(&on_top) && on_top != in_register {
        return Some(Position::caller(on_top, sender_sp(at.sp), at.fp));
    }
    let sp = registers.word(word_of(SENDER_SP)?)?;
    let pc = [in_register, on_top].into_iter().find(|&pc| is_call_of_java(pc))?;
    (at.sp..stack_base).contains(&sp).then_some(Position::caller(pc, sp, at.fp))
}
