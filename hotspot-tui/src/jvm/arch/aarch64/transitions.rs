//! The moments between two Java frames: the interpreter's entries and exits, and the adapters.

use std::ops::Range;

use super::{
    FP, LINK, SP,
    decoder::{Amount, Effect, Instruction},
};
use crate::jvm::{
    arch::{
        Position, Registers, StackSlot, Transition, ValuePlace,
        flow::{Decoded, Flow},
    },
    memory::Memory,
};

/// A method's frame is usable this soon after its entry.
const ENTRY_BYTES: usize = 512;
const EXIT_BYTES: usize = 32;
/// Of an adapter for as many arguments as a method can have.
const ADAPTER_BYTES: u64 = 2048;

/// The state at `pc` of the method entry that starts at `entry`. `None` once the frame is usable.
///
/// The entry points x29 at the new frame with `add x29, sp, #N`, and then stores the sender's stack pointer with
/// `stp xzr, R`. R is x13 in older JDKs, and x19 in newer ones.
pub fn interpreter_entry(memory: &impl Memory, entry: u64, pc: u64) -> Option<Transition> {
    let code = memory.prefix(entry, ENTRY_BYTES)?;
    let links = |at: &Instruction| {
        matches!(at.effect(), Effect::Add { to: FP, from: SP, amount: Amount::Bytes(1..) })
    };
    // That of an intrinsic has no frame, and returns.
    let mut code = Instruction::decode(&code, entry).take_while(|at| at.flow() != Flow::Return);
    let linked_at = code.find(links).map(|at| at.address());
    let stored = code.find_map(|at| match at.effect() {
        Effect::Store([None, Some(register)]) => Some((at.address(), register)),
        _ => None,
    });
    let (stored_at, sender_sp) = stored.unwrap_or((u64::MAX, SP));
    let has_frame = linked_at.is_some_and(|linked_at| pc > linked_at);
    (pc <= stored_at).then_some(Transition {
        entering: stored.is_some(),
        return_pc: if has_frame {
            ValuePlace::StackSlot(StackSlot::Fp(8))
        } else {
            ValuePlace::Register(LINK)
        },
        sender_sp: ValuePlace::Register(sender_sp),
        saved_fp: has_frame.then_some(StackSlot::Fp(0)),
    })
}

/// The interpreter leaves a method with `ldp x29, x30`, some moves that end in `sp`, and `ret`. This is the
/// state if `pc` is past the `ldp`.
pub fn interpreter_exit(memory: &impl Memory, pc: u64) -> Option<Transition> {
    let code = memory.prefix(pc, EXIT_BYTES)?;
    let code: Vec<_> = Instruction::decode(&code, pc).collect();
    let end =
        code.iter().position(|at| at.flow() != Flow::Next).filter(|&end| code[end].flow() == Flow::Return)?;
    let source = |wanted, at: &Instruction| match at.effect() {
        Effect::Add { to, from, amount: Amount::Bytes(0) } | Effect::RoundDown { to, from }
            if to == wanted =>
        {
            Some(from)
        }
        Effect::Load(_) => None,
        _ => Some(wanted),
    };
    Some(Transition {
        entering: false,
        return_pc: ValuePlace::Register(code[end].returns_by()),
        sender_sp: ValuePlace::Register(code[..end].iter().rev().try_fold(SP, source)?),
        saved_fp: None,
    })
}

/// How far an adapter has lowered the stack pointer. Only that from compiled code matters, which does it with
/// `mov R, sp; sub sp, sp, #N`. An interpreted caller is found by its frame pointer.
pub fn room_for_arguments(memory: &impl Memory, pc: u64) -> Option<u64> {
    let start = pc.checked_sub(ADAPTER_BYTES)?;
    let code = memory.array(start, ADAPTER_BYTES as usize, ADAPTER_BYTES as usize)?;
    let code: Vec<_> = Instruction::decode(&code, start).collect();
    let mut straight = code.array_windows().rev().take_while(|[_, at]| at.flow() == Flow::Next);
    straight.find_map(|[before, at]| match (before.effect(), at.effect()) {
        (
            Effect::Add { from: SP, amount: Amount::Bytes(0), .. },
            Effect::Add { to: SP, from: SP, amount: Amount::Bytes(bytes) },
        ) => Some(bytes.unsigned_abs()),
        _ => None,
    })
}

/// The caller of an adapter that was interrupted. The return address stays in the link register.
pub fn adapter_sender(
    memory: &impl Memory,
    registers: &Registers,
    _on_top: u64,
    _stack_base: u64,
    _interpreter: &Range<u64>,
    mut is_call_of_java: impl FnMut(u64) -> bool,
) -> Option<Position> {
    let at = registers.position();
    let sp = at.sp.wrapping_add(room_for_arguments(memory, at.pc).unwrap_or(0));
    Some(Position::caller(at.link, sp, at.fp)).filter(|caller| is_call_of_java(caller.pc))
}
