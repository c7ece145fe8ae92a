//! Finds a frame's return address where HotSpot's tables cannot: in epilogues, stubs and native code. It follows
//! the instructions to a return, and tracks what they do to the stack.

use rustc_hash::FxHashSet;

use super::{cpu, rules::UnwindRule};
use crate::jvm::memory::Memory;

/// Where the CPU goes after an instruction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flow {
    Next,
    /// With the callee, if the instruction names it.
    Call(Option<u64>),
    /// There, or on to the next.
    Branch(u64),
    Jump(u64),
    IndirectJump,
    Return,
    Trap,
}

pub trait Decoded: Sized {
    fn decode(code: &[u8], address: u64) -> impl Iterator<Item = Self>;
    fn address(&self) -> u64;
    fn end(&self) -> u64;
    fn flow(&self) -> Flow;

    fn begins_a_function(&self) -> bool {
        false
    }

    /// Whether the kernel can put a probe on it.
    fn takes_probe(&self) -> bool {
        true
    }

    /// Whether a trap among the next few instructions would make them start again, for ever.
    fn begins_atomic_sequence(&self) -> bool {
        false
    }
}

/// What one path has done to the registers, in terms of their values at its start.
pub trait Tracker: Copy {
    type Instruction: Decoded;
    const START: Self;

    fn step(&mut self, at: &Self::Instruction);
    /// For a return or a tail call.
    fn leave(&self, at: &Self::Instruction) -> Option<UnwindRule>;
}

/// An epilogue that is under way has its return within this many instructions.
pub const EPILOGUE: usize = if hotspot_common::platform::IS_AARCH64 { 8 } else { 6 };
pub const WHOLE_FUNCTION: usize = 4000;

pub fn follow_to_return(memory: &impl Memory, pc: u64, budget: usize) -> Option<UnwindRule> {
    follow::<cpu::Machine>(memory, pc, budget)
}

/// Every path leaves the stack alike, so any one will do.
pub fn follow<T: Tracker>(memory: &impl Memory, pc: u64, mut budget: usize) -> Option<UnwindRule> {
    let mut seen = FxHashSet::default();
    let mut paths = vec![(pc, T::START)];
    let mut tail_call = None;
    let is_thorough = budget > EPILOGUE;
    'paths: while let Some((start, mut machine)) = paths.pop() {
        let Some(code) = memory.prefix(start, if is_thorough { 512 } else { 64 }) else { continue };
        let mut next = start;
        for at in T::Instruction::decode(&code, start) {
            if budget == 0 {
                break 'paths;
            }
            budget -= 1;
            if is_thorough && !seen.insert(at.address()) {
                continue 'paths;
            }
            match at.flow() {
                Flow::Return => match machine.leave(&at) {
                    Some(rule) => return Some(rule),
                    None => continue 'paths,
                },
                Flow::Jump(target) => {
                    paths.push((target, machine));
                    continue 'paths;
                }
                Flow::Branch(target) if is_thorough => paths.push((target, machine)),
                Flow::IndirectJump => {
                    tail_call = tail_call.or(machine.leave(&at).filter(|_| is_thorough));
                    continue 'paths;
                }
                Flow::Trap => continue 'paths,
                // Running into another function's start means that the last call does not return.
                _ if at.begins_a_function() && at.address() != start => continue 'paths,
                _ => machine.step(&at),
            }
            next = at.end();
        }
        if next != start {
            paths.push((next, machine));
        }
    }
    tail_call
}
