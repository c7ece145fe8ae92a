//! A compiled frame that is only partly built, or has grown for a call.

use super::{
    SP,
    decoder::{Amount, Effect, Instruction},
    machine::{FIRST_FP, Machine, Value},
};
use crate::jvm::{
    arch::{
        flow::{Decoded, Flow, Tracker},
        rules::{StackSlot, UnwindRule},
    },
    memory::Memory,
};

/// For an instruction part of the way through the prologue that starts at `entry`.
pub fn follow_prologue(memory: &impl Memory, entry: u64, pc: u64) -> Option<UnwindRule> {
    let mut machine = Machine::START;
    let mut branched_to = Vec::new();
    let code = memory.array(entry, pc.saturating_sub(entry) as usize, 1024)?;
    for at in Instruction::decode(&code, entry) {
        match at.flow() {
            Flow::Branch(target) => branched_to.push(target),
            // The check that the class is initialised branches over a jump.
            Flow::Jump(_) | Flow::IndirectJump if branched_to.contains(&at.end()) => {}
            Flow::Jump(_) | Flow::IndirectJump | Flow::Return => return None,
            _ => machine.step(&at),
        }
    }
    let Value::Address(StackSlot::Sp(grown)) = machine.registers[SP] else { return None };
    let height = grown.wrapping_neg();
    // A tiny method may already have taken its frame down again.
    let saved = |value| {
        machine.slot_of(value).map(|slot| slot.plus(height)).filter(|slot| matches!(slot, StackSlot::Sp(0..)))
    };
    Some(UnwindRule {
        return_address: saved(Value::Link),
        sender_sp: StackSlot::Sp(height),
        saved_fp: saved(FIRST_FP),
    })
}

/// Around a call of the VM, older C2s push the return address. The next instruction that does anything takes it off.
pub fn pushed_for_call(memory: &impl Memory, pc: u64) -> u64 {
    const POP: Effect = Effect::Add { to: SP, from: SP, amount: Amount::Bytes(16) };
    let code = memory.prefix(pc, 20).unwrap_or_default();
    let straight = Instruction::decode(&code, pc).take_while(|at| at.flow() == Flow::Next);
    let next = straight.map(|at| at.effect()).find(|&effect| effect != Effect::Nothing);
    if next == Some(POP) { 16 } else { 0 }
}
