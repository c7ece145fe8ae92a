//! Finds a frame's return address where HotSpot's tables cannot: in prologues, epilogues, stubs and
//! native code. It follows the instructions and tracks what they do to `rsp` and `rbp`.

use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};
use rustc_hash::FxHashSet;

use super::{decode, word_of};
use crate::jvm::memory::Memory;

/// An address, as an offset from a register's value at the sampled instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Sp(i64),
    Fp(i64),
}

impl Place {
    fn plus(self, bytes: i64) -> Self {
        match self {
            Self::Sp(offset) => Self::Sp(offset.wrapping_add(bytes)),
            Self::Fp(offset) => Self::Fp(offset.wrapping_add(bytes)),
        }
    }

    pub fn resolve(self, sp: u64, fp: u64) -> u64 {
        match self {
            Self::Sp(offset) => sp.wrapping_add_signed(offset),
            Self::Fp(offset) => fp.wrapping_add_signed(offset),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule {
    pub return_address: Place,
    /// `None` if `rbp` still holds the caller's value.
    pub saved_fp: Option<Place>,
}

impl Rule {
    /// For a whole frame of this size.
    pub fn frame(bytes: u64) -> Self {
        Self { return_address: Place::Sp(bytes as i64 - 8), saved_fp: Some(Place::Sp(bytes as i64 - 16)) }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum FramePointer {
    Unchanged,
    At(Place),
    LoadedFrom(Place),
    Unknown,
}

#[derive(Clone, Copy)]
struct Machine {
    sp: Option<Place>,
    fp: FramePointer,
    /// Where this path saved `rbp`, and what it held. That slot is not in the sampled stack.
    pushed_fp: Option<(Option<Place>, FramePointer)>,
}

impl Machine {
    const START: Self = Self { sp: Some(Place::Sp(0)), fp: FramePointer::Unchanged, pushed_fp: None };

    fn value(&self, register: Register) -> Option<Place> {
        match (register, self.fp) {
            (Register::RSP, _) => self.sp,
            (Register::RBP, FramePointer::Unchanged) => Some(Place::Fp(0)),
            (Register::RBP, FramePointer::At(place)) => Some(place),
            _ => None,
        }
    }

    fn address(&self, at: &Instruction) -> Option<Place> {
        let base = self.value(at.memory_base()).filter(|_| at.memory_index() == Register::None)?;
        Some(base.plus(at.memory_displacement64() as i64))
    }

    fn load_fp(&mut self, slot: Option<Place>) {
        self.fp = match (self.pushed_fp, slot) {
            (Some((pushed, value)), _) if pushed == slot => value,
            (_, Some(slot)) => FramePointer::LoadedFrom(slot),
            (_, None) => FramePointer::Unknown,
        };
    }

    fn move_sp(&mut self, bytes: i64) {
        self.sp = self.sp.map(|sp| sp.plus(bytes));
    }

    fn step(&mut self, at: &Instruction, info: &mut InstructionInfoFactory) {
        let target = if at.op0_kind() == OpKind::Register { at.op0_register() } else { Register::None };
        match (at.mnemonic(), target) {
            (Mnemonic::Call, _) => {}
            (Mnemonic::Leave, _) => {
                self.sp = self.value(Register::RBP);
                self.load_fp(self.sp);
                self.move_sp(8);
            }
            (Mnemonic::Push, Register::RBP) => {
                self.move_sp(-8);
                self.pushed_fp = self.pushed_fp.or(Some((self.sp, self.fp)));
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
                match target {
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

    fn at_return(&self) -> Option<Rule> {
        let saved_fp = match self.fp {
            FramePointer::Unchanged => None,
            FramePointer::LoadedFrom(slot) => Some(slot),
            FramePointer::At(_) | FramePointer::Unknown => return None,
        };
        Some(Rule { return_address: self.sp.filter(|sp| !matches!(sp, Place::Sp(..0)))?, saved_fp })
    }
}

/// An epilogue that is under way has its `ret` within this many instructions.
pub const EPILOGUE: usize = 6;
pub const WHOLE_FUNCTION: usize = 4000;

/// Follows the code at `pc` to a `ret`. Every path leaves the stack alike, so any one will do.
pub fn follow_to_return(memory: &impl Memory, pc: u64, mut budget: usize) -> Option<Rule> {
    let (mut info, mut seen) = (InstructionInfoFactory::new(), FxHashSet::default());
    let (mut paths, mut tail_call) = (vec![(pc, Machine::START)], None);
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
pub fn follow_prologue(memory: &impl Memory, entry: u64, pc: u64) -> Option<Rule> {
    let (mut machine, mut info) = (Machine::START, InstructionInfoFactory::new());
    let code = memory.array(entry, pc.saturating_sub(entry) as usize, 1024)?;
    for at in decode(&code, entry) {
        if matches!(at.flow_control(), FlowControl::Return | FlowControl::UnconditionalBranch) {
            return None;
        }
        machine.step(&at, &mut info);
    }
    let Place::Sp(grown) = machine.sp? else { return None };
    let return_address = Place::Sp(grown.wrapping_neg());
    Some(Rule {
        return_address,
        saved_fp: (machine.fp != FramePointer::Unchanged).then_some(return_address.plus(-8)),
    })
}

/// Where the interpreter has a value while a frame is being built or taken down.
#[derive(Clone, Copy, Debug)]
pub enum Holder {
    /// The register with this word in `struct pt_regs`.
    Register(usize),
    Slot(Place),
}

#[derive(Clone, Copy, Debug)]
pub struct Transition {
    /// Whether the method is being entered, and so is still in its register.
    pub entering: bool,
    pub return_pc: Holder,
    pub sender_sp: Holder,
    pub saved_fp: Option<Place>,
}

/// The state at `pc` of the method entry that starts at `entry`. `None` once the frame is usable.
pub fn interpreter_entry(memory: &impl Memory, entry: u64, pc: u64) -> Option<Transition> {
    let on_top = Holder::Slot(Place::Sp(0));
    let mut state = Transition {
        entering: true,
        return_pc: on_top,
        sender_sp: Holder::Register(word_of(super::BYTECODE_REGISTER)?),
        saved_fp: None,
    };
    let code = memory.array(entry, (pc - entry) as usize, 1 << 16)?;
    for at in decode(&code, entry) {
        let has_frame = state.saved_fp == Some(Place::Fp(0));
        match (at.mnemonic(), at.op0_register()) {
            (Mnemonic::Pop, Register::RAX) if !has_frame => {
                state.return_pc = Holder::Register(word_of(Register::RAX)?)
            }
            (Mnemonic::Push, Register::RAX) if !has_frame => state.return_pc = on_top,
            (Mnemonic::Push, Register::RBP) if !has_frame => state.return_pc = Holder::Slot(Place::Sp(8)),
            (Mnemonic::Mov, Register::RBP) => {
                (state.return_pc, state.saved_fp) = (Holder::Slot(Place::Fp(8)), Some(Place::Fp(0)))
            }
            (Mnemonic::Push, super::BYTECODE_REGISTER) if has_frame => {
                state.sender_sp = Holder::Slot(Place::Fp(-8))
            }
            (Mnemonic::Push, super::METHOD_REGISTER) if has_frame => return None,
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
    let target = code
        .next()
        .filter(|at| at.mnemonic() == Mnemonic::Jmp && at.op0_kind() == OpKind::Register)?
        .op0_register();
    if restored.is_none() && target != super::BYTECODE_REGISTER {
        return None;
    }
    let return_pc =
        if popped == Some(target) { Holder::Slot(Place::Sp(0)) } else { Holder::Register(word_of(target)?) };
    Some(Transition {
        entering: false,
        return_pc,
        sender_sp: Holder::Register(word_of(restored.unwrap_or(Register::RSP))?),
        saved_fp: None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::jvm::memory::Copied;

    #[test]
    fn each_instruction_of_a_function_finds_the_return_address() {
        // push rbp; mov rbp, rsp; sub rsp, 32; leave; ret
        let mut bytes = vec![0x55, 0x48, 0x89, 0xe5, 0x48, 0x83, 0xec, 0x20, 0xc9, 0xc3];
        bytes.resize(4096, 0xcc);
        let code = Copied { start: 0, bytes };
        for (pc, return_address, saved_fp) in [
            (0, Place::Sp(0), None),
            (1, Place::Sp(8), Some(Place::Sp(0))),
            (4, Place::Fp(8), Some(Place::Fp(0))),
            (9, Place::Sp(0), None),
        ] {
            assert_eq!(
                follow_to_return(&code, pc, WHOLE_FUNCTION),
                Some(Rule { return_address, saved_fp }),
                "at {pc}"
            );
        }
        assert_eq!(follow_prologue(&code, 0, 8), Some(Rule::frame(48)));
    }
}
