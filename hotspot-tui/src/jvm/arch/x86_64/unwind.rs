//! Finds a frame's return address where HotSpot's tables cannot: in prologues, epilogues, stubs and
//! native code. It follows the instructions and tracks what they do to `rsp` and `rbp`.

use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};
use rustc_hash::FxHashSet;

use super::{
    decoder::decode,
    registers::{BYTECODE_REGISTER, METHOD_REGISTER, word_of},
};
use crate::jvm::{
    arch::rules::{StackSlot, Transition, UnwindRule, ValuePlace},
    memory::Memory,
};

#[derive(Clone, Copy, PartialEq)]
enum FramePointer {
    Unchanged,
    At(StackSlot),
    LoadedFrom(StackSlot),
    Unknown,
}

#[derive(Clone, Copy)]
struct PushedFp {
    slot: Option<StackSlot>,
    value: FramePointer,
}

#[derive(Clone, Copy)]
struct Machine {
    sp: Option<StackSlot>,
    fp: FramePointer,
    /// Where this path saved `rbp`, and what it held. That slot is not in the sampled stack.
    pushed_fp: Option<PushedFp>,
}

impl Machine {
    const START: Self = Self { sp: Some(StackSlot::Sp(0)), fp: FramePointer::Unchanged, pushed_fp: None };

    fn value(&self, register: Register) -> Option<StackSlot> {
        match (register, self.fp) {
            (Register::RSP, _) => self.sp,
            (Register::RBP, FramePointer::Unchanged) => Some(StackSlot::Fp(0)),
            (Register::RBP, FramePointer::At(place)) => Some(place),
            _ => None,
        }
    }

    fn address(&self, at: &Instruction) -> Option<StackSlot> {
        let base = self.value(at.memory_base()).filter(|_| at.memory_index() == Register::None)?;
        Some(base.plus(at.memory_displacement64() as i64))
    }

    fn load_fp(&mut self, slot: Option<StackSlot>) {
        self.fp = match (self.pushed_fp, slot) {
            (Some(pushed), _) if pushed.slot == slot => pushed.value,
            (_, Some(slot)) => FramePointer::LoadedFrom(slot),
            (_, None) => FramePointer::Unknown,
        };
    }

    fn move_sp(&mut self, bytes: i64) {
        self.sp = self.sp.map(|sp| sp.plus(bytes));
    }

    fn step(&mut self, at: &Instruction, info: &mut InstructionInfoFactory) {
        let process = if at.op0_kind() == OpKind::Register { at.op0_register() } else { Register::None };
        match (at.mnemonic(), process) {
            (Mnemonic::Call, _) => {}
            (Mnemonic::Leave, _) => {
                self.sp = self.value(Register::RBP);
                self.load_fp(self.sp);
                self.move_sp(8);
            }
            (Mnemonic::Push, Register::RBP) => {
                self.move_sp(-8);
                self.pushed_fp = self.pushed_fp.or(Some(PushedFp { slot: self.sp, value: self.fp }));
            }
            (Mnemonic::Pop, Register::RBP) => {
                self.load_fp(self.sp);
                self.move_sp(8);
            }
            _ if at.is_stack_instruction() => self.move_sp(at.stack_pointer_increment().into()),
            (Mnemonic::Add | Mnemonic::Sub, Register::RSP) => match at.try_immediate(1) {
                Ok(bytes) => self.move_sp((bytes as i64).wrapping_mul(if at.mnemonic() == Mnemonic::Add {
                    1
                } else {
                    -1
                })),
                Err(_) => self.sp = None,
            },
            (Mnemonic::Mov, Register::RBP) if at.op1_kind() == OpKind::Memory => {
                self.load_fp(self.address(at))
            }
            (Mnemonic::Mov | Mnemonic::Lea, Register::RSP | Register::RBP) => {
                let value = if at.mnemonic() == Mnemonic::Lea {
                    self.address(at)
                } else {
                    self.value(at.op1_register())
                };
                match process {
                    Register::RSP => self.sp = value,
                    _ => self.fp = value.map_or(FramePointer::Unknown, FramePointer::At),
                }
            }
            _ => {
                let written = info
                    .info(at)
                    .used_registers()
                    .iter()
                    .filter(|used| !matches!(used.access(), OpAccess::Read | OpAccess::CondRead));
                for used in written {
                    match used.register().full_register() {
                        Register::RSP => self.sp = None,
                        Register::RBP => self.fp = FramePointer::Unknown,
                        _ => {}
                    }
                }
            }
        }
    }

    fn at_return(&self) -> Option<UnwindRule> {
        let saved_fp = match self.fp {
            FramePointer::Unchanged => None,
            FramePointer::LoadedFrom(slot) => Some(slot),
            FramePointer::At(_) | FramePointer::Unknown => return None,
        };
        Some(UnwindRule { return_address: self.sp.filter(|sp| !matches!(sp, StackSlot::Sp(..0)))?, saved_fp })
    }
}

/// An epilogue that is under way has its `ret` within this many instructions.
pub const EPILOGUE: usize = 6;
pub const WHOLE_FUNCTION: usize = 4000;

/// Follows the code at `pc` to a `ret`. Every path leaves the stack alike, so any one will do.
pub fn follow_to_return(memory: &impl Memory, pc: u64, mut budget: usize) -> Option<UnwindRule> {
    let mut info = InstructionInfoFactory::new();
    let mut seen = FxHashSet::default();
    let mut paths = vec![(pc, Machine::START)];
    let mut tail_call = None;
    let is_thorough = budget > EPILOGUE;
    'paths: while let Some((start, mut machine)) = paths.pop() {
        let Some(code) = memory.prefix(start, if is_thorough { 512 } else { 64 }) else { continue };
        let mut next = start;
        for at in decode(&code, start) {
            if budget == 0 {
                break 'paths;
            }
            budget -= 1;
            if is_thorough && !seen.insert(at.ip()) {
                continue 'paths;
            }
            match at.flow_control() {
                FlowControl::Return => match machine.at_return() {
                    Some(rule) => return Some(rule),
                    None => continue 'paths,
                },
                FlowControl::UnconditionalBranch => {
                    paths.push((at.near_branch_target(), machine));
                    continue 'paths;
                }
                FlowControl::ConditionalBranch if is_thorough => {
                    paths.push((at.near_branch_target(), machine))
                }
                FlowControl::IndirectBranch => {
                    tail_call = tail_call.or(machine.at_return().filter(|_| is_thorough));
                    continue 'paths;
                }
                FlowControl::Interrupt | FlowControl::Exception => continue 'paths,
                // Running into another function's start means that the last call does not return.
                _ if at.mnemonic() == Mnemonic::Hlt
                    || at.mnemonic() == Mnemonic::Endbr64 && at.ip() != start =>
                {
                    continue 'paths;
                }
                _ => machine.step(&at, &mut info),
            }
            next = at.next_ip();
        }
        if next != start {
            paths.push((next, machine));
        }
    }
    tail_call
}

/// For an instruction part of the way through the prologue that starts at `entry`.
pub fn follow_prologue(memory: &impl Memory, entry: u64, pc: u64) -> Option<UnwindRule> {
    let mut machine = Machine::START;
    let mut info = InstructionInfoFactory::new();
    let code = memory.array(entry, pc.saturating_sub(entry) as usize, 1024)?;
    for at in decode(&code, entry) {
        if matches!(at.flow_control(), FlowControl::Return | FlowControl::UnconditionalBranch) {
            return None;
        }
        machine.step(&at, &mut info);
    }
    let StackSlot::Sp(grown) = machine.sp? else { return None };
    let return_address = StackSlot::Sp(grown.wrapping_neg());
    Some(UnwindRule {
        return_address,
        saved_fp: (machine.fp != FramePointer::Unchanged).then_some(return_address.plus(-8)),
    })
}

/// The state at `pc` of the method entry that starts at `entry`. `None` once the frame is usable.
pub fn interpreter_entry(memory: &impl Memory, entry: u64, pc: u64) -> Option<Transition> {
    let on_top = ValuePlace::StackSlot(StackSlot::Sp(0));
    let mut state = Transition {
        entering: true,
        return_pc: on_top,
        sender_sp: ValuePlace::Register(word_of(BYTECODE_REGISTER)?),
        saved_fp: None,
    };
    let code = memory.array(entry, (pc - entry) as usize, 1 << 16)?;
    for at in decode(&code, entry) {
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
            (Mnemonic::Push, BYTECODE_REGISTER) if has_frame => {
                state.sender_sp = ValuePlace::StackSlot(StackSlot::Fp(-8))
            }
            (Mnemonic::Push, METHOD_REGISTER) if has_frame => return None,
            _ => {}
        }
    }
    Some(state)
}

/// The interpreter leaves a method with `leave; pop R; mov rsp, S; jmp R`. This is the state if
/// `pc` is past the `leave`.
pub fn interpreter_exit(memory: &impl Memory, pc: u64) -> Option<Transition> {
    let code = memory.prefix(pc, 16)?;
    let mut code = decode(&code, pc).peekable();
    let popped = code.next_if(|at| at.mnemonic() == Mnemonic::Pop).map(|at| at.op0_register());
    let restored = code
        .next_if(|at| at.mnemonic() == Mnemonic::Mov && at.op0_register() == Register::RSP)
        .map(|at| at.op1_register());
    let process = code
        .next()
        .filter(|at| at.mnemonic() == Mnemonic::Jmp && at.op0_kind() == OpKind::Register)?
        .op0_register();
    if restored.is_none() && process != BYTECODE_REGISTER {
        return None;
    }
    let return_pc = if popped == Some(process) {
        ValuePlace::StackSlot(StackSlot::Sp(0))
    } else {
        ValuePlace::Register(word_of(process)?)
    };
    Some(Transition {
        entering: false,
        return_pc,
        sender_sp: ValuePlace::Register(word_of(restored.unwrap_or(Register::RSP))?),
        saved_fp: None,
    })
}

#[cfg(test)]
mod tests {
    use super::{super::frames::whole_frame, *};
    use crate::jvm::memory::Copied;

    #[test]
    fn each_instruction_of_a_function_finds_the_return_address() {
        // push rbp; mov rbp, rsp; sub rsp, 32; leave; ret
        let mut bytes = vec![0x55, 0x48, 0x89, 0xe5, 0x48, 0x83, 0xec, 0x20, 0xc9, 0xc3];
        bytes.resize(4096, 0xcc);
        let code = Copied { start: 0, bytes };
        for (pc, return_address, saved_fp) in [
            (0, StackSlot::Sp(0), None),
            (1, StackSlot::Sp(8), Some(StackSlot::Sp(0))),
            (4, StackSlot::Fp(8), Some(StackSlot::Fp(0))),
            (9, StackSlot::Sp(0), None),
        ] {
            assert_eq!(
                follow_to_return(&code, pc, WHOLE_FUNCTION),
                Some(UnwindRule { return_address, saved_fp }),
                "at {pc}"
            );
        }
        assert_eq!(follow_prologue(&code, 0, 8), Some(whole_frame(48)));
    }
}
